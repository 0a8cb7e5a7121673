"""A port that is wrong, and the means to test an explanation of it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lockstep.checking.comparison import Comparison
from lockstep.checking.measured import lengths
from lockstep.checking.measured.reference import WHOLE_STEPS, Reference
from lockstep.recording.plan import Plan
from lockstep.recording.samples import thinned
from lockstep.recording.values import Recording, rate_of
from lockstep.running.subjects import Generator
from lockstep_spec import Array

VANISHING_RATE = 1e-30  # still a normal number in float32
CLEARLY_BETTER = 0.01
"""An explanation must leave no more than the budget, or this share of what it explains."""


@dataclass(frozen=True)
class Suspect:
    port: Recording
    generator: Generator | None
    """To run the port at another rate. A script and a saved run have none."""
    reference: Reference
    comparison: Comparison

    @cached_property
    def first_wrong(self) -> tuple[int, list[str]]:
        """The first step with wrong tensors, and their names. Step 0 if there is none."""
        wrong = self.comparison.shares[:, 1:] > 1
        if not wrong.any():
            return 0, []
        row = int(np.argmax(wrong.any(axis=1)))
        pairs = zip(self.reference.plain.shapes, wrong[row], strict=True)
        return row + 1, [name for name, is_wrong in pairs if is_wrong]

    def wrong_from(self, step: int) -> list[str]:
        """The wrong tensors, if this is the first step that has any."""
        first, names = self.first_wrong
        return names if first == step else []

    @property
    def first_loss_is_wrong(self) -> bool:
        return bool(self.comparison.shares[0, 0] > 1)

    @property
    def budgets(self) -> Array:
        """Of all updates so far."""
        return self.comparison.other_views[0].budget

    def start(self, name: str) -> Array:
        """It is NaN if unknown, which no explanation then fits."""
        unknown = np.broadcast_to(np.nan, self.reference.plain.shapes[name])
        return elements(self.reference.start.get(name, unknown))

    def pair(self, name: str, step: int) -> tuple[Array, Array]:
        """A tensor in the port and in the reference."""
        own, true = (elements(run.in_head(name, step)) for run in (self.port, self.reference.plain))
        return own, true

    def fits(self, name: str, step: int, predicted: Array) -> bool:
        (actual, true), column = self.pair(name, step), list(self.port.shapes).index(name)
        share_kept = actual.size / max(1, self.port.tensors[column].size)
        budget = self.budgets[step - 1, 1 + column] * share_kept**0.5
        allowed = max(budget, CLEARLY_BETTER * length(actual - true))
        return length(actual - elements(predicted)) <= allowed

    def replay(
        self, steps: int, rate_factor: float = 1, start: dict[str, Array] | None = None
    ) -> Recording:
        """The reference's first steps, at another rate or start. Only a generator takes those."""
        if not isinstance(known := self.reference.subject, Generator):
            return Recording()
        problem = (
            replace(known.problem, start={**known.problem.start, **start})
            if start
            else known.problem
        )
        recipe = replace(known.recipe, learning_rate=known.recipe.learning_rate * rate_factor)
        return replace(known, problem=problem, recipe=recipe).record(
            Plan(min(steps, len(self.comparison)), head=1)
        )

    def has_rates_times(self, factor: float) -> bool:
        """Whether the optimizers were seen to have rates in that ratio, at every step."""
        steps = len(self.comparison)
        own, true = (
            np.array(list(map(rate_of, run.optimizers[:steps])), float)
            for run in (self.port, self.reference.plain)
        )
        within = abs(1 - factor) * CLEARLY_BETTER
        return len(own) == len(true) > 0 and np.allclose(own, factor * true, within, atol=0)

    def follows(self, replay: Recording, columns: slice) -> bool:
        """Whether the port's first steps are those of a replay of the reference."""
        if replay.error or not (steps := len(replay)):
            return False
        left, explained = (
            lengths.apart(run, self.port, steps=steps).total
            for run in (replay, self.reference.plain)
        )
        allowed = np.maximum(self.budgets[:steps], CLEARLY_BETTER * explained)
        return bool((left <= allowed)[:, columns].all())

    def held_still(self) -> Recording:
        """The port's first steps at a vanishing rate, where it yields its start."""
        if self.generator is None:
            return Recording()
        recipe = replace(self.generator.recipe, learning_rate=VANISHING_RATE)
        return replace(self.generator, recipe=recipe).record(Plan(WHOLE_STEPS, head=WHOLE_STEPS))


def elements(tensor: Array) -> Array:
    """Flat, and only some of a large one's, which are the same in every run."""
    return thinned(tensor).astype(float).reshape(-1)


def length(values: Array) -> float:
    return float(np.linalg.norm(values))
