"""A few elements of each tensor around every update, from which an optimizer can be replayed."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from lockstep.recording.values import Quantity, Samples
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
    """A row of the same elements in every run. They are NaN where a tensor is missing."""
    return np.concatenate([
        values[t.name].reshape(-1)[places] if t.name in values else np.full(len(places), np.nan)
        for t, places in zip(tensors, places_in(tensors), strict=True)
    ], dtype=float)  # fmt: skip


def thinned(values: Array) -> Array:
    """A tensor as it is, or else a flat sample that is large enough to fit an explanation to."""
    if values.size <= MOST_KEPT:
        return values
    return values.reshape(-1)[_places(values.size, MOST_KEPT)]


def places_in(tensors: list[Quantity]) -> list[Array]:
    most = int(np.clip(COLUMNS // len(tensors), *ELEMENTS))
    return [_places(tensor.size, most) for tensor in tensors]


@cache
def _places(size: int, most: int) -> Array:
    """Steps of the golden ratio spread evenly over a tensor, whatever the length of its rows."""
    if size <= most:
        return np.arange(size)
    return (np.arange(most) * (5**0.5 - 1) / 2 % 1 * size).astype(int)


class Sampler:
    def __init__(self, inquiry: Inquiry, tensors: list[Quantity]) -> None:
        self._inquiry, self._tensors = inquiry, tensors
        self._rows: list[list[Array]] = []
        self._lengths: list[list[list[float]]] = []
        self._whole: tuple[dict[str, Array], dict[str, Array]] = {}, {}

    def add(
        self,
        after: Mapping[str, Array],
        pins: Mapping[str, Array],
        raw: Mapping[str, Array],
        given: Mapping[str, Array],
    ) -> None:
        tensors, left = self._tensors, {**after, **pins}
        self._rows.append([sampled(tensors, own) for own in (after, left, raw, given)])
        self._lengths.append([
            [float(np.linalg.norm(own[t.name])) if t.name in own else np.nan for t in tensors]
            for own in (raw, given)
        ])  # fmt: skip
        for kept, step, values in zip(self._whole, (-1, 0), (left, after), strict=True):
            if len(self._rows) == self._inquiry.step + step:
                kept |= {name: np.array(values[name], float) for name in self._inquiry.whole}

    def finish(self) -> Samples | None:
        if not self._rows:
            return None
        after, left, raw, given = np.swapaxes(self._rows, 0, 1)
        before = np.vstack([np.full_like(left[:1], np.nan), left[:-1]])
        raw_lengths, given_lengths = np.swapaxes(self._lengths, 0, 1)
        return Samples(before, after, raw, given, raw_lengths, given_lengths, *self._whole)
