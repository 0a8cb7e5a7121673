"""Each pair in examples/scripts matches as it stands, and a fault in it is caught at its step."""

import shutil
from functools import cache
from pathlib import Path

import pytest

import lockstep

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_a_copy(root, tmp_path, monkeypatch):
    """The examples save models and checkpoints. None of that may reach their folder."""
    folder = shutil.copytree(root / "examples/scripts", tmp_path, dirs_exist_ok=True)
    before = {path.name for path in folder.iterdir()}
    monkeypatch.chdir(folder)
    yield
    assert {path.name for path in folder.iterdir()} - before <= {
        "faulty.py",
        "workers",
        "__pycache__",
    }


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A reference that several ports share is run only once."""

    @cache
    def record(script):
        return lockstep.record(script, tmp_path_factory.mktemp("reference")).output

    return record


def with_fault(script, right, wrong):
    text = Path(script).read_text()
    assert text.count(right) == 1
    Path("faulty.py").write_text(text.replace(right, wrong))
    return "faulty.py"


def wrong_step(result):
    assert result.verdict == "mismatch", result
    return result.first_divergence.step


def test_pytorch_against_stock_keras():
    result = lockstep.diff("convnet_torch.py", "convnet_keras.py")
    assert (result.verdict, result.power_through_step) == ("match", 10), result
    assert [tensor.state for tensor in result.tensors] == ["right"] * 10
    assert result.pairing.tensors["7.weight"] == ["sequential/dense/kernel"]
    first = result.pairing.starts[0]  # uniform within 1/√27 in PyTorch, and √(6/99) in Keras
    assert (first.name, first.reference_spread, first.port_spread) == (
        "0.weight",
        pytest.approx(27**-0.5 / 3**0.5, rel=0.1),
        pytest.approx((6 / 99) ** 0.5 / 3**0.5, rel=0.1),
    )


@pytest.mark.parametrize(
    ("right", "wrong", "step"),
    [("momentum=0.9", "momentum=0.89", 2), ('16, 3, activation="relu"', "16, 3", 1)],
    ids=["momentum", "no-activation"],
)
def test_a_fault_in_keras(recorded, right, wrong, step):
    port = with_fault("convnet_keras.py", right, wrong)
    assert wrong_step(lockstep.diff(recorded("convnet_torch.py"), port)) == step


def test_a_transformer_against_flax(recorded):
    result = lockstep.diff("transformer_torch.py", "transformer_flax.py")
    assert (result.verdict, result.power < 0.01) == ("match", True), result
    fused = result.pairing.tensors["blocks.1.self_attn.in_proj_weight"]
    assert [name.split("/")[::2] for name in fused] == [
        ["Block_1", k] for k in ("query", "key", "value")
    ]
    assert [tensor.name for tensor in result.tensors if tensor.still_from == 1] == [
        f"blocks.{block}.self_attn.in_proj_bias[32:64]" for block in (0, 1)
    ]
    assert {tensor.state for tensor in result.tensors} == {"right"}
    port = with_fault("transformer_flax.py", "approximate=False", "approximate=True")
    assert wrong_step(lockstep.diff(recorded("transformer_torch.py"), port)) == 1


@pytest.mark.parametrize(
    ("port", "right", "wrong", "step"),
    [
        ("gpt_trainer.py", "num_train_epochs=1", "num_train_epochs=2", 5),
        ("gpt_lightning.py", '"interval": "step"', '"interval": "epoch"', 2),
    ],
    ids=["trainer", "lightning"],
)
def test_a_trainer_against_a_plain_loop(recorded, port, right, wrong, step):
    result = lockstep.diff(recorded("gpt_loop.py"), port)
    assert (result.verdict, result.power_through_step) == ("match", 10), result
    faulty = lockstep.diff(recorded("gpt_loop.py"), with_fault(port, right, wrong))
    assert wrong_step(faulty) == step
    own, true = (run.optimizers[0]["learning_rate"] for run in faulty.runs.values())
    assert own != true


def test_two_fsdp_workers_against_one_process(recorded, record_under_torchrun):
    result = lockstep.diff("transformer_torch.py", record_under_torchrun("transformer_fsdp.py"))
    assert (result.verdict, result.power_through_step) == ("match", 10), result
    same_rows = with_fault(
        "transformer_fsdp.py", "x[rank::workers]), y[rank::workers]", "x[::2]), y[::2]"
    )
    assert (
        wrong_step(
            lockstep.diff(recorded("transformer_torch.py"), record_under_torchrun(same_rows))
        )
        == 1
    )
