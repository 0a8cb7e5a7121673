"""Ports of other models, against the user's own reference. A NumPy network keeps these quick."""

import warnings
from dataclasses import replace
from functools import partial
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

import lockstep
from impl_numpy.optimizer import OPTIMIZERS
from lockstep import InputError, Problem, Recipe
from lockstep.recording.sketch import sketch


def setup():
    random = np.random.default_rng(0)
    start = {"hidden": random.normal(size=(12, 12)) / 3, "out": random.normal(size=(12, 3)) / 3}
    return Problem(random.normal(size=(40, 12)), random.integers(3, size=40), start), Recipe(
        0.1, 12
    )


def network(problem, recipe, fault=None):
    """Two layers and a softmax. `fault` names one thing to get wrong."""
    assert problem.labels.dtype.kind == "i"
    dtype = "float32" if fault == "single" else "float64"
    x, chosen = problem.features.astype(dtype), np.eye(3, dtype=dtype)[problem.labels]
    p = {name: value.astype(dtype) for name, value in problem.start.items()}
    if fault == "start":
        p["out"] *= 0.5
    rate = recipe.learning_rate * {"rate": 1.01, "halved": 0.5, "sign": -1, "sum": len(x)}.get(
        fault, 1
    )
    updates = {name: OPTIMIZERS[recipe.optimizer](value, rate) for name, value in p.items()}
    kept = dict.fromkeys(p, 0)

    def forward():
        first = p["hidden"].T if fault == "used-transposed" else p["hidden"]
        h = np.tanh(x @ first * (1.001 if fault == "forward" else 1))
        if fault == "dropout":
            h = h * (np.random.default_rng().random(h.shape) < 0.9)
        z = np.einsum("ij,jk", h, p["out"]) if fault == "spelling" else h @ p["out"]
        log_p = z - np.logaddexp.reduce(z, axis=1, keepdims=True)
        return h, np.exp(log_p), -(log_p * chosen).sum() / len(x)

    for step in range(1, recipe.epochs + 1):
        h, probabilities, loss = forward()
        dz = (probabilities - chosen) / len(x)
        gradients = {"hidden": x.T @ (dz @ p["out"].T * (1 - h**2)), "out": h.T @ dz}
        if fault == "used-transposed":
            gradients["hidden"] = gradients["hidden"].T
        if fault == "late-fault" and step >= 6:
            gradients["out"] *= 1.001
        for name, gradient in gradients.items():
            kept[name] = gradient + (kept[name] if fault == "stale" else 0)
            p[name] *= 1 - (0.01 * rate if fault == "decay" else 0)
            if (fault, name) != ("frozen", "hidden"):
                updates[name](kept[name], step)
        loss = {
            "late": forward()[2],
            "half": loss / 2,
            "logged": loss + 0.01,
            "halved": loss / 2,
            "sum": loss * len(x),
        }.get(fault, loss)
        turned = {"turn-square": "hidden", "turn": "out"}.get(fault)
        yield (
            loss,
            {
                f"{name}{'2' * (fault == 'name')}": v.T if name == turned else v
                for name, v in p.items()
            },
        )


def check(fault, reference=None, **options):
    known = SimpleNamespace(train=partial(network, fault=reference), setup=setup)
    return lockstep.check(partial(network, fault=fault), reference=known, **options)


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


def test_a_random_reference_is_inconclusive():
    result = check(None, reference="dropout")
    assert (result.verdict, "differs from itself" in result.message) == ("inconclusive", True)


def test_a_chaotic_run_is_judged_to_its_end_and_one_that_stays_put_shows_nothing():
    chaotic = check("spelling", lr=20, epochs=400)
    assert (chaotic.verdict, chaotic.method, chaotic.power_through_step) == ("match", "pinned", 400)
    assert check("rate", lr=1e-18).verdict == "inconclusive"


def test_no_fix_turns_a_decoupled_decay_into_a_penalty():
    (missing,) = check(None, reference="decay", optimizer="adam").diagnoses
    assert (missing.id, missing.factor) == ("decay-strength", pytest.approx(-0.01))
    assert "reference's weight decay" in missing.fix


def test_an_unexplained_mismatch_rules_no_cause_out():
    assert "any may still be at work" in str(check("late-fault"))


def own_start(problem, recipe, scale=1.0, fault=None):
    start = {name: scale * values for name, values in setup()[0].start.items()}
    return network(replace(problem, start=start), recipe, fault)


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


def test_steps_stops_a_reference_that_never_ends_and_is_saved(tmp_path):
    def endless(problem, recipe, fault=None):
        return network(problem, replace(recipe, epochs=10**9), fault)

    known, port = SimpleNamespace(train=endless, setup=setup), partial(endless, fault="late-fault")
    assert lockstep.check(port, reference=known, steps=5, save=tmp_path).power_through_step == 5
    assert lockstep.check(port, reference=known, steps=6).verdict == "mismatch"
    assert lockstep.check(tmp_path / "port.csv", reference=known).power_through_step == 5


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


def test_saved_run(tmp_path):
    known = SimpleNamespace(train=network, setup=setup)
    check("late-fault", save=tmp_path, optimizer="momentum")
    assert lockstep.check(tmp_path / "reference.csv", reference=known).verdict == "match"
    assert lockstep.check(tmp_path / "port.csv", reference=known).first_divergence.step == 6
    other = replace(setup()[0], labels=np.zeros(40, int))
    with pytest.raises(InputError, match="other data"):
        lockstep.check(tmp_path / "port.csv", other, reference=network)


def test_a_sketch_keeps_lengths_and_misses_no_element():
    noise = np.random.default_rng(0).normal(size=10_007)
    assert np.linalg.norm(sketch(noise)) == pytest.approx(np.linalg.norm(noise), rel=0.3)
    assert all(np.linalg.norm(sketch(one)) == 1 for one in np.eye(200))


def test_first_format_still_opens(root):
    saved, known = (
        root / "tests/fixtures" / n for n in ("model-run-v1.csv", "model_run_reference.py")
    )
    result = lockstep.check(saved, reference=known)
    assert (result.verdict, result.agree_through_step) == ("match", 4)
    assert lockstep.check(saved, reference=known, lr=0.1001).verdict == "mismatch"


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


def test_a_tensor_that_is_yielded_as_a_copy_is_not_taken_for_pinned(checked):
    def partly(problem, recipe, fault=None):
        steps = network(problem, recipe, fault)
        return ((loss, p | {"hidden": p["hidden"].copy()}) for loss, p in steps)

    result = checked(partial(partly, fault="spelling"), partly, *setup())
    assert (result.verdict, result.method) == ("match", "pinned")
    assert "yields copies of hidden, which" in result.message


def test_a_wrong_update_comes_with_its_size(checked):
    result = checked(partial(network, fault="rate"), network, *setup())
    assert [tensor.update_gap for tensor in result.tensors] == pytest.approx([0.01, 0.01])
    assert "update gap" in str(result)
