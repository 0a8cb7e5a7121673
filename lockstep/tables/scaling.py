"""Centring and scaling features in place."""

from collections.abc import Callable

import numpy as np

from lockstep_spec import Array, InputError


def centre(features: Array, total: Callable[[Array], Array] = lambda own: own) -> Array:
    """Subtract each column's mean, and return the means. `total` sums over all processes."""
    sums = total(np.append(np.ones(len(features)) @ features, len(features)))
    means = sums[:-1] / sums[-1]
    features -= means
    return means


def standardize(
    features: Array, total: Callable[[Array], Array] = lambda own: own
) -> tuple[Array, Array]:
    """Give each column mean 0 and spread 1, and return what they were."""
    with np.errstate(all="ignore"):
        means = centre(features, total)
        sums = total(np.append(np.einsum("ij,ij->j", features, features), len(features)))
    spreads = np.sqrt(sums[:-1] / sums[-1])
    if not np.isfinite(spreads).all():
        raise InputError("A column's numbers are too large to square. Rescale it.")
    spreads[spreads == 0] = 1
    features /= spreads
    return means, spreads


def spreads_of(features: Array, total: Callable[[Array], Array]) -> Array:
    """Each column's standard deviation, with no copy made. Good enough to rank and draw by."""
    with np.errstate(all="ignore"):
        moments = np.ones(len(features)) @ features, np.einsum("ij,ij->j", features, features)
        means, squares = total(np.array(moments)) / total(np.array([len(features)]))
        return np.sqrt(np.abs(squares - means**2))
