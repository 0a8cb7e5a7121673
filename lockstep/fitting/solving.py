"""Linear algebra on a curvature. It is scaled to a unit diagonal, so that units cost no digits."""

import numpy as np

from lockstep_spec import Array

SMALL = 128  # rows, up to which halving a matrix saves nothing


def solve(curvature: Array, right: Array) -> Array:
    """NaN if it is singular."""
    with np.errstate(all="ignore"):
        scale, scaled = _scaled(curvature)
        try:  # it is symmetric, and its transpose is in LAPACK's own order
            return (scale * np.linalg.solve(scaled.T, (scale * right.T).T).T).T
        except np.linalg.LinAlgError:
            return np.full(right.shape, np.nan)


def root_of_inverse(curvature: Array) -> Array:
    """R, such that R @ R.T is the inverse, in far less time than that takes. NaN if singular."""
    scale, scaled = _scaled(curvature)
    try:
        return (_inverse_cholesky(scaled) * scale).T
    except np.linalg.LinAlgError:
        return np.full(curvature.shape, np.nan)


def _scaled(curvature: Array) -> tuple[Array, Array]:
    scale = 1 / np.sqrt(np.diag(curvature))
    scaled = curvature * scale
    scaled *= scale[:, None]
    return scale, scaled


def _inverse_cholesky(matrix: Array) -> Array:
    """The inverse of the lower factor. It goes by halves, since NumPy has no triangular solver."""
    if len(matrix) <= SMALL:
        return np.linalg.inv(np.linalg.cholesky(matrix))
    half, inverse = len(matrix) // 2, np.zeros_like(matrix)
    inverse[:half, :half] = first = _inverse_cholesky(matrix[:half, :half])
    below = matrix[half:, :half] @ first.T
    inverse[half:, half:] = second = _inverse_cholesky(matrix[half:, half:] - below @ below.T)
    inverse[half:, :half] = -second @ (below @ first)
    return inverse
