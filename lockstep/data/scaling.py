"""Centring and scaling features in place, a cache-sized block at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from lockstep_spec import Array, InputError

BLOCK_VALUES = 1 << 16


def blocks(features: Array) -> Iterator[slice]:
    size = max(512, BLOCK_VALUES // max(1, features.shape[1]))
    return (slice(first, first + size) for first in range(0, len(features), size))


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
