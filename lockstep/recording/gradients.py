"""Reducing a step's gradients to the few numbers that a recording keeps of them."""

import math
from collections.abc import Mapping

import numpy as np

from lockstep.recording.parts import Parts, split
from lockstep.recording.samples import row_of, sample_of
from lockstep.recording.sketch import sketch, width
from lockstep.recording.values import LOSS, Quantity
from lockstep_spec import Array


class Gradients:
    """They may come one at a time. Each result is NaN for a tensor that has had none."""

    def __init__(
        self, tensors: list[Quantity], parts: Parts, sketched: bool, sampled: bool
    ) -> None:
        """`tensors` are already split into those parts."""
        self._tensors, self._parts = tensors, parts
        self._sketched, self._sampled = sketched, sampled
        self._sketches: dict[str, Array] = {}
        self._lengths: dict[str, float] = {}
        self._samples: dict[str, Array] = {}

    def add(self, gradients: Mapping[str, Array]) -> None:
        for name, values in split(gradients, self._parts).items():
            self._lengths[name] = float(np.linalg.norm(values))
            if self._sampled:
                self._samples[name] = sample_of(values, among=len(self._tensors))
            if self._sketched:
                self._sketches[name] = sketch(values)

    def clear(self) -> None:
        self._sketches, self._lengths, self._samples = {}, {}, {}

    @property
    def norm(self) -> float:
        return math.hypot(*self._lengths.values())

    @property
    def lengths(self) -> list[float]:
        return [self._lengths.get(tensor.name, np.nan) for tensor in self._tensors]

    @property
    def samples(self) -> Array:
        return row_of(self._tensors, self._samples)

    @property
    def sketches(self) -> list[Array]:
        """In the columns of a recording's row, of which the first is the loss's."""
        if not self._sketched:
            return []
        known = self._sketches
        return [
            known[tensor.name] if tensor.name in known else np.full(width(tensor.size), np.nan)
            for tensor in (LOSS, *self._tensors)
        ]
