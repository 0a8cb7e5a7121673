"""The verdicts on ports of other models, against the user's own reference."""

from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pytest

import lockstep
from impl_numpy.optimizer import OPTIMIZERS
from lockstep import InputError, Problem, Recipe
from lockstep.recording.sketch import sketch
from tests.numpy_network import check, network, own_start, setup


@pytest.mark.parametrize(
    ("fault", "dtype"),
    [
        *((own, "float64") for own in ("spelling", "name", "turn", "turn-square")),
        ("single", "float32"),
    ],
)
def test_correct_port(fault, dtype):
    result = check(fault)
    assert (result.verdict, result.judged_as, result.power_through_step) == ("match", dtype, 12)
    assert result.power < 1e-3


def test_a_random_reference_is_inconclusive():
    result = check(None, reference="dropout")
    assert (result.verdict, "differs from itself" in result.message) == ("inconclusive", True)


def test_a_chaotic_run_is_judged_to_its_end_and_one_that_stays_put_shows_nothing():
    chaotic = check("spelling", lr=20, epochs=400)
    assert (chaotic.verdict, chaotic.method, chaotic.power_through_step) == ("match", "pinned", 400)
    assert check("rate", lr=1e-18).verdict == "inconclusive"


def test_a_reference_that_ignores_its_start_is_recognised(checked):
    problem, recipe = setup()
    blamed = checked(network, partial(own_start, scale=0.9), problem, recipe)
    assert blamed.verdict == "inconclusive"
    assert "ignores problem.start for hidden, out" in blamed.message
    # With the same values of its own, its data still gives a tolerance. Whole numbers give none.
    assert (
        checked(partial(network, fault="spelling"), own_start, problem, recipe).verdict == "match"
    )
    tokens = replace(problem, features=problem.features.round())
    deaf = checked(partial(network, fault="spelling"), own_start, tokens, recipe)
    assert (deaf.verdict, deaf.power_through_step) == ("inconclusive", 0)
    assert "ignores problem.start" in deaf.message
    assert checked(partial(network, fault="rate"), own_start, tokens, recipe).verdict == "mismatch"


@pytest.mark.parametrize(
    "option", [{"case": "example"}, {"categorical": "a"}, {"init_seed": 1}, {"sheet": "a"}], ids=str
)
def test_an_option_that_does_not_apply_is_an_error(option):
    with pytest.raises(InputError, match="does not apply with --reference"):
        check(None, **option)


@pytest.mark.parametrize(
    ("steps", "verdict"), [(0, "mismatch"), (11, "mismatch"), (13, "mismatch"), (12, "match")]
)
def test_a_port_must_end_where_the_reference_does(checked, steps, verdict):
    def port(problem, recipe):
        return islice(network(problem, replace(recipe, epochs=20)), steps)

    assert checked(port, network, *setup()).verdict == verdict


def test_a_wrong_step_outranks_a_later_error_and_agreement_does_not(checked):
    def failing(problem, recipe, fault):
        yield from islice(network(problem, recipe, fault), 8)
        raise KeyError("oops")

    assert (
        checked(partial(failing, fault="late-fault"), network, *setup()).first_divergence.step == 6
    )
    assert checked(partial(failing, fault=None), network, *setup()).verdict == "error"


def test_last_bit_randomness_joins_the_spread():
    def atomic(problem, recipe):
        order = np.random.default_rng().permutation(len(problem.labels))
        return network(
            replace(problem, features=problem.features[order], labels=problem.labels[order]), recipe
        )

    assert lockstep.check(network, setup()[0], reference=atomic, lr=0.1).verdict == "match"


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("idle_steps", [0, 1], ids=["at-once", "warm-up"])
def test_a_gradient_that_cancels_from_a_zero_start_raises_no_alarm(optimizer, idle_steps):
    def softmax(problem, recipe, total):
        p = {name: value.copy() for name, value in problem.start.items()}
        updates = {k: OPTIMIZERS[recipe.optimizer](v, recipe.learning_rate) for k, v in p.items()}
        x, chosen = problem.features, np.eye(3, dtype="float32")[problem.labels]
        yield from [(1.0, p)] * idle_steps
        for step in range(1, 11):
            z = x @ p["weights"] + p["bias"]
            log_p = z - np.logaddexp.reduce(z, axis=1, keepdims=True)
            dz = (np.exp(log_p) - chosen) / len(x)
            updates["weights"](x.T @ dz, step)
            updates["bias"](total(dz), step)
            yield -total((log_p * chosen).sum(axis=1)) / len(x), p

    features = np.random.default_rng(0).normal(size=(3000, 4)).astype("float32")
    start = {"weights": np.zeros((4, 3), "float32"), "bias": np.zeros(3, "float32")}
    problem = Problem(features, np.arange(3000) // 1000, start)  # balanced, and sorted
    pairwise = partial(softmax, total=lambda terms: np.ascontiguousarray(terms.T).sum(axis=-1))
    in_order = partial(softmax, total=lambda terms: terms.cumsum(axis=0)[-1])
    result = lockstep.check(in_order, problem, reference=pairwise, lr=0.1, optimizer=optimizer)
    assert result.verdict == "match", result


def test_rounding_that_falls_one_way_is_no_gradient(checked):
    """As that of a bias before a batch norm, on images with flat patches."""

    def train(problem, recipe, rounding):
        p = {name: value.copy() for name, value in problem.start.items()}
        for _ in range(6):
            residuals = problem.features @ p["weights"] - problem.labels
            p["weights"] -= 0.1 * problem.features.T @ residuals / len(residuals)
            redrawn = np.random.default_rng(residuals.view("uint64")).choice([-1, 1], 4)
            p["bias"] -= rounding * (1 + redrawn / 6)
            yield (residuals**2).mean(), p

    features = np.random.default_rng(0).normal(size=(8, 3))
    start = {"weights": np.zeros(3), "bias": np.array([1.0, -1, 1, -1])}
    problem = Problem(features, features.sum(axis=1), start)
    reference, recipe = partial(train, rounding=5e-14), Recipe(0.1)
    assert checked(partial(train, rounding=0), reference, problem, recipe).verdict == "match"
    assert checked(partial(train, rounding=1e-10), reference, problem, recipe).verdict == "mismatch"


def test_a_sketch_keeps_lengths_and_misses_no_element():
    noise = np.random.default_rng(0).normal(size=10_007)
    assert np.linalg.norm(sketch(noise)) == pytest.approx(np.linalg.norm(noise), rel=0.3)
    assert all(np.linalg.norm(sketch(one)) == 1 for one in np.eye(200))


def test_a_float32_start_is_nudged_for_a_float64_model(checked):
    """Half of the tensor has no gradient but rounding, as a fused attention bias has."""

    def fused(problem, recipe, order):
        bias = problem.start["bias"].astype(float)
        update = OPTIMIZERS["adam"](bias, 1e-3)
        for step in range(1, 4):
            h = np.sin(problem.features[::order] + bias)
            update(np.append(h.mean(axis=0)[:8], (h - h.mean(axis=0)).sum(axis=0)[8:]), step)
            yield (h**2).mean(), {"bias": bias}

    tokens = np.random.default_rng(0).integers(99, size=(32, 16))
    problem = Problem(tokens, tokens[:, 0], {"bias": np.linspace(1, 2, 16, dtype="float32")})
    result = checked(partial(fused, order=-1), partial(fused, order=1), problem, Recipe())
    assert (result.verdict, result.judged_as) == ("match", "float64")


def test_a_tensor_that_is_yielded_as_a_copy_is_not_taken_for_pinned(checked):
    def partly(problem, recipe, fault=None):
        steps = network(problem, recipe, fault)
        return ((loss, p | {"hidden": p["hidden"].copy()}) for loss, p in steps)

    result = checked(partial(partly, fault="spelling"), partly, *setup())
    assert (result.verdict, result.method) == ("match", "pinned")
    assert "yields copies of hidden, which" in result.message
