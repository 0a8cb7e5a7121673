"""Every example does what its first lines say."""

import shutil
import subprocess

import pytest

import lockstep

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "options", "causes"),
    [
        ("numpy_folded_bias", {}, []),
        ("torch_linear", {"optimizer": "adam", "batch_size": 8, "l2": 0.01}, []),
        ("keras_fit", {}, []),
        ("tf1_session", {}, []),
        ("broken", {}, ["stale-gradient"]),
        ("broken_ddp", {"workers": 3, "case": "example"}, ["mean-of-means"]),
    ],
)
def test_port(root, name, options, causes):
    result = lockstep.check(root / f"examples/{name}.py", **options)
    assert (result.verdict, result.causes) == ("mismatch" if causes else "match", causes), result


@pytest.mark.parametrize("model", ["softmax", "mlp", "convnet"])
def test_model_pair(root, model):
    result = lockstep.check(
        root / f"examples/models/{model}_tf.py",
        reference=root / f"examples/models/{model}_torch.py",
    )
    assert result.verdict == "match", result
    assert result.power_from_start < 1e-3


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
def test_c_trace(root, tmp_path, write):
    subprocess.run(["cc", root / "examples/trace.c", "-lm", "-o", tmp_path / "trace"], check=True)
    assert (
        lockstep.check(write("trace.csv", subprocess.check_output(tmp_path / "trace"))).verdict
        == "match"
    )
