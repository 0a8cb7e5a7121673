"""What summaries are made of, and the phrases that several of them share."""

import math
from dataclasses import dataclass, field

from lockstep.results import Understood
from lockstep_spec import Recipe

MOST_TABLE_ROWS = 5000  # on a page: more would make it slow to open
TENSORS_SHOWN = 5  # in the terminal, where a mismatch should fit on one screen
PARAMETERS_SHOWN = 12  # about a line of names


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    rows: list[list[str]]
    page_only: bool = False
    terminal_rows: int | None = None
    """How many rows the terminal shows, if not all."""
    page_rows: list[list[str]] | None = None
    """What the page shows in place of `rows`, since it can scroll."""


@dataclass(frozen=True)
class Summary:
    setting: list[str]
    """What was run."""
    grids: list[Grid]
    tone: str
    """A verdict, which chooses the colour."""
    headline: str
    statements: list[tuple[str, str]] = field(default_factory=list)
    """Each with a label, which may be empty."""


def described(data: Understood) -> list[str]:
    names = ", ".join(data.features[:PARAMETERS_SHOWN]) + ", …" * (
        len(data.features) > PARAMETERS_SHOWN
    )
    features = f"{len(data.features):,} feature{'s' * (len(data.features) != 1)}"
    line = f"{data.source}: {data.rows:,} rows, {features} ({names})"
    if data.target is not None:
        line += f"; target {data.target}, positive class {data.positive}"
    return [line, *data.notes]


def recipe_words(recipe: Recipe, rate: str | None = None) -> str:
    parts = [
        recipe.loss,
        f"{recipe.optimizer} at {rate or f'rate {recipe.learning_rate:g}'}",
        f"{recipe.epochs:,} epochs",
        recipe.batch_size and f"batches of {recipe.batch_size:,}",
        recipe.shuffle_seed is not None and f"shuffled with seed {recipe.shuffle_seed}",
        recipe.l2 and f"l2 {recipe.l2:g}",
        recipe.mode == "compiled" and "compiled",
        recipe.workers > 1 and f"{recipe.workers} workers",
    ]
    return ", ".join(str(part) for part in parts if part)


def percent(share: float | None) -> str:
    if share is None:
        return ""
    if not math.isfinite(share):
        return "not finite"
    return f"{share:.1%}" if share <= 1 else f"{share:.2g}×"
