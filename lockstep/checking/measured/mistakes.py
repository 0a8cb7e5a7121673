"""The mistakes that show in the first steps' tensors, and so need no gradients.

Each test reads those tensors or makes a brief run, and yields what it confirms.
"""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from lockstep.checking.causes import against_reference
from lockstep.checking.judge import names_of
from lockstep.checking.measured import lengths
from lockstep.checking.measured.floor import OWN_ROUNDING
from lockstep.checking.measured.suspect import CLEARLY_BETTER, Suspect, elements, length
from lockstep.findings import Diagnosis
from lockstep_spec import ADAM_BETAS

REPLAYED_STEPS = 5  # enough for momentum and Adam to tell a rate from a scaled gradient
LEAST_VALUES = 3  # to fit a number to: one or two could be fitted whatever the fault
UNMOVED = 1e-20  # more than any step at a vanishing rate
LEAST_FACTOR = 1e-12  # a port that moves less than this has no rate to speak of
SAME_FACTOR = 1e-4  # two fitted factors this close are one, even in float32
ALONG = 0.9  # the cosine of two vectors that rounding could make hard to tell apart


def in_first_steps(suspect: Suspect) -> Iterator[Diagnosis]:
    for test in _other_loss, _other_start, _used_transposed, _frozen, _scaled, _decayed, _stale:
        yield from test(suspect)


def _other_loss(suspect: Suspect) -> Iterator[Diagnosis]:
    if not suspect.first_loss_is_wrong:
        return
    steps = 1 if suspect.first_wrong[0] else len(suspect.comparison)
    own, true = suspect.port.losses[:steps], suspect.comparison.expected[:steps, 0]
    budgets, rows = suspect.budgets[:steps, 0], suspect.reference.batch_rows
    if steps >= LEAST_VALUES and (np.abs(own[:-1] - true[1:]) <= budgets[1:]).all():
        yield against_reference("loss-after-update")
    ratio = own[0] / true[0]
    is_plain = steps >= LEAST_VALUES and budgets[0] < CLEARLY_BETTER * abs(own[0] - true[0])
    # The ratio has the first step's rounding in it, beside each step's own.
    is_steady = is_plain and bool((np.abs(own / ratio - true) <= budgets + budgets[0]).all())
    yield from loss_factor(ratio, rows, budgets[0] / abs(true[0]), is_steady)


def loss_factor(ratio: float, rows: int, within: float, is_steady: bool) -> Iterator[Diagnosis]:
    """A ratio that is a multiple of a batch's rows shows a sum. Another must hold at every step."""
    summed = rows * np.rint(ratio / rows)
    if summed > 1 and abs(ratio / summed - 1) <= within:
        detail = f"the loss is {summed:g} times the reference's"
        yield against_reference("sum-not-mean", detail, summed)
    elif is_steady:
        yield against_reference("loss-scale", f"by {ratio:.6g}", float(ratio))


def _other_start(suspect: Suspect) -> Iterator[Diagnosis]:
    if not (suspect.wrong_from(1) and suspect.first_loss_is_wrong):
        return
    held = suspect.held_still()
    if not held.head[1:] or held.shapes != suspect.port.shapes:
        return

    def differs(name: str) -> bool:
        first, second = (elements(held.in_head(name, step)) for step in (1, 2))
        rounding = OWN_ROUNDING * suspect.comparison.format.unit * length(first) + UNMOVED
        return length(first - second) < UNMOVED and length(first - suspect.start(name)) > rounding

    if names := list(filter(differs, suspect.wrong_from(1))):
        yield against_reference("initial-values", names_of(names))


def _used_transposed(suspect: Suspect) -> Iterator[Diagnosis]:
    """A square matrix that is loaded and yielded as it is, but used the other way round."""
    for name in suspect.wrong_from(1) if suspect.first_loss_is_wrong else ():
        start = suspect.reference.start.get(name, np.empty(0))
        if start.ndim == 2 and start.shape == start.T.shape:
            replay = suspect.replay(1, start={name: start.T})
            if suspect.follows(replay, np.s_[:1]) and suspect.fits(
                name, 1, replay.in_head(name, 1).T
            ):
                yield against_reference("transposed-parameter", name)


def _frozen(suspect: Suspect) -> Iterator[Diagnosis]:
    port = suspect.port
    names = compress(port.shapes, (suspect.comparison.shares[:, 1:] > 1).any(axis=0))
    moves = lengths.moves(port, suspect.reference.start).whole[:, 1:]
    # The first step also holds the rounding of the start, where that was cast.
    cast = OWN_ROUNDING * suspect.comparison.format.unit * lengths.sizes(port.until(1))[0, 1:]
    moved = dict(zip(port.shapes, (moves[0] > cast) | moves[1:].any(axis=0), strict=True))
    tensors = zip(
        suspect.reference.plain.tensors,
        np.isfinite(lengths.sizes(port)).all(axis=0)[1:],
        strict=True,
    )
    learned = {t.name for t, is_finite in tensors if t.kind == "parameter" and is_finite}
    if len(port) > 1 and (frozen := [k for k in names if k in learned and not moved[k]]):
        yield against_reference("frozen-parameter", names_of(frozen))


def _scaled(suspect: Suspect) -> Iterator[Diagnosis]:
    if not (names := suspect.wrong_from(1)):
        return
    moves = {n: [tensor - suspect.start(n) for tensor in suspect.pair(n, 1)] for n in names}
    own, true = (np.concatenate(side) for side in zip(*moves.values(), strict=True))
    factor = float(own @ true / (true @ true))
    fits = (suspect.fits(n, 1, suspect.start(n) + factor * move) for n, (_, move) in moves.items())
    if not (abs(factor) > LEAST_FACTOR and all(fits)):
        return
    if factor < 0:  # optimizers refuse a negative rate, so this cannot be replayed
        yield against_reference("gradient-sign", factor=factor)
        return
    rows = suspect.reference.batch_rows
    if suspect.has_rates_times(factor) or suspect.follows(
        suspect.replay(REPLAYED_STEPS, factor), np.s_[1:]
    ):
        of_losses = suspect.port.losses[0] / suspect.reference.plain.losses[0]
        if rows > 1 and abs(factor / rows - 1) < SAME_FACTOR:
            yield against_reference("sum-not-mean", "in the gradient", rows)
        elif abs(of_losses - factor) < SAME_FACTOR * abs(1 - factor):
            yield against_reference("loss-scale", f"by {factor:.5g}, in the gradient too", factor)
        yield against_reference("learning-rate", f"{factor:.5g} times the rate", factor)


def _decayed(suspect: Suspect) -> Iterator[Diagnosis]:
    if not (names := suspect.wrong_from(1)):
        return
    extra = np.concatenate([np.subtract(*suspect.pair(name, 1)) for name in names])
    start = np.concatenate([suspect.start(name) for name in names])
    shrink = float(-extra @ start / (start @ start))
    fits = (suspect.fits(n, 1, suspect.pair(n, 1)[1] - shrink * suspect.start(n)) for n in names)
    # An update that points along its tensor looks like a decay when it is only scaled.
    move = np.concatenate([suspect.pair(name, 1)[1] for name in names]) - start
    is_along = abs(move @ start) > ALONG * length(move) * length(start)
    rate = suspect.reference.learning_rate
    if rate and abs(shrink) < 1 and len(start) >= LEAST_VALUES and not is_along and all(fits):
        strength = shrink / rate
        how = f"{abs(strength):.2g} {'more' if strength > 0 else 'less'} than the reference's"
        yield against_reference("decay-strength", f"{how}, on {names_of(names)}", strength)


def _stale(suspect: Suspect) -> Iterator[Diagnosis]:
    """The second step has the first gradient in it once more."""
    if not (names := suspect.wrong_from(2)):
        return
    first = {name: suspect.pair(name, 1)[1] - suspect.start(name) for name in names}
    if all(suspect.fits(name, 2, suspect.pair(name, 2)[1] + first[name]) for name in names):
        yield against_reference("stale-gradient")
        return
    # Adam's second step over its first is f(ρ), for the ratio ρ of the two gradients. Solve the
    # reference's for ρ, which has two roots, and see whether the port's is f(1 + ρ).
    a, b = (beta / (1 + beta) for beta in ADAM_BETAS)
    ratios = [np.subtract(suspect.pair(n, 2), suspect.pair(n, 1)) / first[n] for n in names]
    own, true = np.concatenate(ratios, axis=1)
    square, linear, constant = (1 - a) ** 2 - true**2 * (1 - b), a * (1 - a), a**2 - true**2 * b
    spread = np.sqrt(np.abs(linear**2 - square * constant))
    roots = (np.array([spread, -spread]) - linear) / square
    predicted = (a + (1 - a) * (1 + roots)) / np.sqrt(b + (1 - b) * (1 + roots) ** 2)
    known = np.isfinite(predicted + own).all(axis=0)
    left, explained = np.abs(predicted - own).min(axis=0)[known], np.abs(true - own)[known]
    if len(left) >= LEAST_VALUES and np.median(left) < CLEARLY_BETTER * np.median(explained):
        yield against_reference("stale-gradient")
