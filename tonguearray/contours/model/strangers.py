"""Notice landmarks of another speaker, or from another probe position, than a model was made for."""

import numpy as np

from tonguearray.contours.core.geometry import radius, regress, speaker_covariance
from tonguearray.contours.model.dataset import ContourModel
from tonguearray.errors import InputError

# Strangeness is a squared Mahalanobis distance for each coordinate. A speaker's own recordings, even of one
# vowel, stay under about 4.
_FAMILIAR, _STRANGE, _REFUSED = 0.3, 3.0, 7.0
_FAR = 0.18  # of the tongue's radius, so 5 mm
_ENOUGH = 20  # frames: fewer may just be unusual ones


def widening(model: ContourModel, landmarks: np.ndarray, subject: str) -> tuple[float, np.ndarray]:
    """Return the factor on the variance and the variance to add; or refuse landmarks that are far off.

    The middle of many varied frames should lie where that of the training frames did. A single frame, or
    many frames of one sound, may lie further off.
    """
    if len(landmarks) == 0:
        return 1.0, np.zeros(model.mean.shape)
    values, expected = landmarks.reshape(len(landmarks), -1), model.mean.ravel()[model.given]
    centre, size = np.median(values, axis=0), len(expected)
    variety = np.median(model.novelty(values - centre + expected)) / size
    strangeness = model.novelty(centre[None])[0] / size - 1.5 * max(1 - variety, 0)
    distance = np.linalg.norm((centre - expected).reshape(landmarks.shape[1:]), axis=1).mean()
    far = _FAR * radius(model.mean) * (1 + 4 / model.frames)  # a few frames show the usual place poorly
    if strangeness > _REFUSED and distance > far and len(values) >= _ENOUGH:
        raise InputError(
            f"the landmarks{subject and f' of {subject}'} lie {distance:.0f} mm from where the model has "
            "seen them, so this is another speaker, or the probe or head was placed differently. First adapt "
            "the model, with `tonguearray contours adapt MODEL STORE -o ADAPTED`, or choose the model's own "
            "speaker with --subject"
        )
    share = float(np.clip((strangeness - _FAMILIAR) / (_STRANGE - _FAMILIAR), 0, 1))
    if share == 0:
        return 1.0, np.zeros(model.mean.shape)
    anatomy = np.diag(regress(speaker_covariance(model.mean), model.given)[1]).clip(0)
    return 1 + share, share**2 * anatomy.reshape(model.mean.shape)
