"""Each backend runs in one worker for the whole session, as it does for users: never in pytest."""

import re
import shutil
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

from lockstep import Recipe
from lockstep.cases import example
from lockstep.checking.logistic.examination import observe
from lockstep.running.launcher import launching


def pytest_collection_modifyitems(config, items):
    """Where no GPU can be, one test per backend says so, and the rest are left out."""
    may_have_gpu = (
        shutil.which("nvidia-smi") or shutil.which("rocm-smi") or sys.platform == "darwin"
    )
    asked = config.getoption("--lockstep-device") or "auto"
    if asked == "cpu" or (asked == "auto" and not may_have_gpu):
        ours = (item for item in items if item.path.parent == Path(__file__).parent)
        left_out = {item for item in ours if re.search(r"[\[-]gpu[\]-]", item.name)}
        left_out -= {item for item in left_out if item.originalname == "test_probabilities"}
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session")
def launch(pytestconfig):
    """Opens a launcher, with the interpreters that --lockstep-python names."""
    given = pytestconfig.getoption("--lockstep-python") or []
    return partial(launching, dict(item.split("=", 1) for item in given), {}, timeout=600)


@pytest.fixture(scope="session")
def start_side(launch):
    with launch() as launcher:
        yield cache(launcher.backend)


@pytest.fixture(scope="session")
def placed(pytestconfig):
    """Put a side on a device. A missing GPU skips the test, unless a GPU was asked for."""
    asked = pytestconfig.getoption("--lockstep-device") or "auto"

    def place(side, device, workers=1):
        if asked not in ("auto", device) and side.name != "numpy":
            pytest.skip(f"--lockstep-device {asked} was given")
        side = replace(side, device=device)
        run = observe(side, example(Recipe(epochs=1, dtype="float32", workers=workers)))
        # A team needs a GPU for each worker, which a machine with one need not have.
        if run.error and "sees no GPU" in run.error and (asked == "auto" or workers > 1):
            pytest.skip(f"{side.name} sees no GPU for {workers} worker(s)")
        assert run.error is None
        assert (run.device == "cpu") == (device == "cpu")
        return side

    return place


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Apple's GPUs have no float64. A test that fails for that alone is skipped."""
    try:
        return (yield)
    except Exception as error:
        if "Apple's GPUs need --dtype float32" in str(error):
            pytest.skip("this GPU has no float64")
        raise


@pytest.fixture(scope="session")
def side_on(start_side, placed):
    return cache(lambda backend, device: placed(start_side(backend), device))


@pytest.fixture(params=["numpy-cpu", "tf-cpu", "torch-cpu", "tf-gpu", "torch-gpu"])
def side(request, side_on):
    return side_on(*request.param.split("-"))


@pytest.fixture(params=["float64", "float32"])
def dtype(request):
    return request.param


@pytest.fixture(params=["eager", "compiled"])
def mode(request):
    return request.param


@pytest.fixture(scope="session")
def exact():
    """The example in 60-digit arithmetic: a row per step, with the loss, w1, w2 and b."""
    path = Path(__file__).with_name("example_trajectory.csv")
    return np.loadtxt(path, delimiter=",", skiprows=1)[:, 1:]
