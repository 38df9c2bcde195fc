"""Linear systems that are known only by their matrix-vector products."""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

Operator = Callable[[np.ndarray], np.ndarray]


def conjugate_gradients(
    product: Operator, target: np.ndarray, precondition: Operator, *, iterations: int, tolerance: float = 1e-4
) -> np.ndarray:
    """Solve ``product(x) = target`` for a positive definite operator, from zero, with SciPy.

    Both operators take and return arrays of the target's shape and type. The search ends after
    ``iterations``, or once the residual is under ``tolerance`` times the target.
    """

    def flat(operator: Operator) -> LinearOperator:
        return LinearOperator(
            (target.size,) * 2, lambda x: operator(x.reshape(target.shape)).ravel(), dtype=target.dtype
        )

    found, _ = cg(flat(product), target.ravel(), M=flat(precondition), rtol=tolerance, maxiter=iterations)
    return found.reshape(target.shape)
