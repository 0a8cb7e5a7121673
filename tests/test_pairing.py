"""Tensors find their partners with no name map, and a guess never blames the port."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import lockstep
from lockstep import Problem, Recipe

pytestmark = pytest.mark.slow


def branches(seed, order="ab", joined="ab", fault=None):
    """Two like branches, which may be called and put together in either order."""
    import torch
    from torch import nn

    x = torch.randn(32, 6)
    torch.manual_seed(seed)
    layers = {"a": nn.Linear(6, 5), "b": nn.Linear(6, 5), "head": nn.Linear(10, 3)}
    layers |= {"extra": nn.Linear(3, 3)} if fault == "extra" else {}
    model = nn.ModuleDict({f"{name}{seed}": layer for name, layer in layers.items()})
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(1, 5):
        outputs = {
            name: {"a": torch.tanh, "b": torch.sin}[name](layers[name](x * (1 + (name == "b"))))
            for name in order
        }
        y = layers["head"](torch.cat([outputs[name] for name in joined], dim=1))
        loss = ((layers.get("extra", nn.Identity())(y) - x[:, :3]) ** 2).mean()
        optimizer.zero_grad()
        loss.backward()
        if fault == "late" and step == 3:
            layers["a"].bias.grad *= 1.01
        optimizer.step()


@pytest.fixture(scope="module")
def recorded_branches(tmp_path_factory):
    return lockstep.record(partial(branches, 1), tmp_path_factory.mktemp("branches")).output


@pytest.mark.parametrize(
    ("port", "verdict", "step"),
    [
        ({"order": "ba"}, "match", None),
        ({"order": "ba", "fault": "late"}, "mismatch", 3),
        ({"joined": "ba"}, "inconclusive", None),
        ({"fault": "extra"}, "inconclusive", None),
    ],
    ids=str,
)
def test_a_guess_is_tested_before_it_is_believed(recorded_branches, port, verdict, step):
    result = lockstep.diff(recorded_branches, partial(branches, 2, **port))
    assert (result.verdict, result.first_divergence and result.first_divergence.step) == (
        verdict,
        step,
    ), result
    assert ("load the same starting weights" in result.message) == (verdict == "inconclusive")


def test_a_frozen_layer_of_other_values_is_a_fault_and_no_mere_start():
    def train(scale):
        import torch

        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
        model[0].weight.data *= scale
        model[0].requires_grad_(False)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        model(torch.randn(8, 4)).sin().mean().backward()
        optimizer.step()

    result = lockstep.diff(partial(train, 1), partial(train, 1.001))
    assert (result.verdict, result.tensors[0].name) == ("mismatch", "0.weight")


@pytest.mark.parametrize("fault", ["momentum", "frozen"])
def test_a_fault_among_like_layers_is_no_doubt_about_their_pairing(fault):
    def train(seed, fault=None):
        import torch
        from torch import nn

        x = torch.randn(32, 6)
        torch.manual_seed(seed)
        momentum = 0.01 if fault == "momentum" else 0.1
        blocks = [
            [nn.Linear(6, 6, bias=False), nn.BatchNorm1d(6, momentum=momentum), nn.Tanh()]
            for _ in range(3)
        ]
        model = nn.Sequential(
            *[nn.Identity()] * seed, *(layer for block in blocks for layer in block)
        )
        blocks[0][0].weight.register_hook(lambda gradient: gradient * (fault != "frozen"))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        ((model(x) - x) ** 2).mean().backward()
        optimizer.step()

    result = lockstep.diff(partial(train, 1), partial(train, 2, fault))
    wrong = {tensor.name.split(".")[1] for tensor in result.tensors if tensor.wrong}
    expected = {"momentum": {"running_mean", "running_var"}, "frozen": {"weight"}}[fault]
    assert (result.verdict, wrong) == ("mismatch", expected), result


def test_projections_in_another_order_are_told_apart():
    def train(fused, seed=0):
        import torch
        from torch import nn

        x = torch.randn(4, 5, 8)
        torch.manual_seed(seed)
        model = nn.ModuleList([nn.Linear(8, 24)] if fused else [nn.Linear(8, 8) for _ in "kqv"])
        for layer in model:
            nn.init.normal_(layer.weight, std=0.02)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        if fused:
            query, key, value = model[0](x).chunk(3, dim=-1)
        else:
            key, query, value = (layer(x) for layer in model)
        nn.functional.scaled_dot_product_attention(query, key, value).sin().sum().backward()
        optimizer.step()

    result = lockstep.diff(partial(train, fused=True), partial(train, fused=False, seed=1))
    assert result.verdict == "match", result
    assert result.pairing.tensors["0.weight"] == ["1.weight", "0.weight", "2.weight"]
    same_draws = lockstep.diff(partial(train, fused=True), partial(train, fused=False))
    assert (same_draws.verdict, "in other layers" in same_draws.message) == ("inconclusive", True)


def test_a_recorded_port_lends_its_start_and_two_recordings_cannot(recorded_branches, tmp_path):
    live = lockstep.diff(partial(branches, 2), recorded_branches)
    assert (live.verdict, live.pairing.copied_into) == ("match", "reference")
    lockstep.record(partial(branches, 2), tmp_path, steps=1)
    stored = lockstep.diff(tmp_path, recorded_branches)
    assert (stored.verdict, "neither can be run again" in stored.message) == ("inconclusive", True)


def nested_setup():
    import torch

    random = np.random.default_rng(0)
    features = {"x": torch.tensor(random.normal(size=(16, 4))), "keep": random.random(16) < 0.8}
    weights = torch.tensor(random.normal(size=(4, 3)), dtype=torch.bfloat16, requires_grad=True)
    start = {"layers": [{"w": weights, "b": np.zeros(3)}], "shift": np.zeros(3)}
    return Problem(features, random.normal(size=(16, 3)), start), Recipe(0.1, 4)


def nested(problem, recipe, yields=lambda p: p):
    (layer,), shift = problem.start["layers"], problem.start["shift"]
    w, b, shift = (own.astype(float) for own in (layer["w"], layer["b"], shift))
    x, y = (own[problem.features["keep"]] for own in (problem.features["x"], problem.labels))
    for _ in range(recipe.epochs):
        hidden = np.tanh(x @ w + b)
        errors = (hidden + shift - y) / len(y)
        w -= recipe.learning_rate * x.T @ (errors * (1 - hidden**2))
        b -= recipe.learning_rate * (errors * (1 - hidden**2)).sum(axis=0)
        shift -= recipe.learning_rate * errors.sum(axis=0)
        yield (errors**2).sum(), yields({"layers": [{"w": w, "b": b}], "shift": shift})


def flat(tree):
    """With the two tensors of zeros in the other order."""
    return {
        "first": tree["shift"],
        "second": tree["layers"][0]["b"],
        "third": tree["layers"][0]["w"].T,
    }


@pytest.mark.parametrize(
    ("yields", "verdict", "said"),
    [
        (flat, "match", "3 of 3 judged"),
        (lambda p: flat(p) | {"tied": flat(p)["third"]}, "match", "tied (only in the port)"),
        (lambda p: flat(p) | {"mask": np.eye(2)}, "match", "mask (only in the port)"),
        (lambda p: flat(p) | {"sum": p["shift"].cumsum()}, "mismatch", "The port changes sum"),
        (lambda p: {"layers": p["layers"]}, "mismatch", "The reference changes shift"),
        (
            lambda p: p | {"shift": np.append(p["shift"], 1)},
            "mismatch",
            "only in the port: shift (4,)",
        ),
    ],
    ids=["renamed", "tied", "constant", "extra", "missing", "other-shape"],
)
def test_generators_with_nested_trees_and_dict_batches(yields, verdict, said):
    known = SimpleNamespace(train=nested, setup=nested_setup)
    result = lockstep.check(partial(nested, yields=yields), reference=known)
    assert (result.verdict, said in str(result)) == (verdict, True), result


def test_a_generator_is_watched_as_a_script_is(checked):
    def attention(problem, recipe, fault=0.0):
        import torch

        model = torch.nn.MultiheadAttention(8, 2)
        model.load_state_dict({name: torch.tensor(own) for name, own in problem.start.items()})
        optimizer = torch.optim.Adam(model.parameters(), recipe.learning_rate)
        x = torch.tensor(problem.features)
        for _ in range(4):
            optimizer.zero_grad()
            (loss := model(x, x, x)[0].sin().mean()).backward()
            before = model.in_proj_bias.detach().clone()
            optimizer.step()
            model.in_proj_bias.data[:8] += fault * (model.in_proj_bias.data - before)[:8]
            yield loss, model.state_dict()

    random = np.random.default_rng(0)
    start = {
        "in_proj_weight": (24, 8),
        "in_proj_bias": 24,
        "out_proj.weight": (8, 8),
        "out_proj.bias": 8,
    }
    start = {name: np.float32(random.normal(size=shape) / 3) for name, shape in start.items()}
    job = Problem(np.float32(random.normal(size=(5, 4, 8))), np.zeros(5), start), Recipe(0.01)
    result = checked(partial(attention, fault=0.01), attention, *job)
    (wrong,) = (tensor for tensor in result.tensors if tensor.wrong)
    assert (wrong.name, wrong.gradient_gap) == ("in_proj_bias[0:8]", 0)
    assert result.runs["port"].optimizers[0]["betas"] == [0.9, 0.999]


def with_a_shortcut(is_first):
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = [nn.Linear(4, 6, bias=False), nn.Linear(6, 6, bias=False), nn.Linear(4, 6, bias=False)]
    one, two, shortcut = (nn.Sequential(layer, nn.BatchNorm1d(6)) for layer in layers)
    names = ("skip", "a", "b") if is_first else ("shortcut", "one", "two")
    model = nn.ModuleDict(zip(names, (shortcut, one, two), strict=True))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x in torch.randn(3, 8, 4):
        optimizer.zero_grad()
        y = shortcut(x) + two(one(x).tanh()) if is_first else two(one(x).tanh()) + shortcut(x)
        y.sin().mean().backward()
        optimizer.step()


def test_norms_are_paired_by_their_weights_where_a_shortcut_comes_first():
    result = lockstep.diff(partial(with_a_shortcut, False), partial(with_a_shortcut, True))
    assert result.verdict == "match", str(result)
    assert result.pairing.tensors["shortcut.1.weight"] == ["skip.1.weight"]
