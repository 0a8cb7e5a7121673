"""Each backend runs in one worker for the whole session, as it does for users: never in pytest."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from lockstep import Recipe
from lockstep.cases import example
from lockstep.checking.logistic.examination import observe
from lockstep.running.launcher import launching


@pytest.fixture(scope="session")
def start_side():
    with launching({}, {}, timeout=600) as launch:
        yield cache(launch.backend)


@pytest.fixture(scope="session")
def placed(pytestconfig):
    """Put a side on a device. A missing GPU skips the test, unless a GPU was asked for."""
    asked = pytestconfig.getoption("--lockstep-device") or "auto"

    def place(side, device, workers=1):
        if asked not in ("auto", device) and side.name != "numpy":
            pytest.skip(f"--lockstep-device {asked} was given")
        side = replace(side, device=device)
        run = observe(side, example(Recipe(epochs=1, workers=workers)))
        if run.error and "sees no GPU" in run.error and asked == "auto":
            pytest.skip(f"{side.name} sees no GPU for this")
        assert run.error is None
        assert (run.device == "cpu") == (device == "cpu")
        return side

    return place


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
