"""What to train on, and where to start."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Problem:
    """Data and starting values.

    For logistic regression these are in the recipe's dtype: `features` (n, d), `labels` (n,) of
    0.0 and 1.0, and `start = {"weights": (d,), "bias": ()}`. For other models any shapes, names
    and dtypes go, and nothing is cast.
    """

    features: Array
    labels: Array
    start: Mapping[str, Array] = field(default_factory=dict)
