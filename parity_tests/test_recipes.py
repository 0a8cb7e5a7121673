"""Every combination of a recipe's parts, and seeded problems of awkward shapes."""

from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest

from lockstep import Recipe
from lockstep.cases import Case, generated, problem_of
from lockstep.checking.logistic.examination import observe
from lockstep.checking.logistic.summing_up import compare_sides


def drawn(n_rows, n_features, recipe, scale=1.0, one_class=False):
    random = np.random.default_rng([n_rows, n_features])
    features = random.normal(size=(n_rows, n_features)) * scale
    labels = np.ones(n_rows) if one_class else random.integers(2, size=n_rows)
    start = (
        random.normal(size=n_features + 1) / np.append(np.ones(n_features) * scale, 1) / n_features
    )
    return Case("drawn", problem_of(features, labels, start, recipe.dtype), recipe)


@pytest.fixture
def assert_matches(side, side_on):
    """The side passes its audit, and the end-to-end gate beside NumPy."""

    def check(case):
        reference = [] if side.name == "numpy" else [side_on("numpy", "cpu")]
        result = compare_sides([side, *reference], case)
        assert result.verdict == "match", result.message
        assert result.power_from_start < 1e-4

    return check


@pytest.mark.parametrize(
    "batches", [(None, None), (5, None), (5, 3)], ids=["full", "batches", "shuffled"]
)
@pytest.mark.parametrize("l2", [0, 0.03])
@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
@pytest.mark.parametrize("loss", ["cross-entropy", "squared"])
def test_recipe(assert_matches, dtype, mode, loss, optimizer, l2, batches):
    assert_matches(drawn(13, 3, Recipe(0.3, 4, dtype, loss, optimizer, *batches, l2, mode=mode)))


@pytest.mark.parametrize(
    ("shape", "rate", "more"),
    [
        pytest.param((1, 3), 0.5, {}, id="one-row"),
        pytest.param((20, 1), 0.5, {}, id="one-feature"),
        pytest.param((20, 3), 0.5, {"one_class": True}, id="one-class"),
        pytest.param((5, 40), 0.5, {}, id="more-features-than-rows"),
        pytest.param((30, 3), 1e-6, {"scale": np.array([1e4, 1, 1e-4])}, id="unscaled"),
        pytest.param((30, 3), 1e6, {}, id="huge-rate"),
    ],
)
def test_awkward_problem(assert_matches, dtype, mode, shape, rate, more):
    assert_matches(drawn(*shape, Recipe(rate, 10, dtype, mode=mode), **more))


@pytest.mark.parametrize(
    ("shape", "batch_size"), [((150_001, 3), None), ((30_011, 67), 25_000)], ids=str
)
def test_compiled_blocks_and_their_remainders(assert_matches, shape, batch_size):
    for shuffle_seed in None, 1:
        recipe = Recipe(0.5, 2, batch_size=batch_size, shuffle_seed=shuffle_seed, mode="compiled")
        assert_matches(Case("large", generated(*shape, "float64"), recipe))


@pytest.mark.parametrize("width", [1, 3, 6])
def test_compiled_numpy_on_many_narrow_rows(start_side, dtype, width):
    loss = "squared" if width == 3 else "cross-entropy"
    recipe = Recipe(0.5, 2, dtype, loss, mode="compiled")
    case = Case("narrow", generated(1_000_003, width, dtype), recipe)
    assert compare_sides([start_side("numpy")], case).verdict == "match"


@pytest.mark.parametrize("loss", ["cross-entropy", "squared"])
def test_compiled_numpy_on_every_rest_of_a_vector_and_of_four_rows(start_side, dtype, loss):
    for width, rows in zip(range(1, 18), cycle([1, 2, 3, 4, 255, 258, 1001])):
        case = Case(
            "rests", generated(rows, width, dtype), Recipe(0.5, 2, dtype, loss, mode="compiled")
        )
        result = compare_sides([start_side("numpy")], case)
        assert result.verdict == "match", (rows, width, str(result))


@pytest.mark.parametrize("shuffle_seed", [None, 1])
def test_compiled_numpy_keeps_its_state_from_call_to_call(start_side, dtype, shuffle_seed):
    recipe = Recipe(0.01, 400, dtype, "cross-entropy", "adam", 5, shuffle_seed, mode="compiled")
    assert compare_sides([start_side("numpy")], drawn(13, 3, recipe)).verdict == "match"


def test_compiled_numpy_gives_the_same_bits_on_any_number_of_threads(start_side, monkeypatch):
    case = Case(
        "large", generated(100_003, 20, "float32"), Recipe(0.5, 3, "float32", mode="compiled")
    )
    tables = []
    for threads in 1, 3:
        monkeypatch.setenv("NUMBA_NUM_THREADS", str(threads))
        fresh = start_side.__wrapped__("numpy")
        tables.append(observe(fresh, case).table)
    assert len(tables[0]) == 3
    assert np.array_equal(*tables)


@pytest.mark.parametrize("onednn", ["0", "1"])
def test_tensorflow_with_and_without_onednn(start_side, monkeypatch, onednn):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", onednn)
    side = replace(start_side.__wrapped__("tf"), device="cpu")
    assert (
        compare_sides([side], drawn(500, 30, Recipe(0.1, 10, "float32", optimizer="adam"))).verdict
        == "match"
    )
