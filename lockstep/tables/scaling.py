"""Centring and scaling features in place. `total` sums over all processes."""

from collections.abc import Callable

import numpy as np

from lockstep.tables.coded import Coded, Features, numbers_in, squares_of
from lockstep_spec import Array, InputError

Total = Callable[[Array], Array]


def centre(features: Features, total: Total = lambda own: own) -> Array:
    """Subtract each numeric column's mean, and return what was subtracted from each feature."""
    numbers, places = numbers_in(features)
    sums = total(np.append(np.ones(len(numbers)) @ numbers, len(numbers)))
    means = np.zeros(features.shape[1])
    means[places] = sums[:-1] / sums[-1]
    numbers -= means[places]
    return means


def standardize(features: Features, total: Total = lambda own: own) -> tuple[Array, Array]:
    """Centre, and give each column the spread 1. Returns what was subtracted, and the spreads."""
    with np.errstate(all="ignore"):
        means = centre(features, total)
    spreads = spreads_of(features, total)
    if not np.isfinite(spreads).all():
        raise InputError("A column's numbers are too large to square. Rescale it.")
    spreads[spreads == 0] = 1
    numbers, places = numbers_in(features)
    numbers /= spreads[places]
    if isinstance(features, Coded):
        features.heights[:] /= spreads
    return means, spreads


def spreads_of(features: Features, total: Total) -> Array:
    """Each column's standard deviation, with no copy made. A large offset costs it digits."""
    with np.errstate(all="ignore"):
        moments = np.ones(len(features)) @ features, squares_of(features)
        means, squares = total(np.array(moments)) / total(np.array([len(features)]))
        return np.sqrt(np.abs(squares - means**2))
