"""One script on the CPU against itself on a real GPU."""

import shutil

import pytest

import lockstep

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no NVIDIA GPU")
MODELS = ["convnet", "recurrent", "transformer"]


@pytest.fixture
def against_cpu(job_scripts):
    def diff(model, ways, **options):
        script, devices = job_scripts / "on_device.py", {"reference": "cpu", "port": "gpu"}
        sides = f"{script} {model}", f"{script} {model} cuda {ways}"
        return lockstep.diff(*sides, device=devices, **options)

    return diff


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("ways", ["", "fused benchmark made-there"])
def test_a_script_that_is_moved_to_the_gpu_matches(against_cpu, model, ways):
    result = against_cpu(model, ways)
    assert (result.verdict, result.runs["port"].device) == ("match", "cuda:0"), str(result)
    assert result.gates["logic"].outcome == "passed", str(result)


@pytest.mark.parametrize("ways", ["compiled", "compiled graphs"])
def test_a_compiled_script_matches(against_cpu, ways):
    result = against_cpu("transformer", ways)
    assert result.verdict == "match", str(result)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "tf32"])
def test_a_narrower_port_matches_if_it_is_meant_to_be(against_cpu, model, dtype):
    result = against_cpu(model, f"{dtype} fused", dtype=dtype)
    assert result.verdict == "match", str(result)


@pytest.mark.parametrize("dtype", ["bfloat16", "tf32"])
def test_a_narrower_port_is_otherwise_named(against_cpu, dtype):
    result = against_cpu("transformer", dtype)
    assert result.causes == ["lower-precision"], str(result)
    assert f"--dtype {dtype}" in result.diagnoses[0].fix


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("fault", "step"), [("other-epsilon", 1), ("late-fault", 7)])
def test_a_small_fault_is_caught_under_autocast(against_cpu, model, fault, step):
    result = against_cpu(model, f"bfloat16 {fault}", dtype="bfloat16")
    assert (result.verdict, result.first_divergence.step) == ("mismatch", step), str(result)


@pytest.mark.parametrize("model", MODELS)
def test_a_script_on_the_gpu_matches_itself(job_scripts, model):
    """Some of a GPU's kernels add in another order at each run."""
    script = f"{job_scripts / 'on_device.py'} {model} cuda bfloat16"
    result = lockstep.diff(script, f"{script} fused", device="gpu")
    assert result.verdict == "match", str(result)


def test_jax_on_the_gpu_matches_pytorch_on_the_cpu(job_scripts):
    sides = job_scripts / "in_torch.py", job_scripts / "in_jax.py"
    result = lockstep.diff(*sides, device={"reference": "cpu", "port": "gpu"})
    assert result.verdict == "match", str(result)
