"""The three promises of a match, on any model: every step, every tensor, and the stated power."""

from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lockstep
from impl_numpy.optimizer import OPTIMIZERS
from lockstep import Problem, Recipe
from lockstep.checking.measured import side_by_side
from lockstep.recording.trees import with_arrays

pytestmark = pytest.mark.slow


@dataclass(frozen=True)
class Regression:
    """y = tanh(Σ x·tensor / size) for tensors of any sizes, each with a rate of its own."""

    sizes: dict
    speeds: dict
    copies: bool

    @classmethod
    def drawn(cls, random):
        lengths = {f"t{i}": random.choice([1, 3, 100]) for i in range(random.integers(2, 6))}
        sizes = {name: 10.0 ** random.uniform(-6, 6) for name in lengths}
        speeds = {name: 10.0 ** random.uniform(-4, 0) for name in lengths}
        dtype, rows = random.choice(["float32", "float64"]).item(), 32
        start = {
            k: (sizes[k] * random.normal(size=n) / n).astype(dtype) for k, n in lengths.items()
        }
        features = random.normal(size=(rows, sum(lengths.values()))).astype(dtype)
        problem = Problem(features, random.uniform(-1, 1, rows).astype(dtype), start)
        optimizer = random.choice(["sgd", "momentum", "adam"]).item()
        recipe = Recipe(0.01, int(random.integers(1, 15)), dtype, optimizer=optimizer, batch_size=8)
        return cls(sizes, speeds, copies=random.random() < 0.3), problem, recipe

    def __call__(self, problem, recipe, backwards=False, slip=None):
        p = {name: values.copy() for name, values in problem.start.items()}
        rates = {k: recipe.learning_rate * self.speeds[k] * self.sizes[k] for k in p}
        updates = {name: OPTIMIZERS[recipe.optimizer](p[name], rates[name]) for name in p}
        ends = np.cumsum([len(values) for values in p.values()])[:-1]
        for step, rows in enumerate(recipe.batches(len(problem.labels)), start=1):
            rows = rows[::-1] if backwards else rows  # the same sums, rounded differently
            columns = dict(zip(p, np.split(problem.features[rows], ends, axis=1), strict=True))
            outputs = np.tanh(sum(columns[k] @ p[k] / self.sizes[k] for k in p))
            errors = outputs - problem.labels[rows]
            for name, values in p.items():
                before = values.copy()
                updates[name](columns[name].T @ (errors * (1 - outputs**2)) / len(rows), step)
                if slip and name == slip[0] and step >= slip[1]:
                    values += slip[2] * (values - before)
            yield (errors**2).mean() / 2, {k: v.copy() for k, v in p.items()} if self.copies else p


@given(seed=st.integers(0, 10**6), sign=st.sampled_from([-1, 1]), late=st.booleans())
def test_an_error_of_twice_a_tensors_power_is_caught_from_any_step(checked, seed, sign, late):
    random = np.random.default_rng(seed)
    model, problem, recipe = Regression.drawn(random)
    port = partial(model, backwards=True)
    result = checked(port, model, problem, recipe)
    assert result.verdict == "match", result
    assert result.power == max(tensor.power or 0 for tensor in result.tensors)
    for tensor in (tensor for tensor in result.tensors if tensor.power):
        last = (tensor.still_from or result.power_through_step + 1) - 1
        step = last if late else random.integers(1, last + 1)
        for first, power in (step, tensor.power), (1, tensor.power_from_start):
            slip = tensor.name, first, 2 * sign * power
            faulty = checked(partial(port, slip=slip), model, problem, recipe)
            assert faulty.verdict == "mismatch", slip
            assert faulty.first_divergence.step >= first


def network_setup(dtype="float32"):
    random = np.random.default_rng(0)
    x = random.normal(size=(256, 10))
    labels = x[:, 0] * x[:, 1] + random.normal(size=256) / 2 > 0
    start = {"w1": random.normal(0, 0.3, (10, 48)), "b1": np.zeros(48)}
    start |= {"w2": random.normal(0, 0.15, (48, 48)), "w3": random.normal(0, 0.15, 48)}
    problem = Problem(
        x.astype(dtype), labels.astype(dtype), {k: v.astype(dtype) for k, v in start.items()}
    )
    return problem, Recipe(0.01, epochs=125, batch_size=32, dtype=dtype)


def network(problem, recipe, backwards=False, rate_from=(1, 1), yields=dict, dtype=None):
    """A ReLU network under Adam. `rate_from` is a step, and a factor on the rate from there on."""
    p = {name: values.astype(dtype or values.dtype) for name, values in problem.start.items()}
    features, labels = (own.astype(p["w1"].dtype) for own in (problem.features, problem.labels))
    moments = {name: [0, 0] for name in p}
    for step, rows in enumerate(recipe.batches(len(labels)), start=1):
        x, y = (own[rows[::-1] if backwards else rows] for own in (features, labels))
        h1 = np.maximum(x @ p["w1"] + p["b1"], 0)
        h2 = np.maximum(np.einsum("ij,jk", h1, p["w2"]) if backwards else h1 @ p["w2"], 0)
        z = h2 @ p["w3"]
        dz = (0.5 + 0.5 * np.tanh(z / 2) - y) / len(y)
        d2 = np.outer(dz, p["w3"]) * (h2 > 0)
        d1 = d2 @ p["w2"].T * (h1 > 0)
        rate = recipe.learning_rate * (rate_from[1] if step >= rate_from[0] else 1)
        for name, g in {"w1": x.T @ d1, "b1": d1.sum(0), "w2": h1.T @ d2, "w3": h2.T @ dz}.items():
            m, v = moments[name] = (
                0.9 * moments[name][0] + 0.1 * g,
                0.999 * moments[name][1] + 0.001 * g**2,
            )
            p[name] -= rate * m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
        yield (np.logaddexp(0, z) - y * z).mean(), yields(p)


def copies(tensors):
    return {name: values.copy() for name, values in tensors.items()}


def with_counter(train, problem, recipe):
    for step, (loss, tensors) in enumerate(train(problem, recipe), start=1):
        yield loss, tensors | {"steps": step}


@pytest.mark.parametrize(
    ("how", "method"),
    [({"dtype": "float32"}, "pinned"), ({"yields": copies}, "widened")],
    ids=["pinned", "widened"],
)
def test_a_float32_relu_network_under_adam_is_judged_through_step_1000(checked, how, method):
    reference, port = partial(network, **how), partial(network, backwards=True, **how)
    result = checked(port, reference, *network_setup())
    assert (result.verdict, result.method, result.power_through_step) == ("match", method, 1000)
    assert result.power_from_start < 1e-3
    late = checked(partial(port, rate_from=(990, 1.05)), reference, *network_setup())
    assert (late.verdict, late.first_divergence.step) == ("mismatch", 990)


def test_a_run_too_large_to_pin_at_every_step_is_pinned_at_some(checked, monkeypatch):
    monkeypatch.setattr(side_by_side, "MOST_PINNED_BYTES", 4 << 20)  # a third of what it needs
    reference = partial(network, dtype="float32")
    result = checked(partial(reference, backwards=True), reference, *network_setup())
    assert (result.verdict, result.method, result.power_through_step) == ("match", "pinned", 1000)


def test_where_nothing_keeps_the_power_the_verdict_says_how_far_it_reaches():
    """Copies cannot be pinned, and a fixed dtype cannot be widened. A counter changes nothing."""
    stubborn = partial(network, yields=copies, dtype="float32")
    known = SimpleNamespace(train=partial(with_counter, stubborn), setup=network_setup)
    port = partial(with_counter, partial(stubborn, backwards=True))
    result = lockstep.check(port, reference=known)
    vouched = result.power_through_step
    assert (result.verdict, result.power, 1 < vouched < 1000) == ("inconclusive", None, True)
    assert f"--steps {vouched}" in str(result)
    assert {t.name for t in result.tensors if t.state == "right"} == {"steps"}
    shorter = lockstep.check(port, reference=known, steps=vouched)
    assert (shorter.verdict, shorter.power_through_step) == ("match", vouched)


def test_constants_rounded_to_float32_raise_no_alarm_in_float64(checked):
    problem, recipe = network_setup()
    reference = partial(network, yields=copies)
    rounded = partial(reference, rate_from=(1, 1 + 3e-8))
    assert checked(rounded, reference, problem, recipe).verdict == "inconclusive"


def normalised_setup():
    random = np.random.default_rng(0)
    z = random.normal(size=(64, 3))
    x, y = z * [30000, 10, 1] + [60000, 40, 0], z @ [1, -1, 0.5] > 0
    start = {"weights": [0.1, 0.2, -0.1], "shift": [0, 0, 0], "frozen": [1.0, 2, 3]}
    start |= {"running_var": [1, 1, 1], "never_yielded": [0.5]}
    start = {name: np.float32(values) for name, values in start.items()}
    return Problem(np.float32(x), np.float32(y), start), Recipe(0.1, 3, "float32", optimizer="adam")


def normalised(problem, recipe, change=dict, backwards=False):
    """A normalisation of raw features. The shift before it has no gradient but rounding."""
    p = {k: values.copy() for k, values in problem.start.items() if k != "never_yielded"}
    updates = {
        k: OPTIMIZERS[recipe.optimizer](p[k], recipe.learning_rate) for k in ("weights", "shift")
    }
    x, y = (own[::-1] if backwards else own for own in (problem.features, problem.labels))
    for step in range(1, recipe.epochs + 1):
        p["running_var"] += (x.var(axis=0) - p["running_var"]) / 10
        shifted = x / x.std(axis=0) + p["shift"]
        h = shifted - shifted.mean(axis=0)
        z = h @ p["weights"]
        dz = (0.5 + 0.5 * np.tanh(z / 2) - y) / len(y)
        dh = np.outer(dz, p["weights"])
        updates["weights"](h.T @ dz, step)
        updates["shift"]((dh - dh.mean(axis=0)).sum(axis=0), step)
        yield (np.logaddexp(0, z) - y * z).mean(), change(p | {"batches": step})


def test_every_tensor_is_accounted_for(checked):
    result = checked(partial(normalised, backwards=True), normalised, *normalised_setup())
    found = {t.name: (t.kind, t.state, t.power is not None, t.still_from) for t in result.tensors}
    assert found == {
        "weights": ("parameter", "right", True, None),
        "running_var": ("buffer", "right", True, None),
        "batches": ("counter", "right", False, None),
        "frozen": ("parameter", "right", False, 1),
        "shift": ("parameter", "right", False, 1),
        "never_yielded": ("parameter", "unjudged", False, None),
    }
    said = str(result)
    assert f"5 of 6 judged. The weakest is {result.tensors[0].name}." in said
    assert "not judged: never_yielded (in problem.start, but never yielded)" in said
    assert result.to_json()["tensors"][0]["power"] == result.to_json()["power"] == result.power


def test_as_written_a_tensor_that_holds_only_rounding_is_named(checked):
    def in_float32(problem, recipe, backwards=False):
        narrow = with_arrays(problem, lambda values: values.astype("float32"))
        return normalised(narrow, recipe, backwards=backwards)

    result = checked(partial(in_float32, backwards=True), in_float32, *normalised_setup())
    assert (result.verdict, result.gates["logic"].outcome) == ("match", "not run")
    assert "not judged: shift (no gradient but rounding)" in str(result)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("weights", lambda values: 0 * values),
        ("weights", lambda values: 1.001 * values),
        ("frozen", lambda values: 0.999 * values),
        ("batches", lambda count: count + 1),
        ("shift", lambda values: values + 1000),
    ],
)
def test_no_tensor_hides_behind_a_faster_one(checked, name, change):
    port = partial(normalised, change=lambda p: p | {name: change(p[name])})
    result = checked(port, normalised, *normalised_setup())
    assert (result.verdict, result.first_divergence.step) == ("mismatch", 1)
    assert [tensor.name for tensor in result.tensors if tensor.wrong] == [name]


def test_a_counter_or_a_statistic_vouches_for_no_weight(checked):
    problem, recipe = normalised_setup()
    result = checked(normalised, normalised, problem, replace(recipe, learning_rate=1e-30))
    assert (result.verdict, result.power_through_step) == ("inconclusive", 0)


def test_a_fault_within_each_steps_rounding_adds_up(checked):
    def creeping(problem, recipe, by):
        weights = problem.start["weights"].astype("float32")  # so that it is not widened
        for step in range(200):
            weights += np.float32(1e-3 * (-1) ** step + by)
            yield 1.0, {"weights": weights}

    problem = Problem(np.zeros((1, 1)), np.zeros(1), {"weights": np.full(50, 1.5, "float32")})
    result = checked(partial(creeping, by=3e-7), partial(creeping, by=0), problem, Recipe())
    assert result.verdict == "mismatch"
    assert result.first_divergence.step > 1


def test_pytorch_reports_its_kinds_and_its_tensors_can_be_pinned(checked):
    def train(problem, recipe):
        import torch

        weight = torch.nn.Parameter(torch.tensor(problem.start["weight"]))
        frozen = torch.nn.Parameter(torch.ones(2), requires_grad=False)
        average, count = torch.zeros(3), torch.tensor(0)
        for _ in range(5):
            loss = weight.sin().sum()
            weight.data -= 0.1 * torch.autograd.grad(loss, weight)[0]
            average.lerp_(weight.detach(), 0.1)
            yield loss, {"weight": weight, "frozen": frozen, "average": average, "n": count.add_(1)}

    problem = Problem(np.zeros((1, 1)), np.zeros(1), {"weight": np.float32([0.1, 0.2, 0.3])})
    result = checked(train, train, problem, Recipe())
    assert (result.verdict, result.method) == ("match", "pinned")
    kinds = {"weight": "parameter", "frozen": "parameter", "average": "buffer", "n": "counter"}
    assert {tensor.name: tensor.kind for tensor in result.tensors} == kinds
