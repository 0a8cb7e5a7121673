"""Mistakes in one row's loss and slope."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from impl_numpy.model import sigmoid
from lockstep.checking.logistic import rows
from lockstep.checking.logistic.bounded import Bounded, between
from lockstep.checking.logistic.mistakes.forms import Form, fixed, mistake
from lockstep.checking.logistic.rows import RULES, Block, RowRule, Terms
from lockstep.recording.formats import Format
from lockstep_spec import Array, Recipe


@mistake("broadcast")
def broadcast(recipe: Recipe, format: Format) -> Iterator[Form]:
    def rule(block: Block) -> Terms:
        zero, one = (
            RULES[recipe.loss](replace(block, labels=np.full_like(block.labels, label)))
            for label in (0, 1)
        )
        share = block.mean_label
        loss = zero.loss.times(1 - share).plus(one.loss.times(share))
        slope = zero.slope.times(1 - share).plus(one.slope.times(share))
        return Terms(loss, slope, zero.loss_size + one.loss_size, zero.slope_size + one.slope_size)

    yield fixed(rule=rule)


@mistake("double-sigmoid")
def double_sigmoid(recipe: Recipe, format: Format) -> Iterator[Form]:
    def rule(block: Block, autodiff: bool) -> Terms:
        p, dp = sigmoid(block.logits.value), rows.probability_error(block)
        terms = RULES[recipe.loss](replace(block, logits=Bounded(p, dp)))
        chained = terms.slope.times(p * (1 - p)).plus(Bounded(0 * dp, dp))
        return replace(terms, slope=chained) if autodiff else terms

    for autodiff in True, False:
        yield fixed(rule=partial(rule, autodiff=autodiff))


@mistake("squared-loss")
def squared_loss(recipe: Recipe, format: Format) -> Iterator[Form]:
    if recipe.loss == "cross-entropy":
        yield fixed(rule=rows.squared)
        yield fixed("halved", rule=rows.squared, divisor=lambda sizes: 2 * sizes)


@mistake("kink-at-zero")
def kink_at_zero(recipe: Recipe, format: Format) -> Iterator[Form]:
    def rule(block: Block, for_zero: float, for_one: float) -> Terms:
        terms, at_kink = rows.cross_entropy(block), block.logits.value == 0
        slope = np.where(block.labels == 1, for_one, for_zero)
        return replace(terms, slope=terms.slope.where(at_kink, slope, terms.slope.error))

    if recipe.loss == "cross-entropy":
        # The slopes for labels 0 and 1, by each framework's choice of max′(0) and abs′(0).
        for slopes in (0, -1), (1, 0), (-0.5, -1.5), (1.5, 0.5), (0, 0), (1, -1), (-0.5, 0.5):
            yield fixed(rule=partial(rule, for_zero=slopes[0], for_one=slopes[1]))


@mistake("exp-overflow")
def exp_overflow(recipe: Recipe, format: Format) -> Iterator[Form]:
    def rule(block: Block, sign: Callable[[Array], Array | int]) -> Terms:
        terms = RULES[recipe.loss](block)
        lost = sign(block.labels) * block.logits.value > np.log(format.largest)
        loss, slope = (part.where(lost, np.nan, 0) for part in (terms.loss, terms.slope))
        return replace(terms, loss=loss, slope=slope)

    yield fixed(rule=partial(rule, sign=lambda labels: -1))
    yield fixed(rule=partial(rule, sign=lambda labels: 1))
    yield fixed(rule=partial(rule, sign=lambda labels: 1 - 2 * labels))


Formula = Callable[[Array, Array], tuple[Array, Array]]
"""A row's loss and slope, from its probability and its label."""


@mistake("saturated-sigmoid")
def saturated_sigmoid(recipe: Recipe, format: Format) -> Iterator[Form]:
    def both_logs(p: Array, y: Array) -> tuple[Array, Array]:
        loss = _log_loss(p, 1 - p, y)
        return loss, p - y + 0 * loss  # autodiff fails where the loss does

    def one_log(p: Array, y: Array) -> tuple[Array, Array]:
        loss = -np.log(np.where(y == 1, p, 1 - p))
        return loss, p - y + 0 * loss

    def capped(p: Array, y: Array) -> tuple[Array, Array]:
        damping = np.minimum(p * (1 - p) / float(np.float32(1e-12)), 1)
        return np.minimum(one_log(p, y)[0], 100), (p - y) * damping

    if recipe.loss == "cross-entropy":
        yield fixed(rule=_of_rounded_probability(both_logs))
        yield fixed(rule=_of_rounded_probability(one_log))
        yield fixed("capped at 100, as by PyTorch's BCELoss", rule=_of_rounded_probability(capped))


@mistake("clipped-probability", unless=("saturated-sigmoid",))
def clipped_probability(recipe: Recipe, format: Format) -> Iterator[Form]:
    def clipped(e: float, p: Array, y: Array) -> tuple[Array, Array]:
        held = np.clip(p, e, format.round(1 - e))
        return _log_loss(held, 1 - held, y), held - y

    def clipped_autodiff(e: float, p: Array, y: Array) -> tuple[Array, Array]:
        return clipped(e, p, y)[0], (p - y) * ((e <= p) & (p <= format.round(1 - e)))

    def floored(e: float, p: Array, y: Array) -> tuple[Array, Array]:
        loss = _log_loss(np.maximum(p, e), np.maximum(1 - p, e), y)
        return loss, (p - y) * (np.where(y == 1, p, 1 - p) >= e)

    def added(e: float, p: Array, y: Array) -> tuple[Array, Array]:
        slope = ((1 - y) / (1 - p + e) - y / (p + e)) * p * (1 - p)
        return _log_loss(p + e, 1 - p + e, y), slope

    def form(detail: str, formula: Callable[[float, Array, Array], tuple[Array, Array]]) -> Form:
        def changes(e: float) -> dict[str, RowRule]:
            return {"rule": _of_rounded_probability(partial(formula, e))}

        guesses = 1e-7, 1e-15, 1e-12, 1e-10, 1e-8, 1e-6, 1e-3, 2 * format.unit
        return Form(detail, changes, guesses, span=(1e-45, 0.2), constant=True)

    def of_logits(limit: float, autodiff: bool) -> dict[str, RowRule]:
        def rule(block: Block) -> Terms:
            z, dz = block.logits
            terms = RULES[recipe.loss](replace(block, logits=Bounded(z.clip(-limit, limit), dz)))
            return replace(terms, slope=terms.slope.where(autodiff & (np.abs(z) > limit), 0, 0))

        return {"rule": rule}

    if recipe.loss == "cross-entropy":
        yield form("clipped at {value:g}", clipped)
        yield form("clipped at {value:g}, where the gradient dies", clipped_autodiff)
        yield form("{value:g} added inside the logarithm", added)
        yield form("at least {value:g} inside the logarithm", floored)
    for autodiff in False, True:
        changes = partial(of_logits, autodiff=autodiff)
        yield Form("logits clipped at ±{value:g}", changes, (30, 500, 10), (2, 1e3), constant=True)


def _log_loss(p: Array, q: Array, y: Array) -> Array:
    return -y * np.log(p) - (1 - y) * np.log(q)


def _of_rounded_probability(formula: Formula) -> RowRule:
    """Evaluate a formula over the range that a computed probability can have."""

    def rule(block: Block) -> Terms:
        (z, dz), format, terms = block.logits, block.format, rows.cross_entropy(block)
        p = sigmoid(z)
        error = p * (2 * (1 - p) * dz + 4 * block.unit)
        low, high = np.where(p < 4 * format.tiny, 0, p - error), p + error + format.tiny
        is_one, is_zero = (
            z > -np.log(format.unit / 4),
            z < np.log(format.tiny) + np.log(format.unit / 4),
        )
        ends = (np.where(is_one, 1, np.where(is_zero, 0, end.clip(0, 1))) for end in (p, low, high))
        losses, slopes = zip(*(formula(end, block.labels) for end in ends), strict=True)
        loss, slope = _spanned(losses, terms.loss), _spanned(slopes, terms.slope)
        return replace(terms, loss=loss, slope=slope)

    return rule


def _spanned(values: tuple[Array, ...], true: Bounded) -> Bounded:
    """Where only some of the range gives a finite value, anything is allowed."""
    finite = np.isfinite(values)
    spanned = between(*values).plus(Bounded(0 * true.error, true.error))
    return spanned.where(finite.sum(axis=0) % len(values) > 0, true.value, np.inf)
