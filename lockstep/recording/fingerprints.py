"""A few sums by which a tensor is known again, in any layout and in any number of pieces."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lockstep_spec import Array

POWERS = np.array([1, 2, 3])
BLOCK_ELEMENTS = 1 << 15
MASKED = 1e8
"""From this size on an element counts as masked, since libraries write −∞ in many ways."""


@dataclass(frozen=True, eq=False)
class Fingerprint:
    shape: list[int]
    size: int
    sums: Array
    """Of each power of the elements' sizes. The second row has the elements' signs in it too."""
    order: Array
    """For each axis, a sum with other weights along it. It is NaN where it is not known."""
    nonzero: int
    is_whole: bool
    """Whether it holds only whole numbers, as labels and masks do."""
    is_constant: bool

    @property
    def length(self) -> float:
        return float(np.sqrt(self.sums[0, 1]))

    def times(self, factor: float) -> "Fingerprint":
        """For a positive factor."""
        return replace(self, sums=self.sums * factor**POWERS, order=self.order * factor)


def fingerprint(tensor: Array) -> Fingerprint:
    """A large tensor is taken in blocks of rows, which stay in the cache."""
    values = np.asarray(tensor)
    rows = np.atleast_1d(values)
    at_once = max(1, BLOCK_ELEMENTS * len(rows) // max(1, rows.size))
    sums, along = np.zeros((2, len(POWERS))), [np.zeros(length) for length in rows.shape]
    nonzero, is_whole, extremes = 0, True, set[float]()
    for first in range(0, len(rows), at_once):
        block = np.asarray(rows[first : first + at_once], float, order="C")
        sizes = np.abs(block)
        if not sizes.max(initial=0) < MASKED:
            block, sizes = (np.where(sizes < MASKED, own, 0) for own in (block, sizes))
        along[0][first : first + at_once] = sizes.reshape(len(block), -1).sum(axis=1)
        columns = sizes.sum(axis=0)
        for axis in range(1, rows.ndim):
            along[axis] += columns.sum(tuple(set(range(columns.ndim)) - {axis - 1}))
        flat, sizes = block.reshape(-1), sizes.reshape(-1)
        squares = flat * flat
        sums[0] += columns.sum(), sizes @ sizes, sizes @ squares
        sums[1] += flat.sum(), flat @ sizes, flat @ squares
        nonzero += int(np.count_nonzero(flat != 0))
        is_whole = is_whole and bool((flat == np.rint(flat)).all())
        if len(extremes) < 2 and flat.size:
            extremes |= {flat.min(), flat.max()}
    order = [totals @ np.sin(np.arange(len(totals))) for totals in along[: values.ndim]]
    about = nonzero, is_whole, len(extremes) < 2
    return Fingerprint(list(values.shape), values.size, sums, np.array(order), *about)


def joined(pieces: Sequence[Fingerprint]) -> Fingerprint:
    """That of the pieces put together, as micro-batches are along their first axis."""
    first = pieces[0]
    if not pieces[1:]:
        return first
    size = sum(piece.size for piece in pieces)
    shape, order = [size], np.array([np.nan])
    if all(piece.shape and piece.shape[1:] == first.shape[1:] for piece in pieces):
        shape = [sum(piece.shape[0] for piece in pieces), *first.shape[1:]]
        order = np.append(np.nan, np.sum([piece.order[1:] for piece in pieces], axis=0))
    return Fingerprint(
        shape=shape,
        size=size,
        sums=np.sum([piece.sums for piece in pieces], axis=0),
        order=order,
        nonzero=sum(piece.nonzero for piece in pieces),
        is_whole=all(piece.is_whole for piece in pieces),
        is_constant=all(piece.is_constant for piece in pieces),
    )


def distances(sums: Array, others: Array) -> Array:
    """From one tensor's sums to each of a stack of others', as a share of their size."""
    sizes = np.maximum(sums[:1], others[:, :1])
    return (np.abs(others - sums) / np.where(sizes > 0, sizes, 1)).max(axis=(1, 2))


def distance(one: Fingerprint, other: Fingerprint) -> float:
    return float(distances(one.sums, other.sums[None])[0]) if one.size == other.size else np.inf
