"""The 17-point example, against exact arithmetic and pair by pair."""

from dataclasses import replace

import numpy as np
import pytest

from lockstep import Problem, Recipe
from lockstep.cases import EXAMPLE_FEATURES, example
from lockstep.checking.logistic.examination import observe
from lockstep.checking.logistic.summing_up import compare_sides
from lockstep.recording.plan import Plan
from lockstep.running.requests import Predict
from lockstep.running.targets import describe

DISTANCE_FROM_EXACT = {"float64": 1e-12, "float32": 1e-5}


def test_follows_the_exact_trajectory(side, dtype, mode, exact):
    run = observe(side, example(Recipe(dtype=dtype, mode=mode)))
    assert (run.error, run.dtype) == (None, dtype), run.error
    assert np.abs(run.table - exact).max() < DISTANCE_FROM_EXACT[dtype]


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize(
    "pair", [("numpy", "tf"), ("numpy", "torch"), ("tf", "torch")], ids="-".join
)
def test_pair_agrees_at_every_step(side_on, pair, device, dtype):
    sides = [side_on(name, "cpu" if name == "numpy" else device) for name in pair]
    result = compare_sides(sides, example(Recipe(dtype=dtype)))
    assert (result.verdict, result.pairs[0].agree_through_step) == ("match", 20), result.message
    assert [run.accuracy for run in result.runs.values()] == [1, 1]


def test_squared_loss_stays_on_its_plateau(side):
    run = compare_sides([side], example(Recipe(loss="squared"))).runs[side.name]
    assert run.verdict == "match", run.message
    assert [round(run.losses[step], 8) for step in (0, -1)] == [0.71079617, 0.70731657]
    assert run.accuracy == 5 / 17


def test_probabilities(side):
    start = {"weights": np.array([6.33, -4.22]), "bias": np.array(1.99)}
    problem = Problem(np.array([[1.1, -0.6], [-1.2, 1.0]]), np.zeros(2), start)
    found = side.work(Predict, problem, Recipe())
    assert found == pytest.approx([0.9999897169153853, 5.402552018717133e-05], rel=1e-13)


def classes_of(backend):
    def train(problem, recipe):
        module = __import__(f"impl_{backend}")
        arguments = problem.features, problem.start["weights"], problem.start["bias"]
        yield 0, {"classes": module.classes(*(module.place(a, recipe) for a in arguments))}

    return train


def test_a_probability_of_one_half_is_class_one(side):
    problem = Problem(
        EXAMPLE_FEATURES[:3], np.zeros(3), {"weights": np.array([1.0, 0]), "bias": np.array(0.1)}
    )
    port = replace(side, target=describe(classes_of(side.name)))
    found = port.record(problem, Recipe(), Plan(1, {"classes": [3]}))
    assert found.error is None, found.error
    assert found.parameters[0].tolist() == [1, 0, 1]  # the logits are 0, −0.4 and 1.4
