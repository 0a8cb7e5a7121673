"""Dropout's masks decide no verdict, and hide no fault."""

import json
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

import lockstep
from lockstep.checking.measured import randomness
from lockstep.recording.generators import record_generator
from lockstep.recording.plan import Plan
from lockstep.recording.recorder import Recorder
from lockstep.recording.values import Mask, Recording
from tests.small_model import in_jax, in_keras, in_torch, set_up

pytestmark = pytest.mark.slow

dropping = partial(in_torch, dropout=0.2)


@pytest.mark.parametrize("train", [in_torch, in_keras, in_jax])
@pytest.mark.parametrize("rate", [0.0, 0.21])
def test_another_rate_or_none_is_named(checked, train, rate):
    result = checked(partial(train, dropout=rate), dropping, *set_up())
    assert (result.first_divergence.step, result.causes) == (1, ["dropout-rate"])
    assert "the reference has 0.2 in dropout at small_model.py:" in result.diagnoses[0].detail


def dropout_by_comparing(hidden, scale=1 / 0.8):
    import torch

    return hidden * (torch.rand_like(hidden) > 0.2) * scale


def dropout_by_bernoulli(hidden):
    import torch

    keep = torch.empty_like(hidden).bernoulli_(0.8)
    return hidden * keep / 0.8


def dropout_by_marking(hidden):
    import torch

    return hidden.masked_fill(torch.rand(hidden.shape) < 0.2, 0) / 0.8


def drop_path(hidden):
    import torch

    chance = 0.8 + torch.rand(len(hidden), 1)
    return hidden / 0.8 * chance.floor()


def keras_stochastic_depth(hidden):
    import keras

    chance = 0.8 + keras.random.uniform((keras.ops.shape(hidden)[0], 1), seed=1)
    return hidden / 0.8 * keras.ops.floor(chance)


@pytest.mark.parametrize("layer", [dropout_by_comparing, dropout_by_bernoulli, dropout_by_marking])
def test_dropout_by_hand_is_like_the_librarys(checked, layer):
    result = checked(partial(in_torch, layer=layer), dropping, *set_up())
    assert result.verdict == "match", str(result)


@pytest.mark.parametrize(
    "port",
    [
        partial(in_torch, layer=drop_path, parts=2),
        partial(in_keras, layer=keras_stochastic_depth),
        partial(in_jax, dropout=0.2, shared=(1,)),
    ],
    ids=["torch", "keras", "jax"],
)
def test_stochastic_depth_matches_its_own_kind_only(checked, port):
    result = checked(port, partial(in_torch, layer=drop_path), *set_up())
    assert result.verdict == "match", str(result)
    other = checked(port, dropping, *set_up())
    assert (other.verdict, "the port shares one draw" in other.message) == ("mismatch", True)


def test_a_missing_scale_is_caught(checked):
    port = partial(in_torch, layer=partial(dropout_by_comparing, scale=1))
    result = checked(port, dropping, *set_up())
    assert (result.first_divergence.step, result.causes) == (1, [])
    unscaled_against_none = checked(port, in_torch, *set_up())
    assert unscaled_against_none.causes == ["dropout-rate"]


def reseed(tensors):
    import torch

    torch.manual_seed(1)


def keras_dropout_with_a_number(hidden):
    import keras

    return keras.random.dropout(hidden, 0.2, seed=7)


@pytest.mark.parametrize(
    "port",
    [
        partial(dropping, after_step=reseed),
        partial(in_keras, layer=keras_dropout_with_a_number),
        partial(in_jax, dropout=0.2, same_key=True),
    ],
    ids=["torch", "keras", "jax"],
)
def test_the_same_mask_at_every_step_is_caught(checked, port):
    result = checked(port, dropping, *set_up())
    assert (result.first_divergence.step, "the same seed" in result.message) == (2, True)


def on_a_half_in_torch(hidden):
    import torch

    first, second = hidden.chunk(2, dim=1)
    return torch.cat([torch.nn.functional.dropout(first, 0.2), second / 0.8], dim=1)


def on_a_half_in_keras(hidden):
    import tensorflow as tf

    return tf.concat([tf.nn.dropout(hidden[:, :8], 0.2), hidden[:, 8:] / 0.8], axis=1)


def on_a_half_in_jax(hidden):
    import jax

    key = jax.random.key(jax.lax.stop_gradient(hidden[0, 0] * 1e6).astype(int))
    keep = jax.random.bernoulli(key, 0.8, hidden[:, :8].shape)
    return jax.numpy.hstack([hidden[:, :8] * keep, hidden[:, 8:]]) / 0.8


@pytest.mark.parametrize(
    ("train", "layer"),
    [(in_torch, on_a_half_in_torch), (in_keras, on_a_half_in_keras), (in_jax, on_a_half_in_jax)],
)
def test_dropout_in_another_place_gets_no_match(checked, train, layer):
    problem, recipe = set_up()
    recipe = replace(recipe, batch_size=20)  # the last batch is short
    result = checked(partial(train, layer=layer), dropping, problem, recipe)
    assert result.verdict == "inconclusive"
    assert "masks 256 values in a step and the port 128" in result.message
    assert checked(partial(train, dropout=0.2), dropping, problem, recipe).verdict == "match"


@pytest.mark.parametrize(
    ("reference", "port", "is_in_doubt"),
    [
        ([[1, 90], [1, 120], [1, 70]], [[1, 160]] * 3, False),  # padded to a fixed length
        ([[1, 90], [1, 120], [1, 70]], [[2, 80], [2, 115], [2, 65]], False),  # by micro-batch
        ([[1, 90]] * 3, [[2, 100], [1, 90], [1, 90]], False),  # a pass that sets the model up
        ([[1, 90], [1, 120], [1, 70]], [[1, 10]] * 3, True),  # after a pooling over the lengths
        ([[1, 90]] * 3, [[2, 50], [1, 45], [1, 45]], True),
        ([[1, 120], [1, 120], [1, 120], [1, 70]], [[1, 10]] * 4, True),
        ([[1, 90]] * 3, [[2, 45]] * 3, True),
    ],
)
def test_only_padding_excuses_other_amounts_of_dropout(reference, port, is_in_doubt):
    runs = (Recording(masks=[Mask("dropout", 0.1, False, counts=own)]) for own in (reference, port))
    assert bool(randomness._other_counts(*runs)) == is_in_doubt


def dropping_rows(hidden, filler):
    import torch

    is_dropped = torch.rand(len(hidden), 1) < 0.2
    return torch.where(is_dropped, filler, hidden)


def checkpointed(hidden, keeps_state):
    from torch.nn.functional import dropout
    from torch.utils.checkpoint import checkpoint

    return checkpoint(dropout, hidden, 0.2, use_reentrant=False, preserve_rng_state=keeps_state)


def keras_dropout_to(hidden, filler):
    import tensorflow as tf

    kept = tf.nn.experimental.stateless_dropout(tf.ones_like(hidden), 0.2, [1, 2])
    return tf.where(kept > 0, hidden, filler)


def jax_dropout_to(hidden, filler):
    import jax

    key = jax.random.fold_in(jax.random.key(0), (100 * abs(hidden[0, 0])).astype(int))
    return jax.numpy.where(jax.random.bernoulli(key, 0.8, hidden.shape), hidden, filler)


@pytest.mark.parametrize(
    ("train", "layer", "right", "wrong"),
    [
        (in_torch, dropping_rows, {"filler": 0.5}, {"filler": 0.0}),
        (in_torch, checkpointed, {"keeps_state": True}, {"keeps_state": False}),
        (in_keras, keras_dropout_to, {"filler": 0.5}, {"filler": 0.0}),
        (in_jax, jax_dropout_to, {"filler": 0.5}, {"filler": 0.0}),
    ],
    ids=["filler", "checkpoint", "keras", "jax"],
)
def test_a_fault_that_only_real_masks_show_gets_no_match(checked, train, layer, right, wrong):
    reference, port = (partial(train, layer=partial(layer, **own)) for own in (right, wrong))
    result = checked(port, reference, *set_up())
    assert (result.verdict, "the same real masks" in result.message) == ("inconclusive", True)
    assert "agrees with its real ones too" in checked(reference, reference, *set_up()).message


def test_a_gradient_that_is_only_rounding_raises_no_doubt_with_real_masks(checked):
    def train(problem, recipe, fused=False):
        import torch

        torch.manual_seed(0)
        layers = torch.nn.Linear(6, 64), torch.nn.BatchNorm1d(64), torch.nn.Dropout(0.2)
        model = torch.nn.Sequential(*layers, torch.nn.Linear(64, 2))
        optimizer = torch.optim.AdamW(model.parameters(), recipe.learning_rate, fused=fused)
        for rows in recipe.batches(len(problem.labels)):
            x, y = torch.tensor(problem.features[rows]), torch.tensor(problem.labels[rows])
            optimizer.zero_grad()
            (loss := torch.nn.functional.mse_loss(model(x), y)).backward()
            optimizer.step()
            yield loss, dict(model.named_parameters())

    result = checked(partial(train, fused=True), train, *set_up())
    assert "agrees with its real ones too" in result.message, str(result)


def test_a_match_says_when_real_masks_were_not_compared(checked):
    result = checked(partial(dropping, parts=2), dropping, *set_up())
    assert (result.verdict, "was not judged" in result.message) == ("match", True)


@pytest.mark.parametrize("kind", ["attention", "recurrent"])
def test_dropout_inside_a_fused_layer_keeps_its_scale(kind):
    import torch

    def train(problem, recipe):
        torch.manual_seed(0)
        x = torch.linspace(-1, 1, 24).reshape(3, 2, 4)
        if kind == "attention":
            layer = torch.nn.MultiheadAttention(4, 2, dropout=0.5, bias=False)
            found, expected = layer(x, x, x)[0], 2 * layer.eval()(x, x, x)[0]
        else:
            layer, first, second = (
                torch.nn.GRU(4, 4, 2, dropout=0.5),
                *(torch.nn.GRU(4, 4) for _ in "12"),
            )
            for number, own in enumerate((first, second)):
                weights = {
                    k[:-1] + "0": v for k, v in layer.state_dict().items() if k[-1] == str(number)
                }
                own.load_state_dict(weights)
            found, expected = layer(x)[0], second(2 * first(x)[0])[0]
        differences.append(float((found - expected).detach().abs().max()))
        yield 0.0, {"x": x}

    differences = []
    run = record_generator(train, *set_up(), Recorder(Plan(1, updates=True), lambda rows: None))
    assert (differences[0] < 1e-6, [mask.rate for mask in run.masks]) == (True, [0.5])


def test_a_saved_run_is_judged_with_the_dropout_that_it_had(tmp_path):
    known = SimpleNamespace(train=dropping, setup=set_up)
    lockstep.check(dropping, reference=known, save=tmp_path)
    trace, beside = tmp_path / "port.csv", tmp_path / "port.json"
    result = lockstep.check(trace, reference=known)
    assert (result.verdict, result.gates["logic"].reason) == ("match", "the port is a saved run")

    # The first format's runs drew real masks, so the reference must draw them too.
    content = json.loads(beside.read_text())
    later = "narrowest", "masks", "masks_repeat_at", "draws", "draws_masks"
    beside.write_text(
        json.dumps({k: v for k, v in content.items() if k not in later} | {"format_version": 1})
    )
    assert lockstep.check(trace, reference=known).verdict == "mismatch"
    lockstep.check(trace, reference=known, save=tmp_path / "again")
    assert lockstep.check(tmp_path / "again/reference.csv", reference=known).verdict == "match"


DATA_PARALLEL = """import os
import torch
from torch import nn
rank, workers = int(os.getenv("RANK", 0)), int(os.getenv("WORLD_SIZE", 1))
model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.2), nn.Tanh(), nn.Linear(8, 1))
optimizer, batches = torch.optim.SGD(model.parameters(), 0.1), torch.randn(10, 6, 4)
if workers > 1:
    torch.distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
    torch.manual_seed(rank)
for x in batches:
    optimizer.zero_grad()
    model(x[rank::workers]).square().mean().backward()
    optimizer.step()
"""


def test_workers_that_each_mask_their_share_match_one_process(write, record_under_torchrun):
    script = str(write("train.py", DATA_PARALLEL))
    result = lockstep.diff(script, record_under_torchrun(script))
    assert result.verdict == "match", str(result)
