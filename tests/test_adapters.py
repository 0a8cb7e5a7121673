"""One job, written in the ways that each framework allows. Every way is seen step by step."""

import runpy
from functools import partial

import numpy as np
import pytest

import lockstep
from lockstep.recording.pins import Pins
from lockstep.recording.plan import Plan
from lockstep.recording.steering import Steering
from lockstep.running.launcher import launching
from lockstep.running.scripts import Script
from lockstep.running.subjects import LiveScript

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def beside_the_scripts(job_scripts, monkeypatch):
    monkeypatch.chdir(job_scripts)


@pytest.mark.parametrize(
    "port",
    [
        "in_torch.py accumulates two-optimizers scaler restores-best",
        "in_torch.py compiled",
        "in_keras.py fit xla accumulates",
        "in_keras.py fit several-at-once scaler",
        "in_keras.py tape own-schedule",
        "in_keras.py loop-in-function function",
        "in_jax.py accumulates compiled-start",
        "in_jax.py scan",
        "in_jax.py nnx",
    ],
)
def test_a_right_port_matches_in_its_loss_and_every_tensor(job_recording, port):
    result = lockstep.diff(job_recording, port)
    assert (result.verdict, result.power_through_step, result.message) == ("match", 6, ""), result
    assert [tensor.state for tensor in result.tensors] == ["right"] * 6
    assert [gate.outcome for gate in result.gates.values()] == ["passed", "passed"]
    assert result.power < 1e-3
    first = result.runs["port"].optimizers[-1]
    assert (first["learning_rate"], first["momentum"]) == pytest.approx((0.05, 0.9))


@pytest.mark.parametrize("reference", ["in_keras.py function", "in_jax.py nnx"])
def test_each_framework_can_be_the_reference(job_recording, reference):
    result = lockstep.diff(reference, job_recording)
    assert (result.verdict, result.method, result.power < 1e-3) == ("match", "pinned", True), result


@pytest.mark.parametrize(
    ("port", "step", "wrong"),
    [
        ("in_torch.py compiled fault-if-compiled", 1, 6),
        ("in_torch.py compiled-step fault-if-compiled", 1, 6),
        ("in_torch.py resumes loses-state", 4, 6),
        ("in_keras.py fit other-epsilon", 1, 6),
        ("in_jax.py late-fault", 4, 6),
    ],
)
def test_a_fault_is_caught_at_its_step(job_recording, port, step, wrong):
    result = lockstep.diff(job_recording, port)
    assert (result.verdict, result.first_divergence.step) == ("mismatch", step)
    assert sum(tensor.wrong for tensor in result.tensors) == wrong


def test_a_mismatch_shows_the_gradients_and_the_settings(job_recording):
    in_gradient = lockstep.diff(job_recording, "in_torch.py late-fault")
    worst, *others = in_gradient.tensors
    assert (in_gradient.first_divergence.step, worst.name) == (5, "3.bias")
    assert worst.gradient_gap == pytest.approx(0.01, rel=0.01)
    assert max(tensor.gradient_gap for tensor in others) < 1e-5
    in_rate = lockstep.diff(job_recording, "in_jax.py late-fault")
    assert max(tensor.gradient_gap for tensor in in_rate.tensors) < 1e-5
    assert (in_rate.causes, "the port has 0.05, 0.0495" in str(in_rate)) == (["schedule"], True)


def test_a_loss_that_alone_differs_is_no_mismatch(job_recording):
    result = lockstep.diff(job_recording, "in_torch.py accumulates divides-gradients")
    assert (result.verdict, "The loss was not judged" in result.message) == ("match", True)


def clips_every_step(loss_factor, gradient_factor, by_hand=False):
    import torch

    model = torch.nn.Linear(4, 3)
    optimizer = torch.optim.AdamW(model.parameters())
    for x in 10 * torch.randn(4, 8, 4):
        optimizer.zero_grad()
        (loss_factor * model(x).square().mean()).backward()
        for parameter in model.parameters():
            parameter.grad *= gradient_factor
        if by_hand:
            norm = torch.cat([own.grad.flatten() for own in model.parameters()]).norm()
            for parameter in model.parameters():
                parameter.grad /= norm.clamp(min=1)
        else:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()


def clips_in_tensorflow(loss_factor):
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    layer, optimizer = keras.layers.Dense(3), keras.optimizers.Adam()
    layer.build((8, 4))

    @tf.function
    def take_step(x):
        with tf.GradientTape() as tape:
            loss = loss_factor * tf.reduce_mean(layer(x) ** 2)
        gradients, _ = tf.clip_by_global_norm(tape.gradient(loss, layer.weights), 1.0)
        optimizer.apply(gradients, layer.weights)

    for x in 10 * np.random.default_rng(0).normal(size=(4, 8, 4)):
        take_step(x.astype("float32"))


def test_clipping_hides_no_wrong_loss():
    reference = partial(clips_every_step, 1, 1)
    wrong = lockstep.diff(reference, partial(clips_every_step, 0.8, 1))
    assert (wrong.verdict, wrong.fault_in, wrong.causes) == (
        "mismatch",
        "forward pass",
        ["loss-scale"],
    )
    assert lockstep.diff(reference, partial(clips_every_step, 0.8, 1.25)).verdict == "match"


def test_clipping_in_tensorflow_hides_no_wrong_loss():
    result = lockstep.diff(partial(clips_in_tensorflow, 1), partial(clips_in_tensorflow, 0.8))
    assert (result.verdict, result.causes) == ("mismatch", ["loss-scale"]), str(result)


def test_another_loss_behind_clipping_by_hand_is_no_match():
    reference = partial(clips_every_step, 1, 1, by_hand=True)
    result = lockstep.diff(reference, partial(clips_every_step, 0.8, 1, by_hand=True))
    assert (result.verdict, "0.8 times" in result.message) == ("inconclusive", True), str(result)


def prints_its_loss(keeps, rate=0.1, is_late=False):
    import torch

    model = torch.nn.Linear(4, 3)
    optimizer, shown = torch.optim.SGD(model.parameters(), rate), None
    for step, x in enumerate(torch.randn(6, 8, 4)):
        optimizer.zero_grad()
        (loss := model(x).square().mean()).backward()
        optimizer.step()
        if is_late:
            loss = model(x).square().mean().detach()
        shown = loss.item() if shown is None else keeps * shown + (1 - keeps) * loss.item()
        print(f"step {step}: loss {shown:.5f}")


def test_a_smoothed_loss_that_is_only_printed_is_pointed_out():
    reference, said = partial(prints_its_loss, 0), "the port prints a moving average"
    alone = lockstep.diff(reference, partial(prints_its_loss, 0.9))
    assert (alone.verdict, said in alone.message) == ("match", True), str(alone)
    beside_a_fault = lockstep.diff(reference, partial(prints_its_loss, 0.9, rate=0.2))
    assert beside_a_fault.causes == ["learning-rate", "loss-logging"]
    assert lockstep.diff(reference, partial(reference, rate=0.2)).causes == ["learning-rate"]


def test_a_loss_that_is_printed_after_the_update_is_pointed_out():
    result = lockstep.diff(partial(prints_its_loss, 0), partial(prints_its_loss, 0, is_late=True))
    assert result.verdict == "match"
    assert "the port prints other numbers than the losses that it trains on" in result.message


def test_a_moving_average_is_judged_and_one_on_a_single_side_is_named(job_recording):
    other = lockstep.diff("in_torch.py average", "in_torch.py average resumes faster-average")
    wrong = {tensor.name.split(".")[0] for tensor in other.tensors if tensor.wrong}
    assert (other.first_divergence.step, wrong) == (6, {"average"})
    alone = lockstep.diff(job_recording, "in_torch.py average")
    assert (alone.verdict, "average.0.weight" in alone.pairing.only_in_port) == ("mismatch", True)


def test_data_parallel_workers_share_their_files(job_recording, job_scripts, record_under_torchrun):
    workers = record_under_torchrun(f"{job_scripts}/in_torch.py ddp")
    assert lockstep.diff(job_recording, workers).verdict == "match"
    assert [path.name for path in workers.parent.iterdir()] == ["workers"]
    with pytest.raises(lockstep.InputError, match="Give it as the port"):
        lockstep.diff(workers, job_recording)


def test_functions_and_the_fixture(assert_trains_alike):
    def train(rate=0.1):
        import torch

        weights = torch.randn(5, requires_grad=True)  # in no module, and never seeded
        optimizer = torch.optim.SGD([weights], rate)
        for _ in range(4):
            optimizer.zero_grad()
            weights.sin().sum().backward()
            optimizer.step()

    assert [tensor.name for tensor in assert_trains_alike(train).tensors] == ["weights"]
    with pytest.raises(AssertionError, match=r"^mismatch, learning-rate"):
        assert_trains_alike(train, lambda: train(0.101))


@pytest.mark.parametrize("script", ["in_torch.py", "in_keras.py fit", "in_jax.py scan"])
def test_a_pin_reaches_the_next_forward_pass(job_scripts, script):
    """With every weight at zero the model says 0, so the loss is the labels' mean square."""
    with launching({}, {}, timeout=120) as launch:
        live = LiveScript(launch, "reference", Script.of(script), "cpu")
        pins = Pins(str(launch.scratch.path()), live.record(Plan(1)).tensors)
        pins.append({tensor.name: np.zeros(tensor.shape) for tensor in pins.tensors})
        run = live.record(Plan(2, steering=Steering(pins)))
    _, labels = runpy.run_path(job_scripts / "job.py")["BATCHES"][1]
    assert run.losses[1] == pytest.approx((labels**2).mean())


def test_what_an_eager_assignment_returns_is_not_kept():
    def train():
        import weakref

        import keras
        import tensorflow as tf

        weights, count = tf.Variable([1.0, 2.0]), tf.Variable(0.0)
        result = weakref.ref(count.assign_add(1))
        assert result() is None
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(weights))
        keras.optimizers.SGD(0.1).apply(tape.gradient(loss, [weights]), [weights])

    result = lockstep.diff(train)
    assert result.verdict == "match", str(result)
