"""The options that commands share, each declared once."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Option

Command = TypeVar("Command", bound=Callable[..., None])


def flag(
    name: str, kind: Any, metavar: str | None, help: str, *spellings: str
) -> Callable[[str], inspect.Parameter]:
    def in_panel(panel: str) -> inspect.Parameter:
        names = spellings or [f"--{name.replace('_', '-')}"]
        option = Option(
            *names, metavar=metavar or " ", help=help, rich_help_panel=panel, show_default=False
        )
        annotation = Annotated[kind | None, option]
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )

    return in_panel


def panel(title: str, *flags: Callable[[str], inspect.Parameter]) -> list[inspect.Parameter]:
    return [make(title) for make in flags]


def with_flags(*panels: list[inspect.Parameter]) -> Callable[[Command], Command]:
    """Give a command these options. They arrive in its `**options`."""

    def decorate(command: Command) -> Command:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        command.__signature__ = inspect.Signature(own + [p for flags in panels for p in flags])  # type: ignore[attr-defined]
        return command

    return decorate


RECIPE = panel(
    "Recipe",
    flag("lr", float, "RATE", "Learning rate. Default: 8 on the example, a safe one on DATA."),
    flag("epochs", int, "N", "Passes over the data. Default: 20."),
    flag("loss", str, "NAME", "cross-entropy (default) or squared."),
    flag("optimizer", str, "NAME", "sgd (default), momentum or adam."),
    flag("batch_size", int, "N", "Rows per update. Default: all."),
    flag("shuffle_seed", int, "SEED", "Shuffle the rows for each epoch."),
    flag("l2", float, "STRENGTH", "Add (l2 / 2)·‖w‖² to the mean loss."),
    flag("init_weights", str, "W1,W2", "Starting weights, as in --init-weights=-4,29."),
    flag("init_bias", float, "B", "Starting bias."),
    flag("init_seed", int, "SEED", "Draw one random start for all."),
)
RUNNING = panel(
    "Where and how",
    flag(
        "dtype",
        str,
        "NAME",
        "float64 (default) or float32. With --reference, also bfloat16, float16 or tf32.",
    ),
    flag("device", list[str], "DEVICE", "auto (default), cpu or gpu. NAME=gpu sets one side's."),
    flag("python", list[str], "NAME=PATH", "Run one side in another environment."),
    flag(
        "timeout",
        float,
        "SECONDS",
        "The longest that one step may take. Default: 60, more for large data.",
    ),
)
SCALING = panel(
    "Where and how",
    flag("mode", str, "NAME", "eager or compiled."),
    flag("workers", int, "N", "Data-parallel workers."),
)
SCRIPTS = panel(
    "Where and how",
    flag("steps", int, "N", "Stop after N updates. Default: 10, or all that a recording holds."),
    flag("device", list[str], "DEVICE", "auto (default), cpu or gpu. NAME=gpu sets one side's."),
    flag("python", list[str], "NAME=PATH", "Run one side in another environment."),
    flag("timeout", float, "SECONDS", "The longest that one step may take. Default: 300."),
)
NARROWER = panel(
    "Where and how",
    flag("dtype", str, "NAME", "The port is meant to be this narrow: bfloat16, float16 or tf32."),
)
STEPS = panel("Recipe", flag("steps", int, "N", "Stop after N updates. Default: the whole run."))
COLUMNS = panel(
    "Reading DATA",
    flag("target", str, "COLUMN", "By name or number. Default: the last."),
    flag("features", list[str], "A,B", "By name or number. Default: all others."),
    flag("exclude", list[str], "A,B", "Columns to leave out."),
    flag("categorical", list[str], "A,B", "Columns to one-hot although they hold numbers."),
    flag("positive", str, "VALUE", "The positive class. Default: the later in sorted order."),
    flag("standardize", bool, None, "Give each feature mean 0 and spread 1."),
)
READING = panel(
    "Reading DATA",
    flag("drop_missing", bool, None, "Drop rows with a missing value or stray text."),
    flag("encoding", str, "NAME", "Of a text file. Default: UTF-8."),
    flag("decimal", str, "MARK", "A point or a comma, where the file does not show which."),
    flag(
        "header", bool, None, "Where the file does not show if it has one.", "--header/--no-header"
    ),
    flag("sheet", str, "NAME", "Of a workbook. Default: the first visible."),
)
JSON = panel("Output", flag("json", bool, None, "Print the result as JSON."))
REPORT = panel("Output", flag("report", Path, "PAGE.html", "Write a page with pictures."))
SAVE = panel("Output", flag("save", Path, "DIR", "Write a trace file per run, to check later."))
