"""What agreement is worth: which errors would have shown, in which tensor and at which step.

At each step a tensor is in one of three states. It is *seen* if a gross error in that update would
exceed its budget. It is *still* if the update is too small to see, but the budget is small too.
Otherwise it is *hidden*: rounding has grown as large as the update, and agreement shows nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lockstep.checking.comparison import Comparison
from lockstep_spec import Array

GROSS_ERROR = 0.5
"""A step that would have passed with its update wrong by this share has shown nothing."""
RECENT_STEPS = 8
"""An update that passes through zero is small for a step or two. Those before show its scale."""
MOST_HIDDEN_STEPS = 32
"""A ReLU's kink can hide a tensor until momentum has forgotten it: 0.9³² is 3%."""


def recent_most(table: Array, steps: int) -> Array:
    """Each column's largest value over each row and those just before it."""
    most = table.copy()
    for back in range(1, steps):
        np.maximum(most[back:], table[:-back], out=most[back:])
    return most


@dataclass(frozen=True, eq=False)
class Power:
    """Its tables have a row per step, and a column per tensor."""

    least: Array
    """The least relative error in that one update which would have exceeded its budget."""
    held: Array
    """Whether the budget is small enough to judge the tensor on staying still."""

    @classmethod
    def of(cls, comparisons: Sequence[Comparison]) -> "Power":
        """Of one port's runs together. An error shows if it shows in any of them."""
        shape = max(map(len, comparisons)), len(comparisons[0].tensors)
        least, held = np.full(shape, np.inf), np.zeros(shape, bool)
        for own in comparisons:
            (_, budget, movement), steps = own.step, slice(len(own))
            with np.errstate(all="ignore"):
                in_each = [(gap.budget + gap.distance) / gap.movement for gap in own.gaps]
            errors = own.by_quantity(np.fmin, np.fmin.reduce(in_each))
            recent = GROSS_ERROR / 2 * recent_most(movement, RECENT_STEPS)
            small = own.by_quantity(np.minimum, budget <= np.maximum(own.still_budget, recent))
            least[steps] = np.fmin(least[steps], errors[:, 1:])
            held[steps] |= small[:, 1:]
        return cls(least, held)

    def until(self, steps: int) -> "Power":
        return Power(self.least[:steps], self.held[:steps])

    @cached_property
    def seen(self) -> Array:
        return self.least < GROSS_ERROR

    @cached_property
    def from_each_step(self) -> Array:
        """The least error that would show if it began at a step and went on. NaN if none would."""
        return np.fmin.accumulate(np.where(self.seen, self.least, np.nan)[::-1])[::-1]

    @cached_property
    def accounted_for(self) -> Array:
        """Whether all steps up to each one are seen, still, or hidden briefly and then seen."""
        rows = np.arange(len(self.least))[:, None]
        next_seen = np.minimum.accumulate(np.where(self.seen, rows, np.inf)[::-1])[::-1]
        waits_for = np.where(next_seen - rows <= MOST_HIDDEN_STEPS, next_seen, np.inf)
        return np.maximum.accumulate(np.where(self.held, rows, waits_for)) <= rows
