"""Finding the table within a file: its separator, its header and its decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, takewhile, tee, zip_longest
from typing import Any

from lockstep_spec import InputError

Record = tuple[int, list[str]]
"""The number of a row's first line, and its cells without their padding."""

SEPARATORS = "\t;,| "  # a tie goes to the earlier
MAX_LINE_CHARACTERS = 4 << 20  # 200 for each of the most columns
SAMPLE_ROWS = 200  # far more than any titles and header
SAMPLE_CELLS = 100_000  # so that a very wide table is still looked at quickly
FEW_ROWS = 20  # as many as titles take, and enough to judge a separator by
MISSING = ["", "na", "n/a", "nan", "null", "#n/a", "<na>", "?"]

# Generous on purpose: a column of "$1,200" or "12%" is a number column with a fault to report,
# and must not be taken for categories.
NUMBER_LIKE = re.compile(
    r"[(+\-−]?[$€£¥]? ?[+\-−]?(\d{1,3}([.,'’ \u00a0\u202f]\d{3})+([.,]\d*)?|\d+[.,]?\d*|[.,]\d+)"
    r"([ed][+\-]?\d+)?\s?[%$€£)\-]?|[+\-]?(inf|infinity|nan)(\(\w*\))?",
    re.IGNORECASE,
)
GROUPED = re.compile(r"[+\-−]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")


class OpenQuoteError(InputError):
    """A fault of the file, or a sign that another separator is the right one."""


@dataclass(frozen=True)
class Layout:
    header: list[str] | None
    columns: list[int]
    """The positions that hold the table. The rest, such as a trailing separator's, are empty."""
    body: list[Record]
    """The first rows of data."""
    titles: list[int]
    """The lines above the table that were passed over."""


def records(lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[Record]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    parsed, raw = tee(lines)
    dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
    reader, line = csv.reader(parsed, **dialect), first_line
    try:
        for cells in reader:
            own = list(islice(raw, first_line + reader.line_num - line))
            if len(own) > 1:  # a quote that is never closed properly has swallowed other rows
                next(csv.reader((re.sub('" +', '"', text) for text in own), strict=True, **dialect))
                if _are_rows(own, separator, len(cells)):  # a later inch mark has closed it
                    raise csv.Error
            yield line, [cell.strip() for cell in cells]
            line += len(own)
    except csv.Error:
        raise OpenQuoteError(
            f"Line {line} opens a quote that is not closed, so the rows after it cannot be told "
            "apart. Close the quote, or remove it."
        ) from None


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether each line is a whole row by itself, with numbers where the first has them."""
    first, *others = (line.split(separator) for line in lines if line.strip())
    numbers = [i for i, cell in enumerate(first) if is_number_like(cell.strip())]
    return bool(numbers and others) and all(
        len(cells) >= max(width, len(first))
        and any(is_number_like(cells[i].strip()) for i in numbers)
        for cells in (first, *others)
    )


def sample(rows: Iterable[Record]) -> list[Record]:
    """The first rows that are not empty."""
    taken, cells = [], 0
    for record in islice((record for record in rows if any(record[1])), SAMPLE_ROWS):
        taken.append(record)
        if (cells := cells + len(record[1])) > SAMPLE_CELLS and len(taken) > FEW_ROWS:
            break
    return taken


def find_separator(lines: list[str]) -> str:
    """Of the separators that cut most lines alike, the one that leaves the most numbers whole."""
    scores = {}
    for separator in SEPARATORS:
        rows = [cells for _, cells in sample(_until_a_fault(records(lines, separator)))]
        later = rows[len(rows) // 2 :]
        split = [cells for cells in later if len(cells) > 1]
        if 2 * len(split) > len(later) and not (separator == " " and "\t" in scores):
            cells = [cell for row in split[:FEW_ROWS] for cell in row if cell]
            alike = Counter(map(len, rows))[len(split[-1])]
            scores[separator] = round(sum(map(is_number_like, cells)) / len(cells), 1), alike
    return max(scores, key=scores.__getitem__, default=",")


def _until_a_fault(rows: Iterable[Record]) -> Iterator[Record]:
    with suppress(OpenQuoteError):
        yield from rows


def find_layout(rows: list[Record], header: bool | None) -> Layout:
    """Tell the titles and the header from the data. `header` overrides what is seen."""
    if not rows:
        raise InputError("The table is empty.")
    lines = [cells for _, cells in rows]
    body = _Body(lines[len(lines) // 2 :])
    wide = _wide_rows(lines, body)
    if header is not False and (at := _header_row(lines, wide, body, bool(header))) is not None:
        return _layout(lines[at], rows[at + 1 :], rows[:at])
    start = next((i for i, cells in enumerate(lines) if i in wide or body.has(cells)), 0)
    return _layout(None, rows[start:], rows[:start])


def _wide_rows(lines: list[list[str]], body: "_Body") -> list[int]:
    """Those below the titles that fill about as many cells as the data does."""
    least = max(min(2, body.filled), body.filled - 1)
    return [i for i in range(_end_of_titles(lines, body), len(lines)) if _filled(lines[i]) >= least]


def _end_of_titles(lines: list[list[str]], body: "_Body") -> int:
    """A title may hold a number, so long as a wider row of words follows it."""
    widths = [_filled(cells) for cells in lines[:FEW_ROWS]]
    worded = (i for i in range(1, len(widths)) if not body.has(lines[i]))
    return next((i for i in worded if widths[i] >= body.filled and widths[i] > max(widths[:i])), 0)


def _header_row(
    lines: list[list[str]], wide: list[int], body: "_Body", is_promised: bool
) -> int | None:
    if above_the_data := list(takewhile(lambda i: not body.has(lines[i]), wide)):
        # A row of units repeats itself. In a table of words alone, only the first can be a header.
        distinct = [i for i in above_the_data if len(set(lines[i]) - {""}) == _filled(lines[i])]
        return (distinct or above_the_data)[-1 if any(body.numeric) else 0]
    if wide and (is_promised or _counts_columns(lines[wide[0]], body.rows)):
        return wide[0]
    return None


class _Body:
    """Rows from far enough down a file to be data, as a pattern for the first rows."""

    def __init__(self, rows: list[list[str]]) -> None:
        self.rows = rows
        self.filled = Counter(map(_filled, rows)).most_common(1)[0][0]
        self.columns = [list(column) for column in zip_longest(*rows, fillvalue="")]
        self.numeric = list(map(is_numeric, self.columns))

    def has(self, cells: list[str]) -> bool:
        """Whether a row looks like these: by a number in its place, or a word that recurs."""
        placed = list(zip(cells, self.columns, self.numeric, strict=False))
        # Na is sodium among words, and a missing value among numbers or its own kind.
        for_numbers = [cell for cell, _, number in placed if number and cell]
        known = [cell for cell in for_numbers if not is_missing(cell)]
        if any(map(is_number_like, known)) if known else for_numbers:
            return True
        # One stray word among numbers is a fault in a row. Several are a header, whatever recurs.
        own = self.rows.count(cells)
        words = (cell and column.count(cell) > own for cell, column, number in placed if not number)
        return len(known) < 2 and any(words)


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _layout(header: list[str] | None, body: list[Record], titles: list[Record]) -> Layout:
    if not body:
        raise InputError("The table is empty: it has a header, but no rows.")
    used = Counter(i for _, cells in body for i, cell in enumerate(cells) if cell)
    if header is None:
        width = Counter(len(cells) for _, cells in body).most_common(1)[0][0]
        columns = list(range(min(used), max(i for i in used if i < width) + 1))
        return Layout(None, columns, body, [line for line, _ in titles])
    # numpy.savetxt puts "# " before its header.
    header = header[1:] if header[0] == "#" and len(header) > len(body[0][1]) else header
    header = [header[0].removeprefix("# "), *header[1:]]
    header = [re.sub("^'(.*)'$", r"\1", name) for name in header]  # as MATLAB and Weka quote them
    row_names = {cells[0] for _, cells in body}
    if used[len(header)] == len(body) == len(row_names) and _counts_or_names(row_names):
        header = ["", *header]  # R writes no heading above its row names
    columns = [i for i, name in enumerate(header) if name or used[i]]
    return Layout(header, columns, body, [line for line, _ in titles])


def _counts_or_names(cells: set[str]) -> bool:
    return cells == {str(n + 1) for n in range(len(cells))} or not any(map(is_number_like, cells))


def _counts_columns(cells: list[str], later: list[list[str]]) -> bool:
    """Whether a row is 0, 1, 2, ...: the header that pandas gives to a bare array."""
    counting = len(cells) > 2 and cells[:-1] == [str(n) for n in range(len(cells) - 1)]
    last = cells[-1] == str(len(cells) - 1) or not is_number_like(cells[-1])
    return counting and last and all(cells[-1] != row[-1] for row in later)


def find_decimal(body: list[Record]) -> str | None:
    """The decimal mark, if some number shows it. 1,234 does not, but 1,5 and 1.234,567 do."""
    votes: Counter[str] = Counter()
    for cell in (cell for _, cells in body for cell in cells[:200]):
        mark = re.search(r"([.,])\d+([eE][+\-]?\d+)?$", cell)
        if mark and not GROUPED.fullmatch(cell) and is_number_like(cell):
            votes[mark[1]] += 1
    return votes.most_common(1)[0][0] if votes else None


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING


def is_number_like(cell: str) -> bool:
    return NUMBER_LIKE.fullmatch(cell) is not None


def is_numeric(cells: Iterable[str]) -> bool:
    """Whether a column holds numbers: at least half of its cells, missing ones and dashes aside."""
    present = [c for c in cells if is_number_like(c) or not is_missing(c.strip("-–—."))]
    return bool(present) and 2 * sum(map(is_number_like, present)) >= len(present)
