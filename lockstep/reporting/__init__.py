"""Showing a result: in the terminal, and as a page. Rich and Plotly load on first use."""

from typing import TypeVar

from lockstep.results import Shown, as_html, as_text
from lockstep.storage.files import PathLike, writing

AnyResult = TypeVar("AnyResult", bound=Shown)


def deliver(result: AnyResult, report: PathLike | None) -> AnyResult:
    """Return a result, having written its page if one was asked for."""
    if report is not None:
        from lockstep.reporting.page import render

        with writing(report) as file:
            file.write(render(result))
    return result


@as_text.register
def _text(result: Shown) -> str:
    from lockstep.reporting.terminal import captured

    return captured(result)


@as_html.register
def _html(result: Shown) -> str:
    from lockstep.reporting.page import embedded

    return embedded(result)
