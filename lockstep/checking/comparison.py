"""What both kinds of budget produce: how far a run lay from right, and how far it might."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lockstep.recording.formats import Format
from lockstep.recording.values import Quantity, Recording
from lockstep_spec import Array

STILL_SHARE = 0.01
"""A budget this far below a run's longest step holds a tensor to staying still."""
STILL_ROUNDINGS = 32
"""So does one of this many units of round-off on the tensor's own size: a few steps' worth."""


def rows_before(marks: Array) -> int:
    """How many come before the first that is marked. All of them, if none is."""
    return int(np.argmax(np.append(marks, True)))


class Gap(NamedTuple):
    """An infinite distance stands for a value that is not finite. No budget allows it."""

    distance: Array
    budget: Array
    movement: Array
    """What an update that is wrong by its whole size would add to the distance."""

    def shares(self) -> Array:
        """The share of its budget that each distance uses. It is wrong above 1."""
        with np.errstate(all="ignore"):
            shares = np.where(self.distance == 0, 0, self.distance / self.budget)
        return np.where(np.isfinite(self.distance), shares, np.inf)


class Stray(NamedTuple):
    """A tensor that training changes on one side, and that the other side lacks."""

    step: int
    name: str
    side: str


@dataclass(frozen=True, eq=False)
class Comparison:
    """Its tables have a row per step. A quantity has one column, or one for each element."""

    port: Recording
    expected_steps: int
    format: Format
    quantities: list[Quantity]
    """The loss, and then the tensors."""
    spans: list[slice]
    """Each quantity's columns."""
    step: Gap
    """Of each step's loss and update, taken alone."""
    still_budget: Array
    """A budget up to this says that a tensor stays still, even if it is too wide for its update."""
    expected: Array
    """The right values of the port's first columns, as far as those hold plain values."""
    other_views: list[Gap] = field(default_factory=list)
    """Of several updates together, where a fault shows that one step's budget would allow."""
    gradients: Gap | None = None
    """Of the directions of the gradients that the optimizers were given."""
    unjudged: Mapping[str, str] = field(default_factory=dict)
    """Tensors that cannot be judged, each with the reason. Some may have no columns."""
    doubt: str = ""
    """Why agreement in these tables would not be enough, such as that they end early."""
    strays: list[Stray] = field(default_factory=list)
    judges_loss: bool = True

    def __len__(self) -> int:
        return len(self.step.distance)

    @property
    def tensors(self) -> list[Quantity]:
        return self.quantities[1:]

    @property
    def gaps(self) -> list[Gap]:
        return [self.step, *self.other_views, *filter(None, [self.gradients])]

    @cached_property
    def shares(self) -> Array:
        """A column per quantity: the largest share of a budget that it uses."""
        return self.by_quantity(np.maximum, np.max([gap.shares() for gap in self.gaps], axis=0))

    def without_loss(self) -> "Comparison":
        is_tensor = np.arange(self.step.distance.shape[1]) > 0
        views = self.step, *self.other_views
        step, *others = (g._replace(distance=np.where(is_tensor, g.distance, 0)) for g in views)
        return replace(self, step=step, other_views=others, judges_loss=False)

    def by_quantity(self, reduction: np.ufunc, table: Array) -> Array:
        return reduction.reduceat(table, [span.start for span in self.spans], axis=1)

    def update_gap(self, row: int, quantity: int) -> float | None:
        """One step's distance as a share of its movement, unless it should not move."""
        own = (
            self.step.distance[row, self.spans[quantity]],
            self.step.movement[row, self.spans[quantity]],
        )
        distance, movement = (math.hypot(*values) for values in own)
        return distance / movement if movement else None

    def worst_entry(self, row: int, quantity: int) -> tuple[int, float, float]:
        """The column in which a quantity uses most of its budget, with that distance and budget."""
        span = self.spans[quantity]
        parts = [Gap(*(table[row, span] for table in gap)) for gap in self.gaps]
        worst = max(parts, key=lambda part: part.shares().max())
        at = int(np.argmax(worst.shares()))
        return span.start + at, float(worst.distance[at]), float(worst.budget[at])
