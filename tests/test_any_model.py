"""Ports of other models, against the user's own reference. A NumPy network keeps these quick."""

from dataclasses import replace
from functools import partial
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


@pytest.mark.parametrize(("fault", "dtype"), [("spelling", "float64"), ("single", "float32")])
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
        ("decay", {}, 1, ["l2-strength"]),
        ("decay", {"optimizer": "adam"}, 1, ["decoupled-decay"]),
        ("stale", {"optimizer": "momentum"}, 2, ["stale-gradient"]),
        ("stale", {"optimizer": "adam"}, 2, ["stale-gradient"]),
        ("late", {}, 1, ["loss-after-update"]),
        ("half", {}, 1, ["loss-scale"]),
        ("halved", {}, 1, ["loss-scale", "learning-rate"]),
        ("start", {}, 1, ["initial-values"]),
        ("turn", {}, 1, ["transposed-parameter"]),
        ("turn-square", {}, 1, ["transposed-parameter"]),
        ("used-transposed", {}, 1, ["transposed-parameter"]),
        ("single", {"dtype": "float64"}, 1, ["lower-precision"]),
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


def test_a_mismatch_says_where_the_fault_is():
    assert check("forward").fault_in == "forward pass"
    result = check("late-fault")
    assert (result.fault_in, [(t.name, t.wrong) for t in result.tensors]) == (
        "update",
        [("out", True), ("hidden", False)],
    )
    assert "hidden (12, 12), out (12, 3)\n  yielded:  hidden2 (12, 12)" in check("name").message


def test_a_random_reference_is_inconclusive():
    result = check(None, reference="dropout")
    assert (result.verdict, "differs from itself" in result.message) == ("inconclusive", True)


def test_steps_without_power_prove_nothing():
    chaotic = check("spelling", lr=20, epochs=400)
    assert chaotic.verdict == "match"
    assert 1 < chaotic.agree_through_step == chaotic.power_through_step < 400
    assert check("rate", lr=1e-18).verdict == "inconclusive"


def test_last_bit_randomness_joins_the_spread():
    def atomic(problem, recipe):
        order = np.random.default_rng().permutation(len(problem.labels))
        return network(
            replace(problem, features=problem.features[order], labels=problem.labels[order]), recipe
        )

    assert lockstep.check(network, setup()[0], reference=atomic, lr=0.1).verdict == "match"


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_gradient_that_cancels_from_a_zero_start_raises_no_alarm(optimizer):
    def softmax(problem, recipe, total):
        p = {name: value.copy() for name, value in problem.start.items()}
        updates = {k: OPTIMIZERS[recipe.optimizer](v, recipe.learning_rate) for k, v in p.items()}
        x, chosen = problem.features, np.eye(3, dtype="float32")[problem.labels]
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
