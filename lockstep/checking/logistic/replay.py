"""Replay every step from the candidate's own parameters before it, with a budget for rounding.

Because each step starts afresh, errors do not compound. A `Replay` says how a step is computed:
`Replay.of` gives the true one, and each suspected mistake replaces a field or two.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np

from lockstep.cases import Case
from lockstep.checking.logistic.bounded import Bounded, growth
from lockstep.checking.logistic.directions import DIRECTIONS, Direction, decayed
from lockstep.checking.logistic.rows import RULES, RowRule, unit_of
from lockstep.checking.logistic.sums import EXTRA_OPERATIONS, Summing, sums
from lockstep.recording.formats import Format
from lockstep.recording.values import Recording
from lockstep_spec import MOMENTUM, Array, Recipe, Rows, count

UPDATE_OPERATIONS = 3  # on a parameter itself: a cast or a decay, the subtraction, one to spare
OPENING_STEPS = 4  # enough for every optimizer's state to act

Batches = Callable[[Recipe, int], Iterable[Rows]]
HEADROOM = 4  # a program may add a few such peaks before it divides


@dataclass(frozen=True, eq=False)
class Trial:
    """A case, with the recording of a candidate's run on it."""

    case: Case
    recording: Recording
    """The steps that the recipe has."""
    by_row: bool = False
    """Whether the candidate subtracts each row's share straight from the parameters."""
    _true_sums: dict[Format, Bounded] = field(default_factory=dict, init=False)

    @cached_property
    def after(self) -> Bounded:
        rounding = self.recording.rounding
        parameters = self.recording.parameters
        return Bounded(
            parameters, np.zeros_like(parameters) if rounding is None else rounding[:, 1:]
        )

    @cached_property
    def before(self) -> Bounded:
        first = self.case.start, np.zeros_like(self.case.start)
        return Bounded(*(np.vstack(pair)[:-1] for pair in zip(first, self.after, strict=True)))

    @cached_property
    def opening(self) -> "Trial":
        """The first few steps alone."""
        return Trial(
            replace(self.case, first_steps=OPENING_STEPS),
            replace(self.recording.until(OPENING_STEPS), extra_steps=0),
            self.by_row,
        )

    def true_sums(self, format: Format) -> Bounded:
        """Most mistakes lie after the pass over the data, so the true pass is made only once."""
        if format not in self._true_sums:
            recipe, problem = self.case.recipe, self.case.problem
            how = Summing(RULES[recipe.loss], format)
            batches = recipe.selections(self.case.n_rows)
            self._true_sums[format] = sums(problem, batches, self.before, how)
        return self._true_sums[format]


@dataclass(frozen=True)
class Replay:
    """How a step is computed, stage by stage."""

    format: Format
    rule: RowRule
    direction: Direction
    l2: float
    batches: Batches = Recipe.selections
    points: Callable[[Trial], Bounded] = lambda trial: trial.before
    """The parameters at which the loss and the gradient are taken."""
    bias_points: Callable[[Trial], Bounded] | None = None
    """The same for the bias's gradient, if they differ."""
    row_weights: Callable[[int], Array] | None = None
    narrowing: Mapping[str, Format] = field(default_factory=dict)
    divisor: Callable[[Array], Array | float] = lambda sizes: sizes
    """What a batch's sums are divided by."""
    penalty_factor: Callable[[Array], Array | float] = lambda sizes: 1.0
    penalised_bias: bool = False
    losses: Callable[[Bounded], Bounded] = lambda losses: losses
    gradients: Callable[[Bounded, Trial], Bounded] = lambda gradients, trial: gradients
    """Applied to the mean gradient, before the penalty's is added."""
    rate: Callable[[float], float] = lambda rate: rate
    updates: Callable[[Bounded, Trial], Bounded] = lambda updates, trial: updates
    """Applied to what is subtracted from the parameters."""

    @classmethod
    def of(cls, recipe: Recipe, format: Format) -> "Replay":
        return cls(format, RULES[recipe.loss], DIRECTIONS[recipe.optimizer], recipe.l2)

    def has_length_of(self, trial: Trial) -> bool:
        case, steps = trial.case, trial.case.steps
        if self.batches is not Recipe.selections:
            steps = sum(1 for _ in islice(self.batches(case.recipe, case.n_rows), case.first_steps))
        return steps == len(trial.recording) + trial.recording.extra_steps

    def expect(self, trial: Trial) -> Bounded:
        """What the trace's table should hold, and the budget of each entry."""
        case, unit = trial.case, unit_of(self.format)
        with np.errstate(all="ignore"):  # a run that has overflowed is judged like any other
            points = self.points(trial)
            batches = islice(self.batches(case.recipe, case.n_rows), len(trial.recording))
            sizes = np.fromiter(map(count, batches), float)[:, None]
            means = self._means(trial, points, sizes)
            loss, gradient = means.columns(np.s_[:1]), means.columns(np.s_[1:])
            gradient = self.gradients(gradient, trial)
            if self.l2:
                loss, gradient = self._penalised(loss, gradient, points, sizes)

            update = self.direction(gradient, self.format).times(
                self.rate(case.recipe.learning_rate)
            )
            update = self.updates(update.rounded(EXTRA_OPERATIONS * unit), trial)
            before = trial.before
            after = before.plus(update.times(-1))
            largest = np.maximum(np.abs(before.value), np.abs(after.value))
            if case.recipe.optimizer == "momentum":
                # Written as θ + β·(θ − θ_before), momentum remembers the parameters' rounding.
                largest = decayed(largest, MOMENTUM)
            rounding = UPDATE_OPERATIONS * unit * largest
            if trial.by_row:  # the update's own error bounds that of the way between the two ends
                rounding = rounding + np.expm1(sizes * unit) * largest + update.error
            after = Bounded(after.value, after.error + rounding)

            value, error = map(np.hstack, zip(self.losses(loss), after, strict=True))
            printed = 0 if trial.recording.rounding is None else trial.recording.rounding
            flushed = self.format.tiny * (1 + EXTRA_OPERATIONS * case.recipe.learning_rate)
            return Bounded(value, np.where(np.isnan(error), np.inf, error + printed + flushed))

    def _means(self, trial: Trial, points: Bounded, sizes: Array) -> Bounded:
        """Each step's mean loss, followed by its mean gradient."""
        case = trial.case
        how = Summing(self.rule, self.format, self.row_weights, self.narrowing)
        true = how == Summing(RULES[case.recipe.loss], self.format)
        if true and points is trial.before and self.batches is Recipe.selections:
            totals = trial.true_sums(self.format)
        else:
            totals = sums(case.problem, self.batches(case.recipe, case.n_rows), points, how)
        if self.bias_points:
            late = sums(
                case.problem,
                self.batches(case.recipe, case.n_rows),
                self.bias_points(trial),
                how,
            )
            totals = late.where(np.arange(late.value.shape[1]) < len(case.start), *totals)
        totals = how.narrow_gradient("summed gradient", totals)
        return how.narrow_gradient("gradient", totals.times(1 / np.float64(self.divisor(sizes))))

    def _penalised(
        self, loss: Bounded, gradient: Bounded, points: Bounded, sizes: Array
    ) -> tuple[Bounded, Bounded]:
        """Add (l2 / 2)·‖w‖² and l2·w."""
        unit, (value, error) = unit_of(self.format), points
        strength = np.full(value.shape, self.l2) * self.penalty_factor(sizes)
        strength[:, -1] *= self.penalised_bias
        squares = Bounded(value**2, (2 * np.abs(value) + error) * error).times(strength / 2)
        squares = squares.rounded(growth(value.shape[1] + EXTRA_OPERATIONS, unit))
        penalty = Bounded(*(part.sum(axis=1, keepdims=True) for part in squares))
        decay = points.times(strength).rounded(EXTRA_OPERATIONS * unit)
        return loss.plus(penalty).rounded(unit), gradient.plus(decay).rounded(unit)


def shares(actual: Array, expected: Bounded) -> Array:
    """The share of its budget that each entry uses. An entry is wrong above 1."""
    with np.errstate(all="ignore"):
        used = np.nan_to_num(
            np.abs(actual - expected.value) / expected.error, nan=np.inf, posinf=np.inf
        )
    used[np.isinf(expected.error)] = 0
    return np.where(np.isfinite(expected.value), used, np.where(np.isfinite(actual), np.inf, 0))


def may_overflow(trial: Trial, step: int, expected: Bounded, format: Format) -> bool:
    """Whether a correct program could leave the format's range in this step, counted from 1."""
    problem, recipe = trial.case.problem, trial.case.recipe
    with np.errstate(all="ignore"):
        feature = np.float64(
            max(1, problem.features.max(initial=0), -problem.features.min(initial=0))
        )
        parameters = 1 + np.abs(trial.before.value[step - 1]).sum()
        gradient = feature + recipe.l2 * parameters
        peaks = [
            trial.case.n_rows * feature * parameters,  # a sum of logits
            max(1, recipe.l2) * parameters**2,  # the penalty, even where it is then multiplied by 0
            gradient**2 if recipe.optimizer == "adam" else gradient,
            recipe.learning_rate * gradient,
            np.abs(expected.value[step - 1]).max(),
        ]
    return not np.max(peaks) < format.largest / HEADROOM
