"""A few elements of each tensor around every update, from which an optimizer can be replayed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from lockstep.recording.values import Quantity
from lockstep_spec import Array

COLUMNS = 4096  # for all tensors together
MOST_KEPT = 1 << 14  # of one tensor: still dozens from the rows of an embedding that a batch moves
ELEMENTS = 16, 256  # the least and the most of one tensor


@dataclass(frozen=True)
class Inquiry:
    """A closer look at a run that went wrong."""

    step: int
    """The one whose operations are traced."""
    whole: list[str]
    """The tensors to keep whole, before and after that step."""
    traces: bool = True


ONLY_SAMPLES = Inquiry(0, [], traces=False)
"""For a run that may yet go wrong. It need then be run again only as far as its wrong step."""
LEAST_STEPS = 10  # of an inquiry, so that a second fault may come later than the first
STEPS_BEYOND = 3  # the wrong one: enough to tell a schedule from a rate, and to show a momentum


def sampled(tensors: list[Quantity], values: Mapping[str, Array]) -> Array:
    """A row of the same elements in every run."""
    known = (tensor.name for tensor in tensors if tensor.name in values)
    return row_of(tensors, {name: sample_of(values[name], len(tensors)) for name in known})


def sample_of(values: Array, among: int) -> Array:
    """Those elements of one tensor, in a model of so many."""
    return values.reshape(-1)[_places(values.size, _most_each(among))]


def row_of(tensors: list[Quantity], samples: Mapping[str, Array]) -> Array:
    """NaN where a tensor has no sample."""
    return np.concatenate([
        samples[t.name] if t.name in samples else np.full(len(places), np.nan)
        for t, places in zip(tensors, places_in(tensors), strict=True)
    ], dtype=float)  # fmt: skip


def thinned(values: Array) -> Array:
    """A tensor as it is, or else a flat sample that is large enough to fit an explanation to."""
    if values.size <= MOST_KEPT:
        return values
    return values.reshape(-1)[_places(values.size, MOST_KEPT)]


def places_in(tensors: list[Quantity]) -> list[Array]:
    return [_places(tensor.size, _most_each(len(tensors))) for tensor in tensors]


@cache
def _most_each(tensors: int) -> int:
    return int(np.clip(COLUMNS // tensors, *ELEMENTS))


@cache
def _places(size: int, most: int) -> Array:
    """Steps of the golden ratio spread evenly over a tensor, whatever the length of its rows."""
    if size <= most:
        return np.arange(size)
    return (np.arange(most) * (5**0.5 - 1) / 2 % 1 * size).astype(int)
