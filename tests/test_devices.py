"""`--device` binds a user's code. There is no GPU here, so these use stand-ins for one."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import impl_numpy
import lockstep
from lockstep import Recipe
from lockstep.cases import example
from lockstep.recording.tensors import device_of
from lockstep.running.launcher import launching
from lockstep.running.requests import Predict


class OnDevice:
    """An array that says where it lives."""

    def __init__(self, values, device):
        self.values, self.device, self.dtype = values, device, values.dtype

    def __array__(self, dtype=None, copy=None):
        return np.array(self.values)


def port_on(**devices):
    """A port in a framework that sees a GPU. A tensor with no device is a NumPy copy."""

    def train(problem, recipe):
        sys.modules["jax"] = SimpleNamespace(default_backend=lambda: "gpu", __version__="0")
        for loss, tensors in impl_numpy.train(problem, recipe):
            yield loss, {k: OnDevice(v, devices[k]) if devices else v for k, v in tensors.items()}

    return train


@pytest.mark.parametrize(
    ("asked", "devices", "said"),
    [
        ("gpu", {"weights": "cpu", "bias": "cpu"}, "some parameters are on the CPU"),
        ("gpu", {"weights": "cuda:0", "bias": "cpu"}, "some parameters are on the CPU"),
        ("gpu", {}, "NumPy copies show no device"),
        ("cpu", {"weights": "mps:0", "bias": "mps:0"}, "the tensors are on mps:0"),
    ],
)
def test_tensors_that_are_not_on_the_device_are_an_error(asked, devices, said):
    result = lockstep.check(port_on(**devices), case="example", device=asked)
    assert (result.verdict, said in result.message) == ("error", True)


def test_the_device_is_reported_only_where_it_is_known():
    known = lockstep.check(port_on(weights="cuda:0", bias="cuda:0"), case="example", device="gpu")
    unknown = lockstep.check(port_on(), case="example")
    assert [(r.verdict, r.runs["port"].device) for r in (known, unknown)] == [
        ("match", "cuda:0"),
        ("match", None),
    ]
    assert "on a device that it does not show" in str(unknown)


def test_a_reference_on_a_gpu_can_be_measured():
    both, problem = port_on(weights="cuda:0", bias="cuda:0"), example(Recipe()).problem
    result = lockstep.check(both, problem, reference=both, device="gpu", epochs=3)
    assert (result.verdict, result.runs["reference"].device) == ("match", "cuda:0")


def test_a_fault_that_needs_the_gpu_says_so():
    def port(problem, recipe):
        if recipe.device == "cpu":
            return port_on(weights="cpu", bias="cpu")(problem, recipe)
        wrong = replace(recipe, learning_rate=1.01 * recipe.learning_rate)
        return port_on(weights="cuda:0", bias="cuda:0")(problem, wrong)

    def on_cpu(problem, recipe):
        return impl_numpy.train(problem, replace(recipe, device="cpu"))

    problem, devices = example(Recipe()).problem, {"reference": "cpu"}
    result = lockstep.check(port, problem, reference=on_cpu, device=devices, epochs=3)
    assert (result.only_with, result.causes) == ("the port on cuda:0", []), str(result)
    assert "disappears when it runs on the CPU" in str(result)


def test_a_keras_variable_is_asked_through_its_value():
    variable = type("Variable", (), {"__module__": "keras.src.backend"})()
    variable.value = SimpleNamespace(device="/job:localhost/replica:0/task:0/device:GPU:0")
    assert device_of(variable) == "gpu:0"


def test_a_users_worker_starts_with_the_backends_settings(write):
    lines = [
        "import os, impl_numpy",
        "def train(problem, recipe):",
        "    import tensorflow as tf, torch",
        "    assert not tf.config.experimental.tensor_float_32_execution_enabled()",
        "    assert not torch.backends.cudnn.allow_tf32",
        "    assert os.environ['TF_FORCE_GPU_ALLOW_GROWTH'] == 'true'",
        "    assert os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'] == 'false'",
        "    assert os.environ['CUDA_VISIBLE_DEVICES'] == ''",
        "    return impl_numpy.train(problem, recipe)",
    ]
    result = lockstep.check(write("port.py", "\n".join(lines)), case="example", device="cpu")
    assert result.verdict == "match", result.message


def test_tensorflow_predicts_on_the_device_of_its_features(write):
    lines = [
        "import tensorflow as tf",
        "two = [tf.config.LogicalDeviceConfiguration()] * 2",
        "(cpu,) = tf.config.list_physical_devices('CPU')",
        "tf.config.set_logical_device_configuration(cpu, two)",
        "import impl_numpy, impl_tf",
        "def train(problem, recipe):",
        "    with tf.device('CPU:1'):",
        "        given = [tf.identity(own) for own in (problem.features, *problem.start.values())]",
        "    assert impl_tf.probabilities(*given).device.endswith('CPU:1')",
        "    return impl_numpy.train(problem, recipe)",
    ]
    result = lockstep.check(write("port.py", "\n".join(lines)), case="example")
    assert result.verdict == "match", result.message


def test_a_dead_pipe_as_windows_reports_it_is_a_lost_worker(monkeypatch):
    def refuse(stream, message):
        raise OSError(22, "Invalid argument")

    monkeypatch.setattr("lockstep.running.wire.send", refuse)
    with (
        launching({}, {}, timeout=10) as launch,
        pytest.raises(lockstep.LockstepError, match="numpy"),
    ):
        launch.backend("numpy").work(Predict, example(Recipe()).problem, Recipe())
