"""Causes are confirmed, never guessed. Most of these ports were written blind."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import impl_numpy
from benchmarks import spellings
from benchmarks.blind import correct, faulty
from impl_numpy.optimizer import OPTIMIZERS
from lockstep import Recipe
from lockstep.cases import Case, generated, suite
from lockstep.checking.causes import CAUSES, manual
from tests.test_fixes import CASES as IN_ANY_LOOP

RECIPES = [
    Recipe(),
    Recipe(loss="squared"),
    Recipe(epochs=4, optimizer="momentum", batch_size=5, shuffle_seed=2, l2=0.05),
    Recipe(epochs=4, optimizer="adam", batch_size=5, shuffle_seed=2, l2=0.05),
    Recipe(epochs=8, optimizer="adam"),
]


def equal_arithmetic(cause, recipe):
    """The ids that describe the very same updates under this recipe."""
    if cause == "sum-not-mean" and not (recipe.l2 or recipe.batch_size):
        return {"adam-epsilon" if recipe.optimizer == "adam" else "learning-rate"}
    if cause in ("momentum-average", "gradient-sign"):  # a tenth of the rate, or its negative
        return {"learning-rate"}
    return set()


@pytest.mark.parametrize("fault", faulty.FAULTS, ids=lambda fault: fault.name)
def test_suite_names_the_cause_and_the_port_matches_without_it(judged, fault):
    recipes = list(filter(fault.applies, RECIPES))
    for recipe in {recipes[0], recipes[-1]}:
        outcome, diagnoses = judged(fault.train, suite(recipe), "float64")
        named = {diagnosis.id for diagnosis in diagnoses}
        assert outcome.verdict == "mismatch"
        assert named - equal_arithmetic(fault.cause, recipe) == {fault.cause} - {None}, recipe
        assert judged(fault.base, suite(recipe), "float64")[0].verdict == "match", recipe


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "name", [name for name in correct.PORTS | spellings.PORTS if "jax" not in name]
)
def test_suite_passes_correct_ports(judged, name, dtype):
    for recipe in RECIPES:
        outcome, _ = judged(
            (correct.PORTS | spellings.PORTS)[name], suite(replace(recipe, dtype=dtype))
        )
        assert (outcome.verdict, outcome.judged_as) == ("match", dtype), recipe


def test_fitted_values_are_reported(judged):
    _, (rate,) = judged(partial(spellings.rate_off, by=0.25), suite(Recipe()))
    _, (penalty,) = judged(lambda p, r: impl_numpy.train(p, replace(r, l2=0.037)), suite(Recipe()))
    assert (rate.id, rate.factor, penalty.id, penalty.factor) == (
        "learning-rate",
        1.25,
        "l2-strength",
        0.037,
    )


def test_a_factor_that_varies_is_that_of_the_first_case(judged):
    def hard_coded(problem, recipe):
        return impl_numpy.train(problem, replace(recipe, learning_rate=0.1))

    assert judged(hard_coded, suite(Recipe()))[1][0].factor == 0.1 / 8


@pytest.mark.parametrize("epsilon", [1e-2, 1e-4, 3e-9, 1e-13])
def test_any_clipping_epsilon_is_fitted(judged, epsilon):
    def train(problem, recipe):
        before, y = problem.start, problem.labels
        for _, after in impl_numpy.train(problem, recipe):
            p = impl_numpy.probabilities(problem.features, **before).clip(epsilon, 1 - epsilon)
            yield -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)), (before := after)

    (found,) = judged(train, suite(Recipe()))[1]
    assert (found.id, found.factor) == ("clipped-probability", epsilon)


def test_equal_arithmetic_is_listed_most_specific_first(judged):
    def summed(problem, recipe):
        return spellings.rate_off(problem, recipe, len(problem.labels) - 1)

    assert [d.id for d in judged(summed, suite(Recipe()))[1]] == ["sum-not-mean", "learning-rate"]


def test_adam_counting_epochs_on_a_users_data(judged):
    def train(problem, recipe):
        theta, n_rows = np.append(*problem.start.values()), len(problem.labels)
        update, sum_rows = (
            OPTIMIZERS["adam"](theta, recipe.learning_rate),
            impl_numpy.bind(problem, recipe),
        )
        for step, rows in enumerate(recipe.batches(n_rows)):
            means = np.hstack(sum_rows(rows, theta[:-1], theta[-1])) / len(rows)
            update(means[1:], 1 + step * recipe.epochs // recipe.steps(n_rows))
            yield means[0], {"weights": theta[:-1], "bias": theta[-1]}

    case = Case(
        "data", generated(2000, 5, "float64"), Recipe(0.1, optimizer="adam", batch_size=300)
    )
    assert [d.id for d in judged(train, [case])[1]] == ["adam-bias-correction"]


def test_a_port_with_its_rate_and_start_written_in_still_gets_its_cause(judged):
    def train(problem, recipe):
        x, y = problem.features, problem.labels
        w, b = np.zeros_like(x[0]), x.dtype.type(0)
        for _ in range(20):
            loss, gradient, _ = impl_numpy.model.sums(x, y, w, b, "cross-entropy")
            w = w - 0.1 * gradient / len(y)
            yield loss / len(y), {"weights": w, "bias": b}

    case = Case("data", generated(500, 5, "float32"), Recipe(0.1, dtype="float32"))
    assert [d.id for d in judged(train, [case])[1]] == ["frozen-bias"]


def test_two_mistakes_at_once(judged):
    def first_attempt(problem, recipe):
        x, y, (w, b) = problem.features, problem.labels, problem.start.values()
        for _ in range(recipe.epochs):
            p = 1 / (1 + np.exp(-(x @ w + b)))
            w = w - recipe.learning_rate * x.T @ (p - y) / len(y)
            yield -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)), {"weights": w, "bias": b}

    assert [d.id for d in judged(first_attempt, suite(Recipe()))[1]] == [
        "frozen-bias",
        "saturated-sigmoid",
    ]


@pytest.mark.parametrize("workers", [2, 4])
@pytest.mark.parametrize("fault", spellings.WORKER_FAULTS, ids=lambda fault: fault.name)
def test_data_parallel_causes(judged, fault, workers):
    assert judged(fault.train, suite(Recipe(workers=workers)))[1][0].id == fault.cause
    assert judged(fault.base, suite(Recipe(workers=workers)))[0].verdict == "match"


def test_every_cause_has_a_port_that_shows_it():
    shown = {fault.cause for fault in faulty.FAULTS + spellings.WORKER_FAULTS}
    shown |= {case.cause for case in IN_ANY_LOOP}
    assert CAUSES.keys() - shown == {"transposed-parameter"}  # see test_any_model_causes


def test_manual_is_current(root):
    assert (root / "docs/causes.md").read_text(encoding="utf-8") == manual(), "run `make docs`"
