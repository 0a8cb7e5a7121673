"""What a mismatch against the user's own reference says of its fault."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from lockstep import Problem, Recipe
from tests.numpy_network import check, network, own_start, setup


@pytest.mark.parametrize(
    ("fault", "options", "step", "causes"),
    [
        ("rate", {}, 1, ["learning-rate"]),
        ("rate", {"optimizer": "adam"}, 1, ["learning-rate"]),
        ("sign", {}, 1, ["gradient-sign"]),
        ("sum", {"lr": 0.001}, 1, ["sum-not-mean", "learning-rate"]),
        ("frozen", {}, 1, ["frozen-parameter"]),
        ("decay", {}, 1, ["decay-strength"]),
        ("decay", {"optimizer": "adam"}, 1, ["decay-strength"]),
        ("stale", {"optimizer": "momentum"}, 2, ["stale-gradient"]),
        ("stale", {"optimizer": "adam"}, 2, ["stale-gradient"]),
        ("late", {}, 1, ["loss-after-update"]),
        ("half", {}, 1, ["loss-scale"]),
        ("halved", {}, 1, ["loss-scale", "learning-rate"]),
        ("start", {}, 1, ["initial-values"]),
        ("used-transposed", {}, 1, ["transposed-parameter"]),
        ("single", {"dtype": "float64"}, 1, ["lower-precision"]),
        ("logged", {}, 1, ["loss-logging"]),
        ("forward", {}, 1, []),
        ("late-fault", {}, 6, []),
    ],
    ids=str,
)
def test_fault(fault, options, step, causes):
    result = check(fault, **options)
    assert (result.verdict, result.first_divergence.step, result.causes) == (
        "mismatch",
        step,
        causes,
    )
    if causes:  # each cause's fix is to leave its fault out
        assert check("spelling", **options).verdict == "match"


def test_a_mismatch_says_where_the_fault_is():
    assert check("forward").fault_in == "forward pass"
    assert check("logged").fault_in == check("half").fault_in == "logging"
    result = check("late-fault")
    assert (result.fault_in, [(t.name, t.wrong) for t in result.tensors]) == (
        "update",
        [("out", True), ("hidden", False)],
    )


def test_no_fix_turns_a_decoupled_decay_into_a_penalty():
    (missing,) = check(None, reference="decay", optimizer="adam").diagnoses
    assert (missing.id, missing.factor) == ("decay-strength", pytest.approx(-0.01))
    assert "reference's weight decay" in missing.fix


def test_an_unexplained_mismatch_rules_no_cause_out():
    assert "any may still be at work" in str(check("late-fault"))


def test_a_mismatch_on_a_hundred_tensors_fits_on_a_screen_with_the_ports_warnings(checked):
    def many(problem, recipe, rate=0.1, rename=""):
        if rate != 0.1:
            warnings.warn("Using a target size that is different", stacklevel=1)
        warnings.warn("Both sides say this", stacklevel=1)
        for step in range(1, 51):
            yield 1.0, {rename + name: v * (1 - rate) ** step for name, v in problem.start.items()}

    start = {f"encoder.layers.{i}.attention.weight": np.full(4, 1.0 + i) for i in range(100)}
    job = Problem(np.zeros((1, 1)), np.zeros(1), start), Recipe()
    result = checked(partial(many, rate=0.2), many, *job)
    assert sum(tensor.wrong for tensor in result.tensors) == 100
    assert [warning.partition(": ")[2] for warning in result.warnings] == [
        "Using a target size that is different"
    ]
    assert "the port warned: " in str(result)
    for shown in result, checked(partial(many, rename="model."), many, *job):
        assert sum(len(line) // 100 + 1 for line in str(shown).splitlines()) <= 24


def test_a_scaled_update_along_its_tensor_is_not_called_a_decay(checked):
    def growing(problem, recipe, by):
        yield 1.0, {"scale": problem.start["scale"] + by}

    problem = Problem(np.zeros((1, 1)), np.zeros(1), {"scale": np.ones(8)})
    result = checked(partial(growing, by=0.011), partial(growing, by=0.01), problem, Recipe())
    assert (result.verdict, result.causes) == ("mismatch", [])


def test_the_forward_pass_is_blamed_only_at_parameters_known_to_be_equal(checked):
    def without_out(problem, recipe, fault=None):
        return ((loss, {"hidden": p["hidden"]}) for loss, p in network(problem, recipe, fault))

    problem, recipe = setup()
    unseen = checked(partial(without_out, fault="late-fault"), without_out, problem, recipe)
    assert (unseen.fault_in, "never yield out" in unseen.message) == (None, True)
    apart = checked(partial(own_start, scale=0.9), own_start, replace(problem, start={}), recipe)
    assert (apart.fault_in, "may have begun apart" in apart.message) == (None, True)


def test_a_wrong_update_comes_with_its_size(checked):
    result = checked(partial(network, fault="rate"), network, *setup())
    assert [tensor.update_gap for tensor in result.tensors] == pytest.approx([0.01, 0.01])
    assert "update gap" in str(result)
