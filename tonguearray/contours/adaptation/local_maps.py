"""The paper's adaptation (equation 4): an affine map for each landmark and each point, unregularised.

It minimises the squared distance between the traced points and ``contour map(f(landmark map(x)))``, where f
is the reference's network (Farhadloo and Carreira-Perpiñán, "Learning and adaptation of a tongue shape model
with missing data").
"""

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize

from tonguearray.contours.core.geometry import similarity
from tonguearray.contours.model.dataset import ContourModel
from tonguearray.contours.model.network import Network
from tonguearray.curves import mean_shape


class LocalMaps:
    """Equation 4 as a function of the landmark maps alone (variable projection).

    For fixed landmark maps the best contour maps are linear least squares, and at those the gradient with
    respect to the landmark maps is the paper's partial derivative. A map's last row is its bias.
    """

    def __init__(self, reference: ContourModel, contour: np.ndarray) -> None:
        self.reference, self.contour = reference, contour
        self.present = np.isfinite(contour[..., :1]).swapaxes(0, 1)
        landmarks = contour[:, reference.landmarks]
        self.centre = landmarks.mean(axis=0)
        self.landmarks = _with_ones(landmarks - self.centre).swapaxes(0, 1)
        # The start: both speakers' landmarks meet in their means, and the mean contours in axes and size.
        pose = similarity(mean_shape(contour), reference.mean)
        self.start = np.stack([np.vstack([pose.matrix, at]) for at in reference.mean[reference.landmarks]])
        back = np.linalg.inv(pose.matrix)
        self.first = np.stack([np.vstack([back, (mean - pose.shift) @ back]) for mean in reference.mean])

    def _project(self, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mapped landmarks, the best contour maps, and the residuals ``(point, frame, space)``."""
        mapped = np.hstack(self.landmarks @ maps.reshape(self.start.shape))
        predicted = self.reference.network(mapped).reshape(self.contour.shape) - self.reference.mean
        design = _with_ones(predicted).swapaxes(0, 1) * self.present
        target = np.nan_to_num(self.contour).swapaxes(0, 1)
        # Where too few frames have a point to fix its map, the least change from the start is taken.
        outputs = self.first + np.linalg.pinv(design, 1e-8) @ (target - design @ self.first)
        return mapped, outputs, target - design @ outputs

    def objective(self, maps: np.ndarray) -> tuple[float, np.ndarray]:
        """E of equation 4, and its gradient."""
        mapped, outputs, residual = self._project(maps)
        by_prediction = (-2 * residual @ outputs[:, :-1].swapaxes(1, 2)).swapaxes(0, 1)
        by_landmark = self.reference.network.backpropagate(mapped, by_prediction.reshape(len(mapped), -1))
        by_landmark = by_landmark.reshape(len(mapped), len(self.start), -1).swapaxes(0, 1)
        return float((residual**2).sum()), (self.landmarks.swapaxes(1, 2) @ by_landmark).ravel()

    def network(self) -> Network:
        """Minimise by BFGS, and fold the maps into the reference's network."""
        found = minimize(self.objective, self.start.ravel(), jac=True, options={"maxiter": 100}).x
        maps, outputs = found.reshape(self.start.shape), self._project(found)[1]
        a, c = block_diag(*maps[:, :-1]), block_diag(*outputs[:, :-1])
        b = maps[:, -1].ravel() - self.centre.ravel() @ a
        d = outputs[:, -1].ravel() - self.reference.mean.ravel() @ c
        return self.reference.network.between(a, b, c, d)


def _with_ones(points: np.ndarray) -> np.ndarray:
    return np.concatenate([points, np.ones_like(points[..., :1])], axis=-1)
