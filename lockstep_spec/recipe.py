"""How to train: the objective, the optimizer, the batches, and where the work runs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, get_args

import numpy as np

from lockstep_spec.errors import InputError
from lockstep_spec.problem import Array

Dtype = Literal["float64", "float32"]
Loss = Literal["cross-entropy", "squared"]
Optimizer = Literal["sgd", "momentum", "adam"]
Device = Literal["auto", "cpu", "gpu"]
Mode = Literal["eager", "compiled"]

Rows = slice | Array
"""The rows of one batch. A slice, where it can be one, selects them without a copy."""

# PyTorch's formulas and defaults are the standard that all three backends follow.
MOMENTUM = 0.9
ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8

MAX_SEED = 2**32 - 1  # the largest that NumPy's RandomState takes
MAX_WORKERS = 256  # more processes than one machine has cores


@dataclass(frozen=True)
class Recipe:
    """Everything about a training run but its data."""

    learning_rate: float = 8.0
    epochs: int = 20
    dtype: Dtype = "float64"
    loss: Loss = "cross-entropy"
    optimizer: Optimizer = "sgd"
    batch_size: int | None = None
    shuffle_seed: int | None = None
    l2: float = 0.0
    device: Device = "auto"
    mode: Mode = "eager"
    workers: int = 1

    def __post_init__(self) -> None:
        rate, l2 = self.learning_rate, self.l2
        if not (isinstance(rate, Real) and 0 < float(rate) < math.inf):
            raise InputError(
                f"The learning rate (--lr) must be a positive finite number, not {rate!r}."
            )
        if not (isinstance(l2, Real) and 0 <= float(l2) < math.inf):
            raise InputError(f"--l2 must be zero or a positive finite number, not {l2!r}.")
        require_whole("--epochs", self.epochs, 1)
        require_whole("--workers", self.workers, 1, MAX_WORKERS)
        if self.batch_size is not None:
            require_whole("--batch-size", self.batch_size, 1)
        if self.shuffle_seed is not None:
            require_whole("--shuffle-seed", self.shuffle_seed, 0, MAX_SEED)
        kinds = {"dtype": Dtype, "loss": Loss, "optimizer": Optimizer}
        for name, kind in (kinds | {"device": Device, "mode": Mode}).items():
            require_choice(f"--{name}", getattr(self, name), get_args(kind))
        # A NumPy scalar would promote a port's float32 arithmetic; a Python float does not.
        object.__setattr__(self, "learning_rate", float(rate))
        object.__setattr__(self, "l2", float(l2))

    def steps(self, n_rows: int) -> int:
        """The number of updates over all epochs."""
        return self.epochs * math.ceil(n_rows / (self.batch_size or n_rows))

    def batches(self, n_rows: int) -> Iterator[Array]:
        """Each step's row indices, over all epochs. An epoch's last batch may be short."""
        return map(indices, self.selections(n_rows))

    def selections(self, n_rows: int) -> Iterator[Rows]:
        """The same rows as `batches`, as slices where nothing is shuffled."""
        size = self.batch_size or n_rows
        spans = [slice(first, min(first + size, n_rows)) for first in range(0, n_rows, size)]
        # RandomState's stream is frozen across NumPy releases, which saved runs rely on.
        random = None if self.shuffle_seed is None else np.random.RandomState(self.shuffle_seed)
        for _ in range(self.epochs):
            if random is None or len(spans) == 1:
                yield from spans
            else:
                order = random.permutation(n_rows)
                yield from (order[span] for span in spans)


def count(rows: Rows) -> int:
    """The number of rows in a batch."""
    return rows.stop - rows.start if isinstance(rows, slice) else len(rows)


def indices(rows: Rows) -> Array:
    """A batch as an array of row indices."""
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def require_whole(option: str, value: object, least: int, most: float = math.inf) -> None:
    if not (isinstance(value, Integral) and least <= int(value) <= most):
        span = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
        raise InputError(f"{option} must be a whole number {span}, not {value!r}.")


def require_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise InputError(f"{option} must be one of {', '.join(choices)}, not {value!r}.")
