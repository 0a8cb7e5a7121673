"""The `assert_parity` fixture. Nothing else of Lockstep loads until a test uses it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

import lockstep

if TYPE_CHECKING:
    from lockstep.results import Result


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("lockstep").addoption(
        "--lockstep-device",
        choices=("auto", "cpu", "gpu"),
        help="The device for parity checks. With gpu, a missing GPU is a failure.",
    )


@pytest.fixture
def assert_parity(pytestconfig: pytest.Config) -> Callable[..., "Result"]:
    """Take the arguments of `lockstep.check`, and fail the test unless the verdict is `match`."""

    def check(port: Any, data: object = None, **options: Any) -> "Result":
        __tracebackhide__ = True
        device = pytestconfig.getoption("--lockstep-device")
        result = lockstep.check(port, data, **{"device": device} | options)
        if result.verdict != "match":
            # pytest's one-line summary shows the first line, so the verdict goes there too.
            raise AssertionError(f"{', '.join([result.verdict, *result.causes])}\n\n{result}")
        return result

    return check
