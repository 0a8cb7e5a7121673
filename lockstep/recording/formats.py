"""Floating-point formats: how finely each rounds, and which one a set of values came from."""

from dataclasses import dataclass

import numpy as np

from lockstep_spec import Array


@dataclass(frozen=True)
class Format:
    name: str
    bits: int
    """Of the significand, with the implied one."""
    range_of: str = "float32"
    """The NumPy type that has the same largest and smallest numbers."""
    truncates: bool = False

    @property
    def unit(self) -> float:
        """The unit round-off u: one operation errs by at most u times its result."""
        return 2.0**-self.bits

    @property
    def tiny(self) -> float:
        """The smallest normal number. Some frameworks flush anything below it to zero."""
        return float(np.finfo(self.range_of).tiny)

    @property
    def largest(self) -> float:
        return float(np.finfo(self.range_of).max)

    def round(self, values: Array | float) -> Array:
        with np.errstate(all="ignore"):
            held = np.asarray(values, self.range_of).astype(np.float64)
            if self.bits > np.finfo(self.range_of).nmant:
                return held
            fraction, exponent = np.frexp(held)
            whole = (np.trunc if self.truncates else np.rint)(np.ldexp(fraction, self.bits))
            return np.ldexp(whole, exponent - self.bits)

    def holds(self, values: Array, rounding: Array | float = 0.0) -> bool:
        """Whether every finite value is one of this format's, or its print to that rounding."""
        with np.errstate(invalid="ignore"):
            return not np.any(np.abs(self.round(values) - values) > rounding)


FLOAT64 = Format("float64", 53, "float64")
FLOAT32 = Format("float32", 24)
FLOAT16 = Format("float16", 11, "float16")
TF32 = Format("TF32", 11)
BFLOAT16 = Format("bfloat16", 8)
DTYPES = {format.name: format for format in (FLOAT64, FLOAT32, FLOAT16, TF32, BFLOAT16)}

TELLING_DIGITS = 8  # a printed value shows its format if it is this much finer than the format
COINCIDENCES = 6
"""Fewer distinct values than this could lie on a coarse grid by chance."""


def narrowest(values: Array, rounding: Array | float = 0.0) -> Format:
    """The narrowest format that these values are shown to come from."""
    for format in (BFLOAT16, FLOAT16, TF32, FLOAT32):
        if format.holds(values, rounding):
            telling = np.isfinite(values) & (
                TELLING_DIGITS * rounding < format.unit * np.abs(values)
            )
            if len(np.unique(np.abs(values[telling]))) >= COINCIDENCES:
                return format
    return FLOAT64
