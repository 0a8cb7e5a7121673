"""The fixtures. Nothing else of Lockstep loads until a test uses one."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

import lockstep

if TYPE_CHECKING:
    from lockstep.results import Result


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lockstep")
    group.addoption(
        "--lockstep-python",
        action="append",
        metavar="NAME=PATH",
        help="Run one side in another environment: port, reference, or in parity_tests a backend.",
    )
    group.addoption(
        "--lockstep-device",
        choices=("auto", "cpu", "gpu"),
        help="The device for parity checks. With gpu, a missing GPU is a failure.",
    )


@pytest.fixture
def assert_parity(request: pytest.FixtureRequest) -> Callable[..., "Result"]:
    """Take the arguments of `lockstep.check`, and fail the test unless the verdict is `match`."""

    def check(port: Any, data: object = None, **options: Any) -> "Result":
        __tracebackhide__ = True
        sides = ("port=", "reference=") if options.get("reference") else ("port=",)
        return _required(lockstep.check(port, data, **_chosen(request, sides) | options), request)

    return check


@pytest.fixture
def assert_trains_alike(request: pytest.FixtureRequest) -> Callable[..., "Result"]:
    """Take the arguments of `lockstep.diff`, and fail the test unless the verdict is `match`."""

    def diff(reference: Any, port: Any = None, **options: Any) -> "Result":
        __tracebackhide__ = True
        sides = {"reference=": reference, "port=": port or reference}
        runnable = (name for name, side in sides.items() if not os.path.isdir(str(side)))  # noqa: PTH112 (a line may be too long for a path)
        chosen = _chosen(request, tuple(runnable))
        return _required(lockstep.diff(reference, port, **chosen | options), request)

    return diff


def _chosen(request: pytest.FixtureRequest, sides: tuple[str, ...]) -> dict[str, Any]:
    """The options that pytest's command line gives."""
    given = request.config.getoption("--lockstep-python") or []
    python = [item for item in given if item.startswith(sides)] or None
    return {"device": request.config.getoption("--lockstep-device"), "python": python}


def _required(result: "Result", request: pytest.FixtureRequest) -> "Result":
    __tracebackhide__ = True
    if result.verdict != "match":
        # pytest's one-line summary shows the first line, so the verdict goes there too.
        raise AssertionError(f"{', '.join([result.verdict, *result.causes])}\n\n{result}")
    request.node.user_properties.append(("lockstep", _worth(result)))
    return result


def _worth(match: "Result") -> str:
    from lockstep.reporting.terminal import plain
    from lockstep.reporting.verdict import tally, unjudged

    left_out = "".join(f" Not judged: {text}" for text in unjudged(match))
    return plain(f"power {match.power:.1e}. Tensors: {tally(match)}{left_out}").plain


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """A test that passes shows no output, so say here what each match was worth."""
    reports = terminalreporter.stats.get("passed", [])
    lines = [
        f"{report.nodeid}: {value}"
        for report in reports
        for name, value in report.user_properties
        if name == "lockstep"
    ]
    if lines:
        terminalreporter.section("lockstep")
        terminalreporter.line("\n".join(lines))
