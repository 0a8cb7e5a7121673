"""A value together with a bound on how far rounding can have moved it."""

from typing import NamedTuple

import numpy as np

from lockstep.recording.formats import Format
from lockstep_spec import Array


class Bounded(NamedTuple):
    """An infinite error allows anything. A value that is not finite predicts just that."""

    value: Array
    error: Array

    def plus(self, other: "Bounded") -> "Bounded":
        return Bounded(self.value + other.value, self.error + other.error)

    def times(self, factor: Array | float) -> "Bounded":
        return Bounded(self.value * factor, self.error * np.abs(factor))

    def rounded(self, unit: Array | float) -> "Bounded":
        """After operations that together err by `unit` times the result."""
        return Bounded(self.value, self.error + unit * (np.abs(self.value) + self.error))

    def narrowed(self, format: Format) -> "Bounded":
        """After a known cast. The error vanishes unless the value lies near a tie."""
        return between(
            format.round(self.value),
            format.round(self.value - self.error),
            format.round(self.value + self.error),
        )

    def columns(self, which: slice) -> "Bounded":
        return Bounded(self.value[..., which], self.error[..., which])

    def where(self, condition: Array, value: Array | float, error: Array | float) -> "Bounded":
        """With other values and errors where the condition holds."""
        return Bounded(
            np.where(condition, value, self.value), np.where(condition, error, self.error)
        )


def between(value: Array, *extremes: Array) -> Bounded:
    """A value that could as well have been any of the extremes."""
    return Bounded(value, np.max([np.abs(extreme - value) for extreme in extremes], axis=0))


def growth(operations: int, unit: float) -> float:
    """The relative error that so many successive roundings can reach: (1 + u)ᵏ − 1."""
    return float(np.expm1(operations * np.log1p(unit)))
