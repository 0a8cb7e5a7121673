"""NumPy's ranges in float64. Tables of positions begin with one, and magnify its rounding.

All else that NumPy rounds to float32 stays so, since a cast cannot be stepped into.
"""

import sys
from typing import Any

import numpy as np

from lockstep.recording.callers import is_users
from lockstep.recording.patching import Call, Patches


def install(patches: Patches) -> None:
    for name in "arange", "linspace":
        patches.wrap(np, name, _in_float64)


def _in_float64(original: Call, *arguments: Any, **named: Any) -> Any:
    result = original(*arguments, **named)
    if named.get("dtype") is None or getattr(result, "dtype", None) != np.float32:
        return result
    return (
        original(*arguments, **named | {"dtype": float}) if is_users(sys._getframe(2)) else result
    )
