"""A table from any source, read a chunk at a time so that only the numbers are ever held whole."""

import math
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import lru_cache
from typing import TypeVar

import numpy as np
import polars as pl

from lockstep.tables.layout import Layout, Record, find_decimal
from lockstep.wording import listing
from lockstep_spec import Array, InputError

Item = TypeVar("Item")
MAX_COLUMNS = 20_000  # more than a spreadsheet holds
MAX_LEVELS = 1000  # each is a coefficient
MAX_FILE_BYTES = 40 << 30  # the most values, with all their digits


@dataclass(frozen=True)
class Chunk:
    cells: pl.DataFrame
    """Float64 or String columns, in the table's order."""
    lines: Array
    """Where each row is in its source, counted from 1."""


@dataclass(frozen=True)
class Table:
    headings: list[str]
    """Empty for a column that has none."""
    chunks: Callable[[Collection[int]], Iterator[Chunk]]
    """Called once, with the columns that may be delivered as numbers."""
    samples: list[list[str]]
    """Each column's first cells, as text."""
    line_word: str = "line"
    decimal: str | None = None
    notes: list[str] = field(default_factory=list)
    skips_empty_rows: bool = True
    index: list[int] = field(default_factory=list)
    """The columns that the file itself calls its index."""
    unusable: dict[int, str] = field(default_factory=dict)
    """The type of each column that holds neither numbers nor text."""
    expected_rows: int = 0
    """A guess, so that room can be set aside for them at once."""

    def __post_init__(self) -> None:
        if len(self.headings) > MAX_COLUMNS:
            raise InputError(
                f"{len(self.headings):,} columns are past the limit of {MAX_COLUMNS:,}."
            )

    @property
    def names(self) -> list[str]:
        return [heading or f"column{i + 1}" for i, heading in enumerate(self.headings)]

    def named(self, name: str) -> list[int]:
        """The columns of this name, or else of this name in another letter case or spacing."""
        exact = [i for i, own in enumerate(self.names) if own == name]
        return exact or [i for i, own in enumerate(self.names) if folded(own) == folded(name)]

    def find(self, wanted: object, option: str) -> int:
        """A column by its name or by its number, counted from 1."""
        text, names = str(wanted).strip(), self.names
        found = [] if isinstance(wanted, int) else self.named(text)
        if len(found) > 1:
            raise InputError(f"{len(found)} columns are named {text!r}: give {option} a number.")
        if found:
            return found[0]
        if text.isdecimal() and 1 <= int(text) <= len(names):
            return int(text) - 1
        close = "".join(f" Did you mean {name!r}?" for name in get_close_matches(text, names, 1))
        raise InputError(
            f"{option}: there is no column {text!r:.60}.{close} The columns, numbered from 1, are "
            f"{listing(names)}."
        )


def table_of(
    layout: Layout, chunks: Callable[[Collection[int]], Iterator[Chunk]], line_word: str = "line"
) -> Table:
    """The table that a layout describes."""
    header = layout.header
    headings = [header[i] if header else "" for i in layout.columns]
    samples = [[c[i] for _, c in layout.body if i < len(c)] for i in layout.columns]
    notes = []
    if layout.titles:
        notes.append(f"Passed over the title on {line_word} {listing(map(str, layout.titles))}.")
    if header is None:
        notes.append("There is no header, so the columns are named column1, column2 and so on.")
    return Table(headings, chunks, samples, line_word, find_decimal(layout.body), notes)


def chunk_of(records: Iterable[Record], layout: Layout, line_word: str = "line") -> Chunk:
    """Rows of text as a chunk. A value outside the table's columns is an error."""
    lines, rows = [], []
    width = layout.columns[-1] + 1
    gaps = sorted(set(range(width)) - set(layout.columns))
    for line, cells in records:
        cells += [""] * (width - len(cells))
        if outside := next(filter(None, [*(cells[i] for i in gaps), *cells[width:]]), None):
            raise InputError(
                f"{line_word.capitalize()} {line} has more values than the table's "
                f"{len(layout.columns)} columns: {outside!r:.40} belongs to none. Text or a number "
                "that holds the separator needs quotes."
            )
        lines.append(line)
        rows.append(cells)
    columns = {str(i): [cells[i] for cells in rows] for i in layout.columns}
    return Chunk(pl.DataFrame(columns, dict.fromkeys(columns, pl.String)), np.array(lines, int))


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The next is made on another thread while this one is used."""
    with ThreadPoolExecutor(1) as reader:
        pending = reader.submit(next, items, None)
        while (item := pending.result()) is not None:
            pending = reader.submit(next, items, None)
            yield item


@lru_cache(16 * MAX_LEVELS)  # each chunk brings the same spellings again
def level_key(text: str) -> tuple[float, str]:
    """Equal for spellings of one level or class. Numbers sort by value, and before words."""
    try:
        if text.strip().lstrip("+-").isdecimal():  # a float would merge ids above 2⁵³
            return int(text), ""
        return (number, "") if math.isfinite(number := float(text)) else (math.inf, folded(text))
    except ValueError:
        return math.inf, folded(text)


def folded(text: str) -> str:
    """The same for spellings that differ in case, spacing, Unicode form or a closing full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).lower().removesuffix(".")
