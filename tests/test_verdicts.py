"""The harness can fail, and does not fail what is right."""

from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import impl_numpy
import lockstep
from benchmarks import scoreboard, spellings
from benchmarks.blind import faulty
from impl_numpy.optimizer import OPTIMIZERS
from lockstep import Problem, Recipe
from lockstep.cases import Case, example, generated, problem_of
from lockstep.checking.logistic.audit import audit
from lockstep.checking.logistic.drift import end_to_end
from lockstep.checking.logistic.replay import Trial
from lockstep.findings import Divergence
from lockstep.recording.formats import FLOAT64
from lockstep.recording.values import Recording, tensors_of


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
    assert [(cause.id, cause.factor) for cause in diagnoses] == [("learning-rate", 1.0001)]


@pytest.mark.parametrize("spelling", spellings.PORTS)
def test_long_sums_whose_roundings_fall_one_way_raise_no_alarm(judged, spelling):
    outcome, _ = judged(spellings.PORTS[spelling], [scoreboard.long_sum(np.random.default_rng(3))])
    assert outcome.verdict == "match"
    assert outcome.power_from_start < 1e-4


def slipping(problem, recipe, name, first, share):
    """The reference, whose updates of one tensor are wrong by a share from a step on."""
    parameters = {key: values.copy() for key, values in problem.start.items()}
    sum_rows = impl_numpy.bind(problem, recipe)
    updates = {
        k: OPTIMIZERS[recipe.optimizer](v, recipe.learning_rate) for k, v in parameters.items()
    }
    for step, rows in enumerate(recipe.batches(len(problem.labels)), start=1):
        sums = sum_rows(rows, *parameters.values())
        loss, *gradients = impl_numpy.model.objective(
            sums, len(rows), parameters["weights"], recipe.l2
        )
        before = parameters[name].copy()
        for update, gradient in zip(updates.values(), gradients, strict=True):
            update(gradient, step)
        parameters[name] += (step >= first) * share * (parameters[name] - before)
        yield loss, parameters


@pytest.mark.slow
@given(seed=st.integers(0, 10**6), sign=st.sampled_from([-1, 1]), late=st.booleans())
def test_an_error_of_twice_a_tensors_power_is_caught_from_any_step(judged, seed, sign, late):
    random = np.random.default_rng(seed)
    case = replace(scoreboard.draw(random, 200), name="alone")
    outcome, _ = judged(impl_numpy.train, [case], case.recipe.dtype)
    if outcome.verdict == "inconclusive":  # then it is right that a gross error passes
        gross = partial(spellings.rate_off, by=0.1)
        assert judged(gross, [case], case.recipe.dtype)[0].verdict == "inconclusive"
        return
    assert outcome.verdict == "match"
    for tensor in (tensor for tensor in outcome.tensors if tensor.power):
        last = (tensor.still_from or case.steps + 1) - 1
        step = last if late else random.integers(1, last + 1)
        for first, power in (step, tensor.power), (1, tensor.power_from_start):
            port = partial(slipping, name=tensor.name, first=first, share=2 * sign * power)
            assert judged(port, [case], case.recipe.dtype)[0].verdict == "mismatch"


def test_the_power_that_probes_win_back_holds_to_the_last_step(judged):
    case = Case("data", generated(100_000, 4, "float32"), Recipe(0.1, 30, "float32"))
    outcome, _ = judged(impl_numpy.train, [case])
    assert outcome.power < 1e-3
    port = partial(slipping, name=outcome.tensors[0].name, first=30, share=2 * outcome.power)
    assert judged(port, [case])[0].first_divergence.step == 30


@pytest.mark.parametrize(
    ("fault", "rows", "scale", "recipe"),
    [
        ("numpy-keras-adam", 17, 30, Recipe(0.001, 20, "float32", optimizer="adam")),
        ("torch-penalise-everything", 20, 1, Recipe(0.03, 30, "float32", l2=2e-5)),
        ("numpy-float32-data", 1_000_000, 1, Recipe(0.1, 2)),
    ],
)
def test_a_probe_shows_a_fault_that_rounding_hides(judged, fault, rows, scale, recipe):
    (port,) = (own.train for own in faulty.FAULTS if own.name == fault)
    features = np.random.default_rng(0).normal(0, scale, (rows, 2))
    problem = problem_of(features, np.arange(rows) % 2, np.zeros(3), recipe.dtype)
    case = Case("data", problem, recipe)
    assert judged(port, [replace(case, name="alone")], recipe.dtype)[0].verdict == "match"
    assert judged(port, [case], recipe.dtype)[0].verdict == "mismatch"


def test_a_port_with_another_optimizer_is_told_of_the_option():
    def with_adam(problem, recipe):
        return impl_numpy.train(problem, replace(recipe, optimizer="adam"))

    assert "give --optimizer" in lockstep.check(with_adam).message
    assert "give --optimizer" not in lockstep.check(with_adam, optimizer="momentum").message


def test_a_run_that_has_converged_is_judged_on_staying_still():
    result = lockstep.compare(generated(200, 2, "float64"), backends="numpy", lr=2, epochs=1000)
    assert result.verdict == "match"
    assert [1 < tensor.still_from < 1000 for tensor in result.tensors] == [True, True]
    assert result.power_from_start < 1e-11


def by_row(problem, recipe, share=0.0, order=1):
    """Subtracts each row's share straight from the parameters."""
    weights, bias = (values.copy() for values in problem.start.values())
    for rows in recipe.batches(len(problem.labels)):
        x, rate = problem.features[rows], recipe.learning_rate * (1 + share)
        losses, slopes = impl_numpy.model.cross_entropy(x @ weights + bias, problem.labels[rows])
        for features, slope in zip(x[::order], slopes[::order], strict=True):
            weights -= rate * slope * features / len(rows)
            bias -= rate * slope / len(rows)
        yield losses.mean(), {"weights": weights, "bias": bias}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_subtracting_row_by_row_matches_with_the_power_that_it_has(tmp_path, dtype, order):
    job = generated(3000, 3, dtype), {"dtype": dtype, "init_seed": 1, "lr": 0.01}
    for data, options in job, (None, {"dtype": dtype}):
        port, usual = (
            partial(by_row, order=order),
            lockstep.check(impl_numpy.train, data, **options),
        )
        result = lockstep.check(port, data, save=tmp_path, **options)
        assert result.verdict == "match"
        assert result.cases[0].power > usual.cases[0].power  # before any probe adds to it
        faulty = partial(port, share=2 * result.power)
        assert lockstep.check(faulty, data, **options).verdict == "mismatch"
    assert lockstep.check(tmp_path / "port.csv", job[0]).verdict == "match"


def test_float32_weights_beside_a_python_float_are_judged_as_float32():
    def mixed(problem, recipe):
        x, y = problem.features.astype("float32"), problem.labels.astype("float32")
        weights, bias = problem.start["weights"].astype("float32"), float(problem.start["bias"])
        for _ in range(recipe.epochs):
            losses, slopes = impl_numpy.model.cross_entropy(x @ weights + bias, y)
            weights = weights - recipe.learning_rate * x.T @ slopes / len(y)
            bias -= recipe.learning_rate * float(slopes.mean())
            yield losses.mean(), {"weights": weights.tolist(), "bias": bias}

    result = lockstep.check(mixed)
    assert (result.verdict, result.judged_as, result.power > 1e-7) == ("match", "float32", True)


def test_steps_ends_the_judged_run(tmp_path):
    port = tampered(lambda loss, values: (loss + 1e-6, values), 7)
    result = lockstep.check(port, case="example", steps=6, save=tmp_path)
    assert (result.verdict, result.power_through_step) == ("match", 6)
    assert lockstep.check(tmp_path / "port.csv").verdict == "match"
    assert lockstep.check(port, case="example", steps=7).fault_in == "logging"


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
    recording = Recording(tensors_of(case.shapes), np.column_stack([run.losses, run.parameters]))
    audits = [audit(Trial(case, recording), FLOAT64)] * 2
    moved = replace(run, parameters=run.parameters + 1e-9 * (np.arange(20) == 2)[:, None])
    assert end_to_end(case, run, run, audits).first_divergence is None
    assert end_to_end(case, run, moved, audits).first_divergence == Divergence(3, "weights")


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


@pytest.mark.slow
def test_scoreboard_slice():
    score = scoreboard.run(seed=1, n_correct=50, n_faulty=70, most_rows=3000, frameworks=False)
    verdicts = {kind: score.verdicts.counts[row] for kind, row in scoreboard.ROWS.items()}
    assert sum(row["Runs"] for row in verdicts.values()) == 50 + 1 + 70
    assert (verdicts["correct"]["match"], verdicts["long sum"]["match"]) == (49, 1)
    # It has one row, at which the loss is flat.
    assert score.surprises[0] == "inconclusive: correct run 23, numpy"
    assert verdicts["faulty"]["mismatch"] == verdicts["faulty"]["Runs"] > 40
    named = score.causes.counts["Catalogued faults, on the drawn data"]
    assert named["Its cause alone"] > 30
    assert named["Only another"] == 0


def test_a_further_tensor_is_named_as_unjudged():
    port = tampered(lambda loss, values: (loss, values | {"velocity": np.nan}), 1)
    assert "not judged: velocity (neither" in str(lockstep.check(port, case="example"))


def test_a_saved_run_keeps_its_ending(tmp_path):
    def endless(problem, recipe):
        return impl_numpy.train(problem, replace(recipe, epochs=10**9))

    lockstep.check(endless, case="example", save=tmp_path)
    assert lockstep.check(tmp_path / "port.csv").first_divergence.step == 21
    lockstep.check(endless, case="example", steps=4, save=tmp_path)
    with pytest.raises(lockstep.InputError, match="saved at 4"):
        lockstep.check(tmp_path / "port.csv", steps=8)
