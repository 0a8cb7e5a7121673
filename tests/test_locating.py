"""A mismatch is placed in its pass, its layer and its line, by value alone."""

from functools import partial
from pathlib import Path

import pytest

import lockstep
from lockstep import Recipe
from lockstep.cases import suite
from tests import blocks
from tests.blocks import in_flax, in_keras, in_torch, set_up

pytestmark = pytest.mark.slow

FORWARD, BACKWARD = "forward pass", "backward pass"
IN_EVERY_FRAMEWORK = {
    "epsilon": (FORWARD, "1/norm"),
    "activation": (FORWARD, "1"),
    "no-residual": (FORWARD, "1/down"),
    "flatten": (FORWARD, None),
    "scaled-data": ("data", None),
    "detach": (BACKWARD, "1"),
    "backward": (BACKWARD, "1"),
}
IN_PYTORCH = {
    "no-activation": (FORWARD, "1/up"),
    "extra": (FORWARD, "1"),
    "late": (FORWARD, "1"),
    "smoothing": (FORWARD, None),
    "own-mean": (FORWARD, None),
    "shifted-labels": ("data", None),
    "hook": (BACKWARD, "1"),
    "parameter-hook": (BACKWARD, "1/up"),
}


def assert_placed(result, fault, stage, layer):
    assert (result.verdict, result.fault_in) == ("mismatch", stage), str(result)
    place = result.location.port
    line = Path(blocks.__file__).read_text().splitlines()[place.line - 1]
    assert Path(place.file).name == "blocks.py"
    assert fault in line.partition("  # ")[2].split(), str(result)
    assert layer is None or place.module.replace(".", "/").endswith(layer), str(result)
    assert set(result.causes) <= {
        "different-data" * (stage == "data"),
        "frozen-parameter" * (fault == "detach"),
        "gradient-clipping" * (fault == "clipped"),
    }


@pytest.mark.parametrize("fault", IN_EVERY_FRAMEWORK)
@pytest.mark.parametrize("train", [in_torch, in_keras, in_flax])
def test_a_fault_is_placed_across_frameworks(checked, train, fault):
    result = checked(partial(train, fault=fault), in_torch, *set_up())
    assert_placed(result, fault, *IN_EVERY_FRAMEWORK[fault])


@pytest.mark.parametrize("fault", IN_PYTORCH)
def test_more_faults_are_placed(checked, fault):
    result = checked(partial(in_torch, fault=fault), in_torch, *set_up())
    assert_placed(result, fault, *IN_PYTORCH[fault])


@pytest.mark.parametrize(
    "fault", ["epsilon", "flatten", "scaled-data", "late", "backward", "parameter-hook"]
)
def test_a_fault_is_placed_under_accumulation(checked, fault):
    result = checked(partial(in_torch, fault=fault, parts=4), in_torch, *set_up())
    assert_placed(result, fault, *(IN_EVERY_FRAMEWORK | IN_PYTORCH)[fault])


@pytest.mark.parametrize(("fault", "causes"), [("cleared", []), ("clipped", ["gradient-clipping"])])
def test_gradients_that_change_between_micro_batches_are_placed(checked, fault, causes):
    result = checked(partial(in_torch, fault=fault, parts=4), in_torch, *set_up())
    assert_placed(result, fault, BACKWARD, None)
    assert result.causes == causes
    assert "a second fault" not in str(result)


def test_both_places_give_the_settings_that_differ(checked):
    result = checked(partial(in_keras, fault="epsilon"), in_torch, *set_up())
    shown = result.to_json()["location"]
    assert (shown["reference"]["operation"], shown["reference"]["settings"]) == (
        "layer_norm",
        {"eps": 1e-5},
    )
    assert (shown["port"]["operation"], shown["port"]["settings"]) == (
        "LayerNormalization",
        {"epsilon": 1e-6},
    )
    assert ", in the forward pass (judged" in str(result)
    assert "agree up to the input of block1/norm" in str(result)


def test_equal_values_in_another_order_are_called_so(checked):
    wrong = checked(partial(in_flax, fault="flatten"), in_torch, *set_up())
    assert "a transpose, reshape or flatten is wrong" in wrong.location.message
    other = checked(partial(in_flax, fault="activation"), in_torch, *set_up())
    assert "another order" not in other.location.message


def test_a_fault_that_needs_compilation_says_so_and_blames_no_line(checked):
    result = checked(partial(in_torch, fault="if-compiled", compiled=True), in_torch, *set_up())
    assert (result.only_with, result.location) == ("the port compiled", None), str(result)
    assert "disappears when compilation is off" in str(result)
    plain = checked(partial(in_torch, fault="extra", compiled=True), in_torch, *set_up())
    assert (plain.only_with, plain.location.port.module) == (None, "blocks.1")


def logistic_in_torch(problem, recipe, fault):
    import torch

    x, y = torch.tensor(problem.features), torch.tensor(problem.labels)
    w, b = (torch.tensor(own, requires_grad=True) for own in problem.start.values())
    optimizer = torch.optim.SGD([w, b], recipe.learning_rate)
    for _ in range(recipe.epochs):
        z = x @ w + b
        z = z.sigmoid() if fault == "double-sigmoid" else z
        loss = torch.nn.functional.binary_cross_entropy_with_logits(z, y)  # double-sigmoid
        optimizer.zero_grad() if fault != "stale-gradient" else None
        loss.backward()
        optimizer.step()  # stale-gradient
        yield loss.detach(), {"weights": w, "bias": b}


def logistic_in_tf(problem, recipe, fault):
    import tensorflow as tf

    w, b = map(tf.Variable, problem.start.values())

    @tf.function
    def take_step(x, y):
        with tf.GradientTape() as tape:
            z = tf.linalg.matvec(x, w) + b
            z = tf.sigmoid(z)
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(y, z))  # double-sigmoid
        for variable, gradient in zip((w, b), tape.gradient(loss, (w, b)), strict=True):
            variable.assign_sub(recipe.learning_rate * gradient)
        return loss

    for _ in range(recipe.epochs):
        yield take_step(problem.features, problem.labels), {"weights": w, "bias": b}


@pytest.mark.parametrize(
    ("train", "fault"),
    [
        (logistic_in_torch, "double-sigmoid"),
        (logistic_in_torch, "stale-gradient"),
        (logistic_in_tf, "double-sigmoid"),
    ],
)
def test_logistic_regression_gets_its_line_too(judged, train, fault):
    finding, _ = judged(partial(train, fault=fault), suite(Recipe()))
    assert finding.causes == [fault]
    place = finding.location.port
    assert place.source[place.line].endswith(f"# {fault}"), finding.location


def two_epochs(drops_last):
    import torch

    model = torch.nn.Sequential(
        torch.nn.Embedding(20, 8), torch.nn.Flatten(), torch.nn.Linear(48, 3)
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    data = torch.utils.data.TensorDataset(torch.randint(20, (72, 6)), torch.randint(3, (72,)))
    for _ in range(2):
        for tokens, labels in torch.utils.data.DataLoader(data, 32, drop_last=drops_last):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(tokens), labels).backward()
            optimizer.step()


@pytest.mark.parametrize("dropping_side", ["port", "reference"])
def test_a_last_batch_that_one_side_drops_is_other_data(dropping_side):
    sides = (partial(two_epochs, side == dropping_side) for side in ("reference", "port"))
    result = lockstep.diff(*sides, steps=4)
    assert (result.first_divergence.step, result.fault_in) == (3, "data"), str(result)
    assert f"the {dropping_side} has 192 values" in result.diagnoses[0].detail
