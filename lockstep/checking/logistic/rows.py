"""One row's loss and slope (the loss's derivative in z), with what rounding can do to each.

docs/budget.md derives these bounds. The values themselves are the NumPy backend's.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from impl_numpy import model
from lockstep.checking.logistic.bounded import Bounded
from lockstep.recording.formats import FLOAT64, Format
from lockstep_spec import Array

ELEMENTARY = 8
"""The units of round-off allowed to a sigmoid or a softplus, with the arithmetic around it."""


def unit_of(format: Format) -> float:
    """One operation's relative error, counting the float64 replay's own beside the candidate's."""
    return format.unit + FLOAT64.unit


@dataclass(frozen=True)
class Block:
    """Some rows of a batch, at one or more steps."""

    logits: Bounded
    labels: Array
    mean_label: Array
    """Over the whole batch."""
    format: Format

    @property
    def unit(self) -> float:
        return unit_of(self.format)


@dataclass(frozen=True)
class Terms:
    """What each row adds to the two sums.

    A sum's error grows with the size of its terms. A program may sum p and y apart and subtract
    afterwards, so a size counts both, and may be far above the term's own magnitude.
    """

    loss: Bounded
    slope: Bounded
    loss_size: Array
    slope_size: Array


RowRule = Callable[[Block], Terms]


def probability_error(block: Block) -> Array:
    """How far a computed sigmoid(z) can lie from the true one."""
    z, dz = block.logits
    distance = np.abs(z)
    # Within z ± dz the sigmoid is nowhere steeper than 1/4, nor than exp(−|z|).
    moved = np.minimum(np.exp(np.minimum(dz - distance, -np.log(4))) * dz, 1)
    # exp(z − softplus(z)) inherits the rounding of softplus(z), until that is z exactly.
    return moved + block.unit * (ELEMENTARY + np.minimum(distance, -np.log(block.unit)))


def cross_entropy(block: Block) -> Terms:
    z, dz = block.logits
    loss, slope = model.cross_entropy(z, block.labels)
    slope_error, distance = probability_error(block), np.abs(z)
    # The frameworks' own losses are accurate to a few u·(1 + |z|), not to a few u·loss.
    loss_error = (np.abs(slope) + slope_error) * dz + ELEMENTARY * block.unit * (1 + distance)
    sizes = loss + 2 * distance, slope + 2 * block.labels
    return Terms(Bounded(loss, loss_error), Bounded(slope, slope_error), *sizes)


def squared(block: Block) -> Terms:
    loss, slope = model.squared(block.logits.value, block.labels)
    dp = probability_error(block)
    loss_error = (2 * np.sqrt(loss) + dp) * dp
    slope_error = 2 * dp  # 2(p − y)·p·(1 − p) changes at most twice as fast as p
    return Terms(Bounded(loss, loss_error), Bounded(slope, slope_error), loss, np.abs(slope))


RULES: dict[str, RowRule] = {"cross-entropy": cross_entropy, "squared": squared}
