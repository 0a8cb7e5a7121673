"""Mistakes between the rows' sums and the new parameters."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from lockstep.checking.logistic import directions
from lockstep.checking.logistic.bounded import Bounded
from lockstep.checking.logistic.directions import DIRECTIONS
from lockstep.checking.logistic.mistakes.forms import Form, fixed, mistake
from lockstep.checking.logistic.replay import Trial
from lockstep.checking.logistic.rows import unit_of
from lockstep.checking.logistic.sums import EXTRA_OPERATIONS
from lockstep.recording.formats import Format
from lockstep_spec import ADAM_EPSILON, MOMENTUM, Array, Recipe, Rows, count

FACTORS = (1e-9, 1e12)  # a port that does not move has no rate to speak of
MOST_DECAY = 0.9  # one that takes everything would explain any port that is stuck at zero
STRENGTHS = (0.0, 1e-4, 1e-2, 1.0)  # none, and the values that people type
USUAL_DECAY = 0.01  # AdamW's default
EPSILONS = (1e-7, ADAM_EPSILON, 1e-4)  # Keras's, PyTorch's, and one for half precision
EPSILON_SPAN = (1e-20, 0.1)  # below it an epsilon is none at all, and above it a change of rate


@mistake("sum-not-mean")
def sum_not_mean(recipe: Recipe, format: Format) -> Iterator[Form]:
    yield fixed(divisor=lambda sizes: 1)
    if recipe.l2:
        yield fixed(divisor=lambda sizes: 1, penalty_factor=lambda sizes: sizes)


@mistake("learning-rate", needs=("update",), unless=("adam-epsilon",), general=True)
def learning_rate(recipe: Recipe, format: Format) -> Iterator[Form]:
    yield Form(
        "{value:.9g} times the rate", lambda by: {"rate": lambda rate: by * rate}, [1.0], FACTORS
    )
    yield fixed("divided by n − 1", divisor=lambda sizes: np.maximum(sizes - 1, 1))
    yield fixed("divided by n twice", divisor=lambda sizes: sizes**2)
    yield Form(
        "scaled by {value:.6g}", lambda by: {"divisor": lambda sizes: sizes / by}, [1.0], FACTORS
    )


@mistake("gradient-sign", needs=("update",))
def gradient_sign(recipe: Recipe, format: Format) -> Iterator[Form]:
    yield fixed(rate=lambda rate: -rate)
    yield fixed(divisor=lambda sizes: -sizes)


@mistake("stale-gradient")
def stale_gradient(recipe: Recipe, format: Format) -> Iterator[Form]:
    summed = partial(directions.accumulate, format=format, decay=1.0)
    optimizer = DIRECTIONS[recipe.optimizer]
    yield fixed(direction=lambda gradients, format: optimizer(summed(gradients), format))
    if recipe.l2:  # with the penalty added inside the optimizer, it does not pile up
        yield fixed(gradients=lambda gradients, trial: summed(gradients))


@mistake("loss-after-update", needs=("loss",))
def loss_after_update(recipe: Recipe, format: Format) -> Iterator[Form]:
    def previous(losses: Bounded) -> Bounded:
        return _first_step_unknown(Bounded(*(np.roll(part, 1, axis=0) for part in losses)))

    yield fixed("taken after the update", points=lambda trial: trial.after)
    if recipe.epochs > 2:
        yield fixed("that of the step before", losses=previous)


@mistake("frozen-bias")
def frozen_bias(recipe: Recipe, format: Format) -> Iterator[Form]:
    yield fixed(updates=lambda updates, trial: updates.times(_is_weight(updates)))


@mistake("sequential-update")
def sequential_update(recipe: Recipe, format: Format) -> Iterator[Form]:
    def points(trial: Trial) -> Bounded:
        return trial.before.where(_is_weight(trial.before), *trial.after)

    yield fixed(bias_points=points)


@mistake("initial-values", needs=("loss", "update"))
def initial_values(recipe: Recipe, format: Format) -> Iterator[Form]:
    def gradients(means: Bounded, trial: Trial) -> Bounded:
        # The first gradient lives on in an optimizer's state. All that is known is its range.
        size = np.sqrt(trial.case.squared_lengths.max())
        size += recipe.l2 * np.abs([trial.before.value[0], trial.after.value[0]]).sum()
        return means.where(np.arange(len(means.value))[:, None] == 0, 0, 2 * size)

    if recipe.epochs > 2:
        yield fixed(
            loose=lambda used: 1 < used[0].max() < np.inf,
            losses=_first_step_unknown,
            gradients=gradients,
            updates=lambda updates, trial: _first_step_unknown(updates),
        )


@mistake("l2-strength", unless=("l2-on-bias",), general=True)
def l2_strength(recipe: Recipe, format: Format) -> Iterator[Form]:
    guesses = *STRENGTHS, 2 * recipe.l2
    yield Form("strength {value:.6g}", lambda l2: {"l2": l2}, guesses)
    on_bias = {"penalised_bias": True}
    yield Form("strength {value:.6g}, on the bias too", lambda l2: {"l2": l2} | on_bias, guesses)
    if recipe.l2 and recipe.batch_size:
        yield fixed("divided by the batch's rows", penalty_factor=lambda sizes: 1 / sizes)


@mistake("l2-on-bias")
def l2_on_bias(recipe: Recipe, format: Format) -> Iterator[Form]:
    if recipe.l2:
        yield fixed(penalised_bias=True)


@mistake("decoupled-decay", needs=("update",), unless=("l2-strength",))
def decoupled_decay(recipe: Recipe, format: Format) -> Iterator[Form]:
    def changes(strength: float, l2: float, on_bias: bool, afterwards: bool) -> dict[str, Any]:
        def updates(step: Bounded, trial: Trial) -> Bounded:
            decayed = trial.before.plus(step.times(-1)) if afterwards else trial.before
            share = min(trial.case.recipe.learning_rate * strength, MOST_DECAY)
            shares = share * (_is_weight(step) | on_bias)
            return step.plus(decayed.times(shares).rounded(EXTRA_OPERATIONS * unit_of(format)))

        return {"l2": l2, "updates": updates}

    if recipe.optimizer != "sgd":
        for l2, on_bias, afterwards in product({0.0, recipe.l2}, (False, True), (False, True)):
            decay = partial(changes, l2=l2, on_bias=on_bias, afterwards=afterwards)
            yield Form("strength {value:.6g}", decay, [recipe.l2 or USUAL_DECAY])


@mistake("momentum-average")
def momentum_average(recipe: Recipe, format: Format) -> Iterator[Form]:
    def direction(gradients: Bounded, format: Format, first: float) -> Bounded:
        share = np.full((len(gradients.value), 1), 1 - MOMENTUM)
        share[0] = first
        # 1 − 0.9 cancels, which makes the rounding of 0.9 ten times as large.
        return DIRECTIONS["momentum"](gradients.times(share).rounded(10 * unit_of(format)), format)

    if recipe.optimizer == "momentum":
        yield fixed(direction=partial(direction, first=1 - MOMENTUM))
        yield fixed("begun at the first gradient", direction=partial(direction, first=1))


@mistake(
    "adam-epsilon",
    unless=("sum-not-mean", "worker-scaling"),  # Adam divides a scale out, but for its epsilon
)
def adam_epsilon(recipe: Recipe, format: Format) -> Iterator[Form]:
    def changes(epsilon: float, placed: Any) -> dict[str, Any]:
        return {"direction": partial(directions.adam, epsilon=epsilon, placed=placed)}

    places = {
        "after": "{value:g}",
        "before": "{value:g}, added before the bias correction",
        "inside": "{value:g}, added inside the root",
    }
    if recipe.optimizer == "adam":
        yield fixed("none at all", **changes(0, "after"))
        for placed, detail in places.items():
            yield Form(
                detail, partial(changes, placed=placed), EPSILONS, EPSILON_SPAN, constant=True
            )


@mistake("adam-bias-correction")
def adam_bias_correction(recipe: Recipe, format: Format) -> Iterator[Form]:
    counters = {
        "omitted": lambda t: (t + np.inf, t + np.inf),
        "omitted for the first moment": lambda t: (t + np.inf, t),
        "omitted for the second moment": lambda t: (t, t + np.inf),
        "the counter stays at 1": lambda t: (t**0, t**0),
        "the counter starts at 2": lambda t: (t + 1, t + 1),
        "the counter lags by one": lambda t: (np.maximum(t - 1, 1),) * 2,
    }

    def by_epoch(plain: Bounded, trial: Trial) -> Bounded:
        own = trial.case.recipe
        rate, per_epoch = own.learning_rate, own.steps(trial.case.n_rows) / own.epochs
        step = directions.adam(
            plain.times(1 / rate), format, counter=lambda t: (np.ceil(t / per_epoch),) * 2
        )
        return step.times(rate)

    if recipe.optimizer == "adam":
        for detail, counter in counters.items():
            yield fixed(detail, direction=partial(directions.adam, counter=counter))
        yield fixed("the counter counts epochs", direction=directions.sgd, updates=by_epoch)


@mistake("last-batch")
def last_batch(recipe: Recipe, format: Format) -> Iterator[Form]:
    def full_only(recipe: Recipe, n_rows: int, keep_sole: bool) -> Iterator[Rows]:
        full = min(recipe.batch_size or n_rows, n_rows) if keep_sole else recipe.batch_size
        return (rows for rows in recipe.selections(n_rows) if count(rows) == full)

    if recipe.batch_size:
        for keep_sole in False, True:
            yield fixed("dropped", batches=partial(full_only, keep_sole=keep_sole))
        yield fixed("divided by the full size", divisor=lambda sizes: recipe.batch_size)
        yield fixed("divided by the full size", divisor=np.max)


def _is_weight(values: Bounded) -> Array:
    columns = values.value.shape[1]
    return np.arange(columns) < columns - 1


def _first_step_unknown(values: Bounded) -> Bounded:
    return values.where(np.arange(len(values.value))[:, None] == 0, 0, np.inf)
