"""Collecting an inquiry's samples, step by step."""

from collections.abc import Mapping

import numpy as np

from lockstep.recording.gradients import Gradients
from lockstep.recording.samples import Inquiry, sampled
from lockstep.recording.values import Quantity, Samples
from lockstep_spec import Array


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
        raw: Gradients,
        given: Gradients,
    ) -> None:
        tensors, left = self._tensors, {**after, **pins}
        self._rows.append(
            [sampled(tensors, after), sampled(tensors, left), raw.samples, given.samples]
        )
        self._lengths.append([raw.lengths, given.lengths])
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
