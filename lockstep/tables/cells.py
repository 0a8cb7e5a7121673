"""From a table's cells to numbers and categories. No row vanishes unreported."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from lockstep.results import listing
from lockstep.tables.layout import MISSING, is_missing, is_number_like
from lockstep.tables.table import MAX_LEVELS, Chunk, Table, level_key, require_size
from lockstep_spec import Array, InputError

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
        return {int(code): self.levels[keys[int(code)]] for code in np.unique(codes[codes >= 0])}


@dataclass(frozen=True)
class Cells:
    """Some columns of a table, read whole."""

    values: Array
    """Rows by features. A text column holds the numbers of its levels."""
    target: Array
    categories: dict[int, Categories]
    """By the column's number in the table."""
    lines: Array
    notes: list[str]
    dropped: int
    kept: dict[str, list[str]]
    """The columns that were asked for as they are written."""


def read_cells(
    table: Table,
    features: list[int],
    target: int | None,
    text: set[int],
    drop_missing: bool,
    target_required: bool = True,
    keep: Sequence[int] = (),
) -> Cells:
    """Read the features and the target, those in `text` as categories and the rest as numbers."""
    wanted = [*features, *([] if target is None else [target])]
    required = len(wanted) if target_required else len(features)
    categories = {i: Categories() for i in wanted if i in text}
    values, targets, lines, dropped, empty = np.empty((0, len(features))), [], [], [], 0
    kept: dict[str, list[str]] = {table.names[i]: [] for i in keep}
    _require_usable(table, [*wanted[:required], *keep])

    for chunk in _read_ahead(table.chunks(set(wanted) - text - set(keep))):
        columns = chunk.cells.get_columns()
        for i in text.intersection(wanted[:required]):
            _require_few_values(table.names[i], columns[i])
        block = pl.DataFrame({
            str(i): categories[i].encode(columns[i]) if i in text
            else to_numbers(columns[i], table.decimal)
            for i in wanted
        }).to_numpy(order="c")  # fmt: skip
        good = np.ones(len(block), bool)
        if not np.isfinite(block[:, :required]).all():
            good = np.isfinite(block[:, :required]).all(axis=1)
            # An empty line of a file is no row. A table's row of missing values is one.
            blank = _blank(chunk.cells) & table.skips_empty_rows
            if (faulty := np.flatnonzero(~good & ~blank)).size and not drop_missing:
                column = wanted[int(np.argmin(np.isfinite(block[faulty[0]])))]
                raise _fault(table, chunk, int(faulty[0]), column)
            _require_one_decimal_mark(table, chunk, [i for i in wanted[:required] if i not in text])
            dropped += chunk.lines[faulty].tolist()
            empty += int(blank.sum())
            block = block[good]
        filled = len(values)
        require_size(filled + len(block), len(features))
        values.resize((filled + len(block), len(features)), refcheck=False)  # grows in place
        values[filled:] = block[:, : len(features)]
        targets.append(block[:, len(features) :].flatten())
        lines.append(chunk.lines[good])
        for name, i in zip(kept, keep, strict=True):
            kept[name] += columns[i].filter(good).fill_null("").to_list()

    notes = [f"Passed over {empty:,} empty row(s)."] if empty else []
    if dropped:
        notes.append(
            f"Dropped {len(dropped):,} row(s) with a missing value or stray text, on "
            f"{table.line_word} {listing(map(str, dropped), 5)}."
        )
    return Cells(
        values,
        np.concatenate(targets),
        categories,
        np.concatenate(lines),
        notes,
        len(dropped),
        kept,
    )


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


def _read_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Parse the next chunk while this one is stored."""
    with ThreadPoolExecutor(1) as reader:
        pending = reader.submit(next, chunks, None)
        while chunk := pending.result():
            pending = reader.submit(next, chunks, None)
            yield chunk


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
