"""From a table's cells to numbers and categories. No row vanishes unreported."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from lockstep.tables.dataset import MAX_VALUES, require_size
from lockstep.tables.layout import MISSING, is_missing, is_number_like
from lockstep.tables.table import MAX_LEVELS, Chunk, Table, level_key, read_ahead
from lockstep.wording import listing
from lockstep_spec import Array, InputError

LINES_SHOWN = 5
SPELLINGS_PER_LEVEL = 4  # in letter case and spacing: more than even typed data has


@dataclass
class Categories:
    """A text column. Cells with the same `level_key` are one level."""

    levels: dict[tuple[float, str], str] = field(default_factory=dict)
    """Each level's key, and the first of its spellings in sorted order."""
    _numbers: dict[tuple[float, str], int] = field(default_factory=dict)

    def encode(self, cells: pl.Series) -> Array:
        """Each cell's level, counted in order of appearance. NaN where it is missing."""
        codes = {}
        for cell in cells.drop_nulls().unique().sort():
            if not is_missing(cell.strip()):
                key = level_key(cell)
                self.levels[key] = min(self.levels.get(key, cell.strip()), cell.strip())
                codes[cell] = float(self._numbers.setdefault(key, len(self._numbers)))
        if not codes:
            return np.full(len(cells), np.nan)
        return cells.replace_strict(codes, default=None, return_dtype=pl.Float64).to_numpy()

    def spellings(self, codes: Array) -> dict[int, str]:
        """The levels that occur among the codes."""
        keys = list(self._numbers)
        present = np.flatnonzero(np.bincount(codes[codes >= 0].astype(int)))
        return {code: self.levels[keys[code]] for code in present.tolist()}


@dataclass(frozen=True)
class Cells:
    """Some rows of some columns of a table."""

    values: Array
    """Rows by features. A text column holds the numbers of its levels."""
    target: Array
    lines: Array
    kept: pl.DataFrame
    """The columns that were asked for as they are written."""


@dataclass
class CellReader:
    """Reads the features and the target: those in `text` as categories, and the rest as numbers."""

    table: Table
    features: list[int]
    target: int | None
    text: set[int]
    drop_missing: bool
    target_required: bool = True
    keep: Sequence[int] = ()

    categories: dict[int, Categories] = field(default_factory=lambda: defaultdict(Categories))
    """By the column's number in the table."""
    dropped: int = 0
    _first_dropped: list[int] = field(default_factory=list)
    _empty: int = 0

    @property
    def notes(self) -> list[str]:
        """On the rows that were read so far."""
        notes = [f"Passed over {self._empty:,} empty row(s)."] if self._empty else []
        if self.dropped:
            lines = listing(map(str, self._first_dropped), LINES_SHOWN, self.dropped)
            notes.append(
                f"Dropped {self.dropped:,} row(s) with a missing value or stray text, on "
                f"{self.table.line_word} {lines}."
            )
        return notes

    def whole(self) -> Cells:
        """Memory that is set aside but never written to is not taken."""
        width, filled, targets, lines = len(self.features), 0, [], []
        values = np.empty((min(self.table.expected_rows, MAX_VALUES // width), width))
        for cells in self.blocks():
            first, filled = filled, filled + len(cells.lines)
            require_size(filled, width)
            if filled > len(values):
                values.resize((filled, width), refcheck=False)  # in place
            values[first:filled] = cells.values
            targets.append(cells.target.copy())
            lines.append(cells.lines)
        values.resize((filled, width), refcheck=False)
        return Cells(values, np.concatenate(targets), np.concatenate(lines), pl.DataFrame())

    def blocks(self) -> Iterator[Cells]:
        table, width = self.table, len(self.features)
        wanted = [*self.features, *([] if self.target is None else [self.target])]
        required = wanted if self.target_required else self.features
        _require_usable(table, [*required, *self.keep])
        for chunk in read_ahead(table.chunks(set(wanted) - self.text - set(self.keep))):
            columns = chunk.cells.get_columns()
            for i in self.text.intersection(required):
                _require_few_values(table.names[i], columns[i])
            block = pl.DataFrame({
                str(i): self.categories[i].encode(columns[i]) if i in self.text
                else to_numbers(columns[i], table.decimal)
                for i in wanted
            }).to_numpy()  # fmt: skip
            kept = pl.DataFrame({table.names[i]: columns[i].fill_null("") for i in self.keep})
            lines = chunk.lines
            if not np.isfinite(block[:, : len(required)]).all():
                good = self._good_rows(chunk, block[:, : len(required)], required)
                block, lines = block[good], lines[good]
                kept = kept.filter(good) if self.keep else kept
            yield Cells(block[:, :width], block[:, width:].reshape(-1), lines, kept)

    def _good_rows(self, chunk: Chunk, block: Array, columns: list[int]) -> Array:
        good = np.isfinite(block).all(axis=1)
        # An empty line of a file is no row. A table's row of missing values is one.
        blank = _blank(chunk.cells) & self.table.skips_empty_rows
        if (faulty := np.flatnonzero(~good & ~blank)).size and not self.drop_missing:
            column = columns[int(np.argmin(np.isfinite(block[faulty[0]])))]
            raise _fault(self.table, chunk, int(faulty[0]), column)
        _require_one_decimal_mark(self.table, chunk, [i for i in columns if i not in self.text])
        self._first_dropped = [*self._first_dropped, *chunk.lines[faulty].tolist()][:LINES_SHOWN]
        self.dropped += len(faulty)
        self._empty += int(blank.sum())
        return good


def _require_usable(table: Table, columns: list[int]) -> None:
    for i in (i for i in columns if i in table.unusable):
        raise InputError(
            f"Column {table.names[i]!r} has the type {table.unusable[i]}, but only numbers and "
            "text can be used. Convert it, or leave it out with --exclude."
        )


def _require_one_decimal_mark(table: Table, chunk: Chunk, columns: list[int]) -> None:
    """A number with another mark is no missing value, so its row may not be dropped."""
    for i in (i for i in columns if chunk.cells.dtypes[i] == pl.String):
        cells = chunk.cells.to_series(i)
        marked = cells.str.contains(r"^\s*[+\-]?\d*[.,][\d.,]*\d\s*$")
        for row in (marked & to_numbers(cells, table.decimal).is_null()).arg_true().head(1):
            raise _fault(table, chunk, row, i)


def _require_few_values(name: str, cells: pl.Series) -> None:
    """So that an id is refused before its every value has been looked at."""
    if (different := cells.n_unique()) > SPELLINGS_PER_LEVEL * MAX_LEVELS:
        raise InputError(
            f"Column {name!r} is text with at least {different:,} different values, like an id or "
            "a date. Leave it out with --exclude."
        )


def to_numbers(cells: pl.Series, decimal: str | None) -> pl.Series:
    """Null where a cell is no number."""
    return (
        cells
        if cells.dtype == pl.Float64
        else plain_numerals(cells, decimal).cast(pl.Float64, strict=False)
    )


def plain_numerals(cells: pl.Series, decimal: str | None) -> pl.Series:
    """Numbers in their plain spelling. 1,234 is ungrouped only if the decimal mark is known."""
    cells = cells.str.strip_chars().str.replace("−", "-", literal=True)
    marks = "'’ \u00a0\u202f" + {".": ",", ",": ".", None: ""}[decimal]
    grouped = cells.str.contains(rf"^[+\-]?[1-9]\d{{0,2}}([{marks}]\d{{3}})+([.,]\d*)?$")
    if grouped.any():
        cells = cells.str.replace_all(f"[{marks}]", "").zip_with(grouped, cells)
    if decimal == ",":  # swapped, so that a stray decimal point does not parse
        cells = cells.str.replace_many([",", "."], [".", ","])
    return cells


def _blank(cells: pl.DataFrame) -> Array:
    words = pl.col(pl.String).str.strip_chars().fill_null("") == ""
    return (
        cells.select(pl.all_horizontal(pl.col(pl.Float64).is_null(), words)).to_series().to_numpy()
    )


def _fault(table: Table, chunk: Chunk, row: int, column: int) -> InputError:
    value = chunk.cells[row, column]
    cell = "" if value is None else str(value).strip()
    remedy = "Correct it, or drop such rows with --drop-missing."
    if cell.lower() in MISSING:
        problem = f"the value is missing{f' ({cell})' if cell else ''}"
    else:
        problem = f"{cell!r:.60} is not a finite number"
        if is_number_like(cell) and (symbol := re.search("[$€£¥%]", cell)):
            remedy = f"Save the column as plain numbers, without the {symbol[0]}."
        elif is_number_like(cell) and ("," in cell or table.decimal == ","):
            remedy = "Say which mark is the decimal one, with --decimal , or --decimal ."
            if table.decimal:
                remedy = (
                    f"The decimal mark was taken to be {table.decimal!r}. Correct the cell, or "
                    "give the other mark with --decimal."
                )
        elif not any(table.headings) and row == 0:
            remedy = "If this is the header, say --header. Otherwise correct it."
        elif not is_number_like(cell):
            remedy += " If the column holds categories, name it with --categorical."
    where = f"{table.line_word} {chunk.lines[row]}, column {table.names[column]!r}"
    return InputError(f"{where}: {problem}. {remedy}")
