"""Showing a result: in the terminal, and as a page."""

from typing import TypeVar

from lockstep.files import PathLike, writing
from lockstep.results import Shown

AnyResult = TypeVar("AnyResult", bound=Shown)


def deliver(result: AnyResult, report: PathLike | None) -> AnyResult:
    """Return a result, having written its page if one was asked for."""
    if report is not None:
        from lockstep.reporting.page import render

        with writing(report) as file:
            file.write(render(result))
    return result
