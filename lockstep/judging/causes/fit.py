"""Fitting the one number that a form of a mistake leaves open."""

import math
from collections.abc import Callable

import numpy as np

from lockstep.judging.bounded import Bounded
from lockstep.judging.causes.cause import Form
from lockstep.judging.replay import shares
from lockstep_spec import Array

SECANT_STEPS = 12
DIGITS = (1, 2, 3, 4, 6, 9, 12)


def fit(form: Form, actual: Array, expect: Callable[[float], Bounded]) -> float | None:
    """A value at which the replay passes the audit, in as few digits as will do."""

    def passes(expected: Bounded) -> bool:
        return bool(shares(actual, expected).max() <= 1)

    def residuals(expected: Bounded) -> Array:
        return np.nan_to_num((actual - expected.value) / budget, posinf=0, neginf=0).ravel()

    tried = []
    for guess in form.guesses:
        tried.append((guess, expected := expect(guess)))
        if passes(expected):
            return guess

    with np.errstate(all="ignore"):
        budget = np.max([expected.error for _, expected in tried], axis=0)
        value, expected = min(tried, key=lambda pair: np.abs(residuals(pair[1])).sum())
        # Least squares by the secant method. A constant such as an epsilon is sought by its log.
        inward, outward = (math.log, np.exp) if form.constant else (float, float)
        last, last_residuals = inward(value), residuals(expected)
        at = last + (0.1 if form.constant else 0.1 * abs(value) or 1e-5)
        for step in range(SECANT_STEPS):
            value = float(outward(at))
            if not form.span[0] <= abs(value) < form.span[1]:
                return None
            if passes(expected := expect(value)):
                short = (float(f"{value:.{digits}g}") for digits in DIGITS)
                return next((v for v in short if passes(expect(v))), value)
            now = residuals(expected)
            if step > 1 and not now @ now < 0.8 * (last_residuals @ last_residuals):
                return None  # it has settled, and still fails
            change = now - last_residuals
            last, at = at, at - (at - last) * (change @ now) / (change @ change)
            last_residuals = now
    return None
