"""A result in the terminal."""

import io
import re
from typing import IO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lockstep.reporting.summary import summarise
from lockstep.wording import CONTROL_CHARACTERS

COLOURS = {"match": "green", "mismatch": "red", "error": "red", "inconclusive": "yellow"}
UNWRAPPED = 200  # the width where there is no terminal to fit


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit with 1, which means a mismatch."""
        self.quiet = True


def console_on(file: IO[str]) -> Console:
    return _Console(file=file, highlight=False)


def show(result: object, console: Console) -> None:
    """The setting, the tables, and last the verdict, where the eye lands."""
    if not console.is_terminal:
        console.width = UNWRAPPED
    summary = summarise(result)
    for line in summary.setting:
        console.print(plain(line), soft_wrap=True)
    for grid in (grid for grid in summary.grids if not grid.page_only):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for number, heading in enumerate(grid.header):
            table.add_column(plain(heading), justify="right" if number else "left", overflow="fold")
        is_one_more = len(grid.rows) - 1 == grid.terminal_rows  # that takes a line either way
        for row in grid.rows if is_one_more else grid.rows[: grid.terminal_rows]:
            table.add_row(*map(plain, row))
        if left_out := len(grid.rows) - table.row_count:
            table.add_row(f"and {left_out:,} more")
        console.print(plain(f"\n{grid.title}", "bold"), table)
    console.print()
    console.print(plain(summary.headline, f"bold {COLOURS[summary.tone]}"), soft_wrap=True)
    for label, text in summary.statements:
        console.print(plain(f"  {label}{': ' * bool(label)}", "bold") + plain(text), soft_wrap=True)


def plain(text: str, style: str = "") -> Text:
    """Users' text stays text: no markup, and no control character reaches the terminal."""
    return Text(re.sub(CONTROL_CHARACTERS, "�", text), style)


def captured(result: object) -> str:
    text = io.StringIO()
    show(result, Console(file=text, force_terminal=False, force_jupyter=False))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
