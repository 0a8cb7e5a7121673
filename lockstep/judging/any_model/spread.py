"""The measured budget: how far the reference moves when its inputs are nudged in the last bit."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lockstep.judging.any_model.recording import Recording
from lockstep.judging.precision import Format
from lockstep.results import GROSS_ERROR
from lockstep.running.side import Side
from lockstep_spec import Array, Problem, Recipe, WorkerError

SPREADS = 16
"""The budget in spreads. Correct ports lie within about one."""
SECOND_OPINIONS = (4, 16)
"""Larger nudges, in last bits, that a mismatch must survive. They reach a ReLU's kink or a tie in
a max-pool that the port's rounding has crossed, but the smallest nudges have not."""
JUMP_MARGIN = 2
DIRECTIONS = 2  # of nudging; each is taken forwards and backwards, so one of the two crosses a kink

OWN_ROUNDING = 4  # units of round-off, on a tensor's own size at each step
CONSTANTS_ROUNDING = 1000  # the same on its movement: 1 − 0.999 loses three digits in any dtype
ONLY_ROUNDING = 0.1  # a tensor whose spread is this share of its whole path holds nothing else


@dataclass
class Spread:
    side: Side
    problem: Problem
    recipe: Recipe
    base: Recording
    format: Format
    furthest: dict[int, Array] = field(default_factory=dict)
    """By the size of the nudge: how far any re-run lay from the base run, at each step."""

    def rerun(self, problem: Problem, steps: int) -> Array:
        """The distances from the base run. Infinite where the re-run has no finite value."""
        again = Recording.of(self.side, problem, self.recipe, steps)
        if again.run.error:
            raise WorkerError(
                f"On a second run, with inputs equal but for the last bits, {again.run.error}"
            )
        distances = np.full((steps, len(self.base.spans)), np.inf)
        if again.shapes == self.base.shapes:
            distances[: len(again)] = np.nan_to_num(
                again.distances(self.base), nan=np.inf, posinf=np.inf
            )
        again.path.unlink()
        return distances

    def measure(self, last_bits: int, steps: int) -> None:
        """With 0 last bits, this measures how far the reference differs from itself."""
        nudges = (
            [(seed, sign) for seed in range(DIRECTIONS) for sign in (1, -1)]
            if last_bits
            else [(0, 0)]
        )
        furthest = np.zeros((len(self.base), len(self.base.spans)))
        for seed, sign in nudges:
            problem = nudged(
                self.problem, self.format, sign * last_bits, seed + DIRECTIONS * last_bits
            )
            np.maximum(furthest[:steps], self.rerun(problem, steps), out=furthest[:steps])
        self.furthest[last_bits] = furthest

    @cached_property
    def moves(self) -> Array:
        moves = self.base.moves(self.problem)
        moves[0] = np.where(np.isnan(moves[0]), moves[min(1, len(moves) - 1)], moves[0])
        return np.nan_to_num(moves)

    @cached_property
    def floor(self) -> Array:
        """The rounding that nudges cannot show: of values that they leave alone, and of constants."""
        rows = self.recipe.batch_size or len(np.atleast_1d(self.problem.labels))
        long_sum = SPREADS * np.sqrt(rows)
        with np.errstate(all="ignore"):
            own = OWN_ROUNDING * np.hypot.accumulate(self.base.sizes)
            # A loss is accurate in absolute terms, so it stays as coarse as it has ever been.
            own[:, 0] = (SPREADS + np.sqrt(rows)) * np.maximum.accumulate(self.base.sizes[:, 0])
            moved = max(CONSTANTS_ROUNDING, long_sum) * np.cumsum(self.moves, axis=0)
        return self.format.unit * (own + moved) + self.format.tiny

    @property
    def budgets(self) -> Array:
        scaled = [max(SPREADS / max(1, bits), JUMP_MARGIN) * d for bits, d in self.furthest.items()]
        budgets = np.maximum.accumulate(np.max(scaled, axis=0)) + self.floor
        # Such as a bias before a normalisation, whose gradient is zero but for rounding: Adam
        # moves it at random, and how far depends on the framework.
        noise = self.furthest[1] > ONLY_ROUNDING * np.cumsum(self.moves, axis=0) + self.floor
        noise[:, 0] = False
        return np.where(np.maximum.accumulate(noise), np.inf, budgets)

    def power(self) -> tuple[float, int]:
        """The least relative error in an update that would show, and the last step with power."""
        with np.errstate(all="ignore"):
            room, moves = 2 * self.budgets[:, 1:], self.moves[:, 1:]
            # Against the longest step so far: a run that has converged has not lost its power.
            powerful = (room < GROSS_ERROR * np.maximum.accumulate(moves)).any(axis=1)
            through = len(powerful) - int(np.argmax(powerful[::-1])) if powerful.any() else 0
            return float(np.fmin.reduce(room / moves, None, initial=np.inf)), through

    def first_random_step(self) -> int | None:
        """Where the reference departs from itself at once. Last-bit differences start small."""
        repeat = self.furthest[0]
        if not repeat.any():
            return None
        step = int(np.argmax(repeat.any(axis=1)))
        beyond = repeat[step] > SPREADS * self.floor[step]
        return step + 1 if beyond[0] or 2 * beyond[1:].sum() > len(beyond) - 1 else None


def nudged(problem: Problem, format: Format, last_bits: int, seed: int) -> Problem:
    """Each value moved up or down at random. Integers stay, also where floats hold them."""
    random = np.random.default_rng(seed)

    def nudge(values: Array, keep_whole: bool = False) -> Array:
        if values.dtype.kind != "f" or np.finfo(values.dtype).eps > 2 * format.unit:
            return values
        if keep_whole and (values == np.rint(values)).all():
            return values
        step = values * (2 * format.unit * last_bits)
        return np.asarray(
            values + np.where(random.integers(2, size=values.shape, dtype=bool), step, -step)
        )

    if not last_bits:
        return problem
    start = {name: nudge(values) for name, values in problem.start.items()}
    return Problem(nudge(problem.features, True), nudge(problem.labels, True), start)
