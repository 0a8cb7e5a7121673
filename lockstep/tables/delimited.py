"""Delimited text: CSV and its relatives."""

import io
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, count, islice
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
from lockstep.tables.table import MAX_FILE_BYTES, Chunk, Table, chunk_of, table_of
from lockstep_spec import InputError

CHUNK_CHARACTERS = 8 << 20  # enough for Polars's threads, and small beside the table
PIECES_AT_ONCE = 2  # so that Polars's threads have work while a piece is begun or ended
READS_PER_CHUNK = 16  # small strings reuse their memory, where large ones wait for fresh pages
LINES_IN_ONE_CELL = 1000  # beyond these, a quote has been left open
SPARE = 1.1  # on the number of rows that the first lines suggest
OPENING_LINES = 5000  # searched for the first rows, which blank lines and titles may precede


def read_delimited(text: IO[str], size: int, header: bool | None, decimal: str | None) -> Table:
    """`size` is the file's in bytes, or 0 if that is not known."""
    pieces = _pieces(text)
    first = next(pieces, b"")
    lines = list(islice(_lines(first), OPENING_LINES))
    if lines and "\0" in lines[0]:
        raise UnicodeError
    separator = find_separator(lines)
    layout = find_layout(sample(records(lines, separator)), header)
    start = layout.body[0][0]

    def chunks(numeric: Collection[int]) -> Iterator[Chunk]:
        line, mark = start, decimal or table.decimal
        points = Points(separator, settled=bool(mark) or separator not in ";\t")
        above = "".join(lines[: start - 1]).encode()
        body = chain([first.removeprefix(above)], pieces)
        typed = (numeric if points.settled and mark != "," else () for _ in count())

        def parsed(piece: bytes, numbers: Collection[int]) -> tuple[bytes, pl.DataFrame | None]:
            return piece, _parse_quickly(piece, separator, layout, numbers)

        with ThreadPoolExecutor(PIECES_AT_ONCE) as pool:
            for piece, cells in pool.map(parsed, body, typed, buffersize=PIECES_AT_ONCE):
                if cells is None:
                    chunk = chunk_of(records(_lines(piece), separator, line), layout)
                    line += piece.count(b"\n")
                else:
                    chunk = Chunk(cells, line + np.arange(len(cells)))
                    line += len(cells)
                points.watch(chunk)
                yield chunk
        points.require_plain()

    expected_rows = int(SPARE * size * len(lines) / len("".join(lines)))
    table = replace(table_of(layout, chunks), expected_rows=expected_rows)
    return table


def _pieces(text: IO[str]) -> Iterator[bytes]:
    """The text as UTF-8, in pieces that end between rows."""
    read, size = 0, max(1, CHUNK_CHARACTERS // READS_PER_CHUNK)
    while parts := [
        own.encode() for own in islice(iter(partial(text.read, size), ""), READS_PER_CHUNK)
    ]:
        open_quote = sum(part.count(b'"') for part in parts if b'"' in part) % 2
        for _ in range(LINES_IN_ONE_CELL):
            rest = text.readline(MAX_LINE_CHARACTERS)
            if len(rest) == MAX_LINE_CHARACTERS:
                raise InputError(f"A line is past the limit of {MAX_LINE_CHARACTERS:,} characters.")
            parts.append(rest.encode())
            if not rest or not (open_quote := (open_quote + rest.count('"')) % 2):
                break
        if (read := read + sum(map(len, parts))) > MAX_FILE_BYTES:
            raise InputError(f"The text is past the limit of {MAX_FILE_BYTES >> 30} GiB.")
        yield b"".join(parts)


def _lines(piece: bytes) -> Iterator[str]:
    return map(bytes.decode, io.BytesIO(piece))


def _parse_quickly(
    piece: bytes, separator: str, layout: Layout, numeric: Collection[int]
) -> pl.DataFrame | None:
    """Polars's parser, where it reads a piece as the csv module would: with one row per line."""
    quoted = b'"' in piece
    if (quoted and b' "' in piece) or (separator == " " and (b"  " in piece or b"\t" in piece)):
        return None
    # Polars would take text that begins with x^ for zlib, so text gets an empty line first.
    skipped = 0 if piece[:1].isdigit() or piece[:1] == b"-" else 1
    width, data = layout.columns[-1] + 1, b"\n" * skipped + piece
    kept = [str(i) for i in layout.columns]
    for numbers in dict.fromkeys([frozenset(kept[i] for i in numeric), frozenset()]):
        # One column more than the table's, for a trailing separator.
        schema = {str(i): pl.Float64 if str(i) in numbers else pl.String for i in range(width + 1)}
        with suppress(pl.exceptions.PolarsError):
            cells = pl.read_csv(
                data,
                skip_lines=skipped,
                has_header=False,
                separator=separator,
                schema=schema,
                missing_columns="insert",
            )
            outside = any(column.null_count() < len(cells) for column in cells.drop(kept))
            if outside or (quoted and len(cells) != len(piece.splitlines())):
                return None
            return cells.select(kept)
    return None
