"""Delimited text: CSV and its relatives."""

import io
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import IO

import numpy as np
import polars as pl

from lockstep.tables.layout import (
    MAX_LINE_CHARACTERS,
    Layout,
    find_layout,
    find_separator,
    records,
    sample,
)
from lockstep.tables.points import Points
from lockstep.tables.table import MAX_FILE_BYTES, Chunk, Table, chunk_of, read_ahead, table_of
from lockstep_spec import InputError

CHUNK_CHARACTERS = 8 << 20  # enough for Polars's threads, and small beside the table
LINES_IN_ONE_CELL = 1000  # beyond these, a quote has been left open
SPARE = 1.1  # on the number of rows that the first lines suggest
OPENING_LINES = 5000  # searched for the first rows, which blank lines and titles may precede


def read_delimited(text: IO[str], size: int, header: bool | None, decimal: str | None) -> Table:
    """`size` is the file's in bytes, or 0 if that is not known."""
    pieces = _pieces(text)
    first = next(pieces, "")
    if "\0" in first.partition("\n")[0]:
        raise UnicodeError
    lines = list(islice(io.StringIO(first), OPENING_LINES))
    separator = find_separator(lines)
    layout = find_layout(sample(records(lines, separator)), header)
    start = layout.body[0][0]

    def chunks(numeric: Collection[int]) -> Iterator[Chunk]:
        line, mark = start, decimal or table.decimal
        points = Points(separator, settled=bool(mark) or separator not in ";\t")
        for piece in chain([first[sum(map(len, lines[: start - 1])) :]], read_ahead(pieces)):
            typed = points.settled and mark != ","
            chunk = _parse_quickly(piece, line, separator, layout, numeric if typed else ())
            if chunk is None:
                chunk = chunk_of(records(io.StringIO(piece), separator, line), layout)
                line += piece.count("\n") - len(chunk.lines)
            line += len(chunk.lines)
            points.watch(chunk)
            yield chunk
        points.require_plain()

    expected_rows = int(SPARE * size * len(lines) / len("".join(lines)))
    table = replace(table_of(layout, chunks), expected_rows=expected_rows)
    return table


def _pieces(text: IO[str]) -> Iterator[str]:
    """The text in pieces that end between rows."""
    read = 0
    while piece := text.read(CHUNK_CHARACTERS):
        open_quote = '"' in piece and piece.count('"') % 2
        for _ in range(LINES_IN_ONE_CELL):
            rest = text.readline(MAX_LINE_CHARACTERS)
            read += len(rest)
            if len(rest) == MAX_LINE_CHARACTERS:
                raise InputError(f"A line is past the limit of {MAX_LINE_CHARACTERS:,} characters.")
            piece += rest
            if not rest or not (open_quote := (open_quote + rest.count('"')) % 2):
                break
        if (read := read + CHUNK_CHARACTERS) > MAX_FILE_BYTES:
            raise InputError(f"The text is past the limit of {MAX_FILE_BYTES >> 30} GiB.")
        yield piece


def _parse_quickly(
    piece: str, line: int, separator: str, layout: Layout, numeric: Collection[int]
) -> Chunk | None:
    """Polars's parser, where it reads a piece as the csv module would: with one row per line."""
    quoted = '"' in piece
    if (quoted and ' "' in piece) or (separator == " " and ("  " in piece or "\t" in piece)):
        return None
    # After an empty line, since Polars would take text that begins with x^ for zlib.
    width, data = layout.columns[-1] + 1, f"\n{piece}".encode()
    kept = [str(i) for i in layout.columns]
    for numbers in dict.fromkeys([frozenset(kept[i] for i in numeric), frozenset()]):
        # One column more than the table's, for a trailing separator.
        schema = {str(i): pl.Float64 if str(i) in numbers else pl.String for i in range(width + 1)}
        with suppress(pl.exceptions.PolarsError):
            cells = pl.read_csv(
                data,
                skip_lines=1,
                has_header=False,
                separator=separator,
                schema=schema,
                missing_columns="insert",
            )
            outside = any(column.null_count() < len(cells) for column in cells.drop(kept))
            if outside or (quoted and len(cells) != len(piece.splitlines())):
                return None
            return Chunk(cells.select(kept), line + np.arange(len(cells)))
    return None
