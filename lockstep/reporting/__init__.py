"""Showing a result: in the terminal, and as a page. Rich and Plotly load on first use."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from lockstep.findings import Failure
from lockstep.results import Result
from lockstep.storage.files import PathLike, writing
from lockstep.views import Shown, as_html, as_text
from lockstep_spec import LockstepError

HEAD_BYTES = 1000  # a page's title comes within these

Arguments = ParamSpec("Arguments")
AnyResult = TypeVar("AnyResult", bound=Shown)


def deliver(result: AnyResult, report: PathLike | None) -> AnyResult:
    """Return a result, having written its page if one was asked for."""
    if report is not None:
        from lockstep.reporting.page import render

        with writing(report) as file:
            file.write(render(result))
    return result


def reporting_errors(command: Callable[Arguments, AnyResult]) -> Callable[Arguments, AnyResult]:
    """So that bad input leaves an error at the `report` path, and not the last run's verdict."""

    @wraps(command)
    def run(*arguments: Arguments.args, **options: Arguments.kwargs) -> AnyResult:
        try:
            return command(*arguments, **options)
        except LockstepError as error:
            report = options.get("report")
            with suppress(LockstepError, OSError):  # the error may be that very path
                if isinstance(report, str | os.PathLike) and _is_free_or_ours(Path(report)):
                    deliver(Result(Failure(), str(error)), report)
            raise

    return run


def _is_free_or_ours(path: Path) -> bool:
    """The command may have failed before it could tell that the path is one of its inputs."""
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        return b"<title>Lockstep" in file.read(HEAD_BYTES)


@as_text.register
def _text(result: Shown) -> str:
    from lockstep.reporting.terminal import captured

    return captured(result)


@as_html.register
def _html(result: Shown) -> str:
    from lockstep.reporting.page import embedded

    return embedded(result)
