"""The measured budget: how far the reference moves when its inputs are nudged in the last bit."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lockstep.checking.measured.lengths import Lengths
from lockstep.recording.formats import Format
from lockstep.results import GROSS_ERROR
from lockstep.running.side import Side
from lockstep_spec import Array, Problem, Recipe, WorkerError


@dataclass(frozen=True)
class Nudge:
    """A kind of re-run. It is made forwards and backwards along each of two random directions."""

    last_bits: int
    margin: float
    """What its distances are multiplied by, to make a budget."""
    jumps_only: bool = False
    """Add a pair's displacements, so that their smooth parts cancel."""
    of_zeros: bool = False
    """Move the start's zeros too, which have no last bit, as if they were of size 1."""


REPEAT = Nudge(0, margin=8)
LAST_BIT = Nudge(1, margin=8)
SECOND_OPINIONS = (
    # The port's rounding may have crossed a ReLU's kink or a tie that no last bit reaches.
    Nudge(8, margin=2, jumps_only=True),
    Nudge(64, margin=2, jumps_only=True),
    # From a start of zeros a gradient can cancel exactly, which Adam is most sensitive to.
    Nudge(4, margin=2, of_zeros=True),
)
"""Re-runs that a mismatch must survive. They are made only then, since each can cost power."""

DIRECTIONS = 2
OWN_ROUNDING = 4  # units of round-off, on a tensor's own size at each step
LOSS_ROUNDING = 16
CONSTANTS_ROUNDING = 250  # the same on a movement: float32's 1 − 0.999 is off by 216 of them
ONLY_ROUNDING = 0.1  # a tensor whose spread is this share of its whole path holds nothing else


@dataclass
class Spread:
    """Its tables have a row per step, and a column for the loss and for each tensor."""

    side: Side
    problem: Problem
    recipe: Recipe
    base: Lengths
    format: Format
    furthest: dict[Nudge, Array] = field(default_factory=dict)
    """How far any re-run of each kind lay from the base run."""

    def measure(self, nudge: Nudge, steps: int) -> None:
        furthest = self.furthest[nudge] = np.zeros((len(self.base), len(self.base.spans)))
        if nudge.of_zeros and all(values.all() for values in self.problem.start.values()):
            return
        for direction in range(DIRECTIONS if nudge.last_bits else 1):
            signs = (1, -1) if nudge.last_bits else (0,)
            runs = [self._rerun(nudge, direction, sign, steps) for sign in signs]
            for group in [runs] if nudge.jumps_only else [[run] for run in runs]:
                distances = np.full_like(furthest[:steps], np.inf)  # where a re-run has no value
                if all(run.shapes == self.base.shapes for run in group):
                    measured = self.base.distances(*group)
                    distances[: len(measured)] = measured
                np.maximum(furthest[:steps], distances, out=furthest[:steps])

    def _rerun(self, nudge: Nudge, direction: int, sign: int, steps: int) -> Lengths:
        problem = (
            nudged(self.problem, self.format, nudge, direction, sign) if sign else self.problem
        )
        again = Lengths.of(self.side, problem, self.recipe, steps)
        if again.run.error:
            raise WorkerError(f"Run again, with the last bits nudged, the {again.run.error}")
        return again

    @property
    def batch_rows(self) -> int:
        rows = len(np.atleast_1d(self.problem.labels))
        return min(rows, self.recipe.batch_size or rows)

    @cached_property
    def moves(self) -> Array:
        moves = self.base.moves(self.problem)
        moves[0] = np.where(np.isnan(moves[0]), moves[min(1, len(moves) - 1)], moves[0])
        return np.nan_to_num(moves)

    @cached_property
    def floor(self) -> Array:
        """The rounding that nudges cannot show: of what they leave alone, constants, long sums."""
        roots = np.sqrt([max(1, math.prod(shape)) for shape in self.base.shapes.values()])
        with np.errstate(all="ignore"):
            own, moves = OWN_ROUNDING * np.hypot.accumulate(self.base.sizes), self.moves.copy()
            # A loss is accurate in absolute terms, so it stays as coarse as it has ever been.
            largest_loss = np.maximum.accumulate(self.base.sizes[:, 0])
            own[:, 0] = (LOSS_ROUNDING + self.batch_rows / 2) * largest_loss
            # A sum that cancels keeps the rounding of its terms. The largest move shows their size.
            moves[:, 1:] = (moves[:, 1:] / roots).max(axis=1, keepdims=True) * roots
            moved = max(CONSTANTS_ROUNDING, self.batch_rows) * np.cumsum(moves, axis=0)
        return self.format.unit * (own + moved) + self.format.tiny

    @property
    def budgets(self) -> Array:
        scaled = [nudge.margin * distances for nudge, distances in self.furthest.items()]
        budgets = np.maximum.accumulate(np.max(scaled, axis=0)) + self.floor
        # Such as a bias before a normalisation, whose gradient is zero but for rounding: Adam
        # moves it at random, and how far depends on the framework.
        noise = self.furthest[LAST_BIT] > ONLY_ROUNDING * np.cumsum(self.moves, axis=0) + self.floor
        noise[:, 0] = False
        return np.where(np.maximum.accumulate(noise), np.inf, budgets)

    def power(self) -> tuple[float, int]:
        """The least relative error in an update that would show, and the last step with power."""
        with np.errstate(all="ignore"):
            room, moves = 2 * self.budgets[:, 1:], self.moves[:, 1:]
            # Against the longest step so far: a run that has converged has not lost its power.
            powerful = np.flatnonzero(
                (room < GROSS_ERROR * np.maximum.accumulate(moves)).any(axis=1)
            )
            least = float(np.fmin.reduce(room / moves, None, initial=np.inf))
        return least, int(powerful.max(initial=-1)) + 1

    def first_random_step(self) -> int | None:
        """Where the reference departs from itself at once. Last-bit differences start small."""
        repeat = self.furthest[REPEAT]
        step = int(np.argmax(repeat.any(axis=1)))
        beyond = repeat[step] > REPEAT.margin * self.floor[step]
        return step + 1 if beyond[0] or 2 * beyond[1:].sum() > len(beyond) - 1 else None


def nudged(problem: Problem, format: Format, nudge: Nudge, direction: int, sign: int) -> Problem:
    """Each value moved up or down at random. Integers stay, also where floats hold them."""
    random = np.random.default_rng([nudge.last_bits, direction])

    def moved(values: Array, size: Callable[[Array], Array | bool]) -> Array:
        if values.dtype.kind != "f" or np.finfo(values.dtype).eps > 2 * format.unit:
            return values
        step = size(values) * (2 * format.unit * nudge.last_bits * sign)
        up = random.integers(2, size=values.shape, dtype=bool)
        return np.asarray(values + np.where(up, step, -step), values.dtype)

    def of_data(values: Array) -> Array | bool:
        return not (values == np.rint(values)).all() and values

    def of_start(values: Array) -> Array:
        return values == 0 if nudge.of_zeros else values

    start = {name: moved(values, of_start) for name, values in problem.start.items()}
    return Problem(moved(problem.features, of_data), moved(problem.labels, of_data), start)
