"""Loss and gradient against mpmath and finite differences, which share no code with any backend."""

import mpmath
import numpy as np
import pytest

from lockstep import Recipe
from lockstep.cases import problem_of
from lockstep.running.requests import Bind, Sum

LOGITS = [0, 1e-9, 0.3, 5, 17, 20.5, 37, 89, 104, 710, 746, 1e4]
ROW_LOSS = {
    "cross-entropy": lambda z, y: mpmath.log1p(mpmath.exp(z)) - y * z,
    "squared": lambda z, y: (1 / (1 + mpmath.exp(-z)) - y) ** 2,
}


@pytest.fixture(params=ROW_LOSS)
def loss(request):
    return request.param


def bound(side, features, labels, recipe):
    """The function from parameters to a backend's summed loss and gradient."""
    problem = problem_of(features, labels, np.zeros(features.shape[1] + 1), recipe.dtype)
    side.work(Bind, problem, recipe)
    return lambda at: side.ask(Sum(len(labels), np.array(at, float))).values


@pytest.mark.parametrize("label", [0, 1])
def test_one_row_at_extreme_logits(side, dtype, mode, loss, label):
    sums = bound(
        side, np.ones((1, 1)), np.array([label]), Recipe(dtype=dtype, loss=loss, mode=mode)
    )
    few_units = 2 * np.finfo(dtype).eps
    with mpmath.workdps(60):
        for logit in np.array([LOGITS, np.negative(LOGITS)], dtype).ravel().tolist():
            value, *slopes = sums([logit, 0]).tolist()
            slope = mpmath.diff(lambda z: ROW_LOSS[loss](z, label), logit)
            assert abs(value - ROW_LOSS[loss](mpmath.mpf(logit), label)) <= few_units * (
                1 + abs(logit)
            )
            assert [abs(own - slope) <= few_units for own in slopes] == [True, True], logit


def test_gradient_is_the_slope_of_the_loss(side, mode, loss):
    random = np.random.default_rng(0)
    features, labels, at = (
        random.normal(size=(37, 5)),
        random.integers(2, size=37),
        random.normal(size=6),
    )
    sums = bound(side, features, labels, Recipe(loss=loss, mode=mode))
    h = 1e-5  # a central difference then errs by about h² + 1e-16 / h, times the loss
    differences = [
        (sums(at + h * axis)[0] - sums(at - h * axis)[0]) / (2 * h) for axis in np.eye(6)
    ]
    assert sums(at)[1:] == pytest.approx(differences, abs=1e-8)
