"""Fitting the one number that a form of a mistake leaves open."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from lockstep.checking.logistic.bounded import Bounded
from lockstep.checking.logistic.mistakes.forms import Form
from lockstep.checking.logistic.replay import shares
from lockstep_spec import Array

SECANT_STEPS = 12  # a true fit converges in about five
DIGITS = (1, 2, 3, 4, 6, 9, 12, 17)  # ports hold round numbers, so the shortest are tried first
ROUND_DIGITS = DIGITS[:3]
FIRST_STRIDE = 0.1  # of the guess: the secant method needs a second point nearby
FIRST_STRIDE_FROM_ZERO = 1e-5  # a small penalty's strength
PROGRESS = 0.8  # a step that leaves more than this of the squared error has settled
CLOSE = 0.01  # of the first error, where only rounding may be keeping the fit from passing


def fit(form: Form, actual: Array, expect: Callable[[float], Bounded]) -> float | None:
    """A value at which the replay passes the audit, in as few digits as will do."""

    def passes(expected: Bounded) -> bool:
        return bool(shares(actual, expected).max() <= 1)

    def residuals(expected: Bounded) -> Array:
        return np.nan_to_num((actual - expected.value) / budget, posinf=0, neginf=0).ravel()

    def shortest(value: float, digits: Iterable[int]) -> float | None:
        short = dict.fromkeys(float(f"{value:.{kept}g}") for kept in digits)
        return next((own for own in short if passes(expect(own))), None)

    tried = []
    for guess in form.guesses:
        tried.append((guess, expected := expect(guess)))
        if passes(expected):
            return guess

    with np.errstate(all="ignore"):
        # A constant such as an epsilon changes the budgets themselves, so each column gets one
        # weight. It is sought by its logarithm.
        budget = tried[0][1].error.mean(axis=0) if form.constant else tried[0][1].error
        inward, outward = (math.log, np.exp) if form.constant else (float, float)
        value, expected = min(tried, key=lambda pair: np.abs(residuals(pair[1])).sum())
        last, last_residuals = inward(value), residuals(expected)
        at, first_size = (
            last + (FIRST_STRIDE * (1 if form.constant else abs(value)) or FIRST_STRIDE_FROM_ZERO),
            np.abs(last_residuals).sum(),
        )
        for step in range(SECANT_STEPS):  # least squares, by the secant method
            value = float(outward(at))
            if not form.span[0] <= abs(value) < form.span[1]:
                return None
            if passes(expected := expect(value)):
                return shortest(value, DIGITS)
            now = residuals(expected)
            if step > 1 and not now @ now < PROGRESS * (last_residuals @ last_residuals):
                # It has settled and still fails. If it came close, a round number may be the one.
                came_close = np.abs(now).sum() < CLOSE * first_size
                return shortest(value, ROUND_DIGITS) if came_close else None
            change = now - last_residuals
            last, at = at, at - (at - last) * (change @ now) / (change @ change)
            last_residuals = now
    return None
