"""The harness can fail, and does not fail what is right."""

from dataclasses import replace
from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import impl_numpy
import lockstep
from benchmarks import scoreboard, spellings
from lockstep import Problem, Recipe
from lockstep.cases import Case, example, generated
from lockstep.checking.logistic.drift import end_to_end
from lockstep.results import Divergence


def tampered(change, at):
    """The reference, with one step changed."""

    def train(problem, recipe):
        for step, (loss, values) in enumerate(impl_numpy.train(problem, recipe), start=1):
            yield change(loss, values) if step == at else (loss, values)

    return train


@pytest.mark.parametrize(
    ("port", "step", "quantity"),
    [
        pytest.param(tampered(lambda loss, v: (np.nan, v), 7), 7, "loss", id="nan-loss"),
        pytest.param(
            tampered(lambda loss, v: (loss, v | {"bias": np.inf}), 3), 3, "bias", id="inf"
        ),
        pytest.param(tampered(lambda loss, v: (loss + 1e-11, v), 12), 12, "loss", id="tiny-loss"),
        pytest.param(
            tampered(lambda loss, v: (loss, v | {"weights": v["weights"] + [0, 1e-11]}), 20),
            20,
            "weights",
            id="tiny-last-step",
        ),
        pytest.param(
            tampered(lambda loss, v: (loss, v | {"weights": np.zeros(3)}), 2),
            2,
            "weights",
            id="shape",
        ),
        pytest.param(tampered(lambda loss, v: ([loss] * 2, v), 1), 1, "loss", id="loss-shape"),
        pytest.param(
            tampered(lambda loss, v: (loss, {"weights": v["weights"]}), 1), 1, "bias", id="name"
        ),
        pytest.param(lambda *job: islice(impl_numpy.train(*job), 19), 20, "loss", id="short"),
        pytest.param(lambda *job: iter(()), 1, "loss", id="empty"),
        pytest.param(
            lambda p, r: impl_numpy.train(p, replace(r, epochs=10**9)), 21, "loss", id="endless"
        ),
    ],
)
def test_first_wrong_step_is_found_and_no_cause_is_guessed(judged, port, step, quantity):
    outcome, diagnoses = judged(port, [example(Recipe())])
    assert (outcome.verdict, outcome.first_divergence) == ("mismatch", Divergence(step, quantity))
    assert (outcome.agree_through_step, diagnoses) == (step - 1, [])


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_rate_off_by_a_hundredth_of_a_percent_shows_despite_long_sums(judged, dtype, optimizer):
    case = Case("data", generated(100_000, 4, dtype), Recipe(0.1, 5, dtype, optimizer=optimizer))
    outcome, diagnoses = judged(lambda *job: spellings.rate_off(*job, 1e-4), [case])
    assert (outcome.verdict, outcome.first_divergence.step) == ("mismatch", 1)
    assert all(cause.id == "learning-rate" for cause in diagnoses)


@pytest.mark.parametrize("spelling", spellings.PORTS)
def test_long_sums_whose_roundings_fall_one_way_raise_no_alarm(judged, spelling):
    outcome, _ = judged(spellings.PORTS[spelling], [scoreboard.long_sum(np.random.default_rng(3))])
    assert outcome.verdict == "match"
    assert outcome.power < 1e-4


@given(seed=st.integers(0, 10**6), sign=st.sampled_from([-1, 1]))
def test_an_error_of_the_stated_power_is_caught(judged, seed, sign):
    case = replace(scoreboard.draw(np.random.default_rng(seed), 200), name="alone")
    outcome, _ = judged(impl_numpy.train, [case], case.recipe.dtype)
    assert outcome.verdict != "mismatch"
    if outcome.verdict == "match" and outcome.power < 1e-3:
        off = sign * 1.5 * outcome.power  # the faulty run rounds in its own way
        faulty, _ = judged(lambda *job: spellings.rate_off(*job, off), [case], case.recipe.dtype)
        assert faulty.verdict == "mismatch"


def test_mismatch_gives_both_values_and_the_budget():
    value = lockstep.check(
        tampered(lambda loss, v: (loss + 1e-9, v), 1), case="example"
    ).wrong_value
    assert value.expected == pytest.approx(19.479385932132785, rel=1e-15)
    assert value.actual - value.expected == pytest.approx(1e-9, rel=1e-4)
    assert 0 < value.budget < 1e-12


@pytest.mark.parametrize(
    "options",
    [{"lr": 1e-20}, {"lr": 1e4, "l2": 1, "dtype": "float32"}],
    ids=["no-power", "overflow"],
)
def test_nothing_shown_is_inconclusive(options):
    assert lockstep.compare(backends="numpy", **options).verdict == "inconclusive"


def test_amplified_rounding_is_still_a_match():
    result = lockstep.check(
        spellings.PORTS["left-to-right"], generated(50, 3, "float64"), lr=100, epochs=300
    )
    assert result.verdict == "match"
    assert 1 < result.agree_through_step < 300


def test_end_to_end_gate_fails_on_its_own():
    run, case = lockstep.compare(backends="numpy").runs["numpy"], example(Recipe())
    moved = replace(
        run, name="moved", parameters=run.parameters + 1e-9 * (np.arange(20) == 2)[:, None]
    )
    assert end_to_end(case, run, run, 2 * run.budgets).first_divergence is None
    assert end_to_end(case, run, moved, 2 * run.budgets).first_divergence == Divergence(
        3, "weights"
    )


def test_dtype_is_read_from_the_values():
    def single(problem, recipe):
        for loss, values in impl_numpy.train(problem, replace(recipe, dtype="float32")):
            yield float(loss), {name: value.tolist() for name, value in values.items()}

    result = lockstep.check(single)
    assert (result.verdict, result.judged_as) == ("match", "float32")
    assert lockstep.check(single, dtype="float64").causes == ["lower-precision"]


def test_a_port_may_write_to_its_problem_and_reuse_its_arrays():
    def train(problem, recipe):
        features, held = problem.features.copy(), np.empty((1, problem.features.shape[1]))
        problem.features[:] = 0
        for loss, values in impl_numpy.train(
            Problem(features, problem.labels, problem.start), recipe
        ):
            held[:] = values["weights"]
            yield loss, {"weights": held, "bias": values["bias"][None]}

    problem = generated(50_000, 4, "float64")  # large enough to be mapped, not sent
    assert lockstep.check(train, problem).verdict == "match"
    assert problem.features.all()


def test_a_wrong_step_outranks_a_later_error():
    def train(problem, recipe):
        return chain(
            islice(spellings.rate_off(problem, recipe, 0.1), 3), (1 / zero for zero in [0])
        )

    assert lockstep.check(train).verdict == "mismatch"


def test_scoreboard_slice():
    score = scoreboard.run(seed=1, n_correct=50, n_faulty=70, most_rows=3000, frameworks=False)
    assert score.rejected["correct"]["Lockstep"] == score.rejected["long sum"]["Lockstep"] == 0
    assert score.rejected["faulty"]["Lockstep"] == score.runs["faulty"] > 40
    assert score.runs["misnamed"] == 0
