"""Opening whatever holds a table: a file of any supported kind, or a table in memory."""

import gzip
import io
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from lockstep import progress
from lockstep.options import Reading
from lockstep.results import listing
from lockstep.tables.dataset import Parts
from lockstep.tables.delimited import read_delimited
from lockstep.tables.layout import SAMPLE_ROWS, find_layout, sample
from lockstep.tables.table import (
    MAX_FILE_BYTES,
    Chunk,
    Table,
    chunk_of,
    require_size,
    table_of,
)
from lockstep_spec import Array, InputError
from lockstep_spec.recipe import require_choice

CHUNK_VALUES = 1 << 21  # 16 MB, which is small beside a table that needs chunks
MAX_WORKBOOK_BYTES = 2 << 30  # unpacked
DAMAGED = zlib.error, zipfile.BadZipFile, pl.exceptions.PolarsError, pl.exceptions.PanicException


def source_name(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return "standard input" if source == "-" else os.fspath(source)
    return listing(map(str, source.paths), 3) if isinstance(source, Parts) else "the table"


@contextmanager
def opened(source: object, reading: Reading) -> Iterator[Table]:
    """The table. Whatever goes wrong in the block becomes an error that names the source."""
    name = source_name(source)
    try:
        with ExitStack() as stack, progress.task(f"reading {name}"):
            table = _table(Parts.of(source) or source, reading, stack)
            if reading.decimal is not None:
                require_choice("--decimal", reading.decimal, (".", ","))
                table = replace(table, decimal=reading.decimal)
            yield table
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except UnicodeError:
        raise InputError(
            f"{name} is not {reading.encoding or 'UTF-8'} text. Name its encoding, for example "
            "with --encoding cp1252 or --encoding utf-16."
        ) from None
    except (OSError, EOFError, *DAMAGED) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"Cannot read {name}: {reason}.") from None


def _table(source: object, reading: Reading, stack: ExitStack) -> Table:
    if not isinstance(source, Parts):
        is_file = isinstance(source, str | os.PathLike)
        return _file(source, reading, stack) if is_file else _in_memory(source)
    first, *others = source.paths
    if not (others or source.columns_only):
        return _file(first, reading, stack)
    if any(path.suffix not in (".parquet", ".pq") for path in source.paths):
        raise InputError("Only Parquet files can be shared out, or read as one table.")
    frame = pl.concat(
        [pl.scan_parquet(p, glob=False) for p in source.paths], how="diagonal_relaxed"
    )
    return _lazy(frame.clear() if source.columns_only else frame)


def _file(source: Any, reading: Reading, stack: ExitStack) -> Table:
    raw: Any = sys.stdin.buffer if source == "-" else stack.enter_context(Path(source).open("rb"))  # noqa: SIM115
    if source != "-" and Path(source).stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"The file is past the limit of {MAX_FILE_BYTES >> 30} GiB.")
    raw = raw if hasattr(raw, "peek") else io.BufferedReader(raw)
    magic = raw.peek(4)[:4]
    if magic in (b"PAR1", b"PK\x03\x04"):
        stream = raw if raw.seekable() else io.BytesIO(raw.read())
        return _lazy(pl.scan_parquet(stream)) if magic == b"PAR1" else _archive(stream, reading)
    if str(source).endswith((".json", ".jsonl")):
        raise InputError("JSON is not read as a table. Save it as CSV or Parquet.")
    if magic == b"\xd0\xcf\x11\xe0":
        raise InputError("This is an old .xls or a locked workbook. Save it as .xlsx or CSV.")
    if magic.startswith(b"\x1f\x8b"):
        raw = gzip.GzipFile(fileobj=raw)
    try:
        text = io.TextIOWrapper(raw, reading.encoding or "utf-8-sig")
    except LookupError:
        raise InputError(f"--encoding {reading.encoding} is no known text encoding.") from None
    stack.callback(text.detach)  # standard input stays open
    return read_delimited(text, reading.header, reading.decimal)


def _lazy(frame: pl.LazyFrame) -> Table:
    n_rows = frame.select(pl.len()).collect().item()
    return _columnar(
        frame.collect_schema().names(), n_rows, lambda at, size: frame.slice(at, size).collect()
    )


def _archive(stream: IO[bytes], reading: Reading) -> Table:
    members = zipfile.ZipFile(stream).infolist()
    stream.seek(0)
    is_npz = all(member.filename.endswith(".npy") for member in members)
    limit = MAX_FILE_BYTES if is_npz else MAX_WORKBOOK_BYTES
    if sum(member.file_size for member in members) > limit:
        raise InputError(f"Unpacked, the file is past the limit of {limit >> 30} GiB.")
    if not is_npz:
        if not any(member.filename.startswith("xl/") for member in members):
            raise InputError("This zip archive is neither .xlsx nor .npz. Unpack it first.")
        return _workbook(stream.read(), reading)
    try:
        arrays = dict(np.load(stream, allow_pickle=False))
    except ValueError:
        raise InputError(
            "It holds pickled objects, which are never loaded. Save plain arrays."
        ) from None
    last = ("y", "label", "labels", "target")
    order = sorted(arrays, key=lambda name: (name.lower() in last, arrays[name].ndim == 1))
    return _arrays({name: arrays[name] for name in order})


def _workbook(data: bytes, reading: Reading) -> Table:
    import fastexcel

    try:
        book = fastexcel.read_excel(data)
        sheets = [reading.sheet] if reading.sheet else book.sheet_names
        if sheets[0] not in book.sheet_names:
            raise InputError(
                f"--sheet must be one of {listing(book.sheet_names)}, not {sheets[0]!r}."
            )

        def load(sheet: str, kind: Any) -> pl.DataFrame:
            return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_polars()

        filled = (
            (sheet, text) for sheet in sheets if not (text := load(sheet, "string")).is_empty()
        )
        sheet, text = next(filled, (sheets[0], pl.DataFrame()))
        # As text, a workbook's numbers lose digits, so they are read as numbers too.
        cells = pl.DataFrame(
            words.zip_with(
                words.cast(pl.Float64, strict=False).is_null() | numbers.is_null(), spelled(numbers)
            )
            for words, numbers in zip(text, load(sheet, "float"), strict=True)
        ).select(pl.all().fill_null("").str.strip_chars())
    except fastexcel.FastExcelError as error:
        raise InputError(f"It is no readable workbook ({str(error).splitlines()[0]}).") from None
    rows = [(line, list(row)) for line, row in enumerate(cells.iter_rows(), start=1)]
    layout = find_layout(sample(rows), reading.header)
    body = rows[layout.body[0][0] - 1 :]
    table = table_of(layout, lambda numeric: iter([chunk_of(body, layout, "row")]), "row")
    if len(sheets) > 1:
        table.notes.append(f"Read the sheet {sheet!r} of {len(sheets)}; --sheet picks another.")
    return table


def spelled(numbers: pl.Series) -> pl.Series:
    """Numbers as text, with all their digits and no ".0"."""
    return numbers.cast(pl.String).str.strip_suffix(".0")


def _in_memory(source: Any) -> Table:
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, pl.DataFrame):
        return _columnar(source.columns, len(source), source.slice)
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        columns = [_series(source.iloc[:, i]).alias(str(i)) for i in range(source.shape[1])]
        return _columnar(list(map(str, source.columns)), len(source), pl.DataFrame(columns).slice)
    try:
        if isinstance(source, tuple) and len(source) == 2:
            features, labels = source
            if hasattr(features, "columns"):
                named = {str(name): features[name] for name in features.columns}
                return _arrays(named | {getattr(labels, "name", None) or "label": labels})
            return _arrays({"x": np.reshape(features, (len(features), -1)), "label": labels})
        return _arrays(source if isinstance(source, dict) else {"": source})
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"It is not a path, a table or (features, labels): {error}") from None


def _arrays(named: dict[str, Any]) -> Table:
    """One-dimensional arrays are columns. Those of a matrix x are named x1, x2 and so on."""
    columns: list[tuple[str, Any]] = []
    for name, values in named.items():
        array: Array = (
            values if hasattr(values, "iloc") and values.ndim == 1 else np.asarray(values)
        )
        if array.ndim == 1:
            columns.append((name, array))
        elif array.ndim == 2:
            columns += [(name and f"{name}{i + 1}", c) for i, c in enumerate(array.T)]
        else:
            raise InputError(f"{name or 'It'} has shape {array.shape}, but a table has two axes.")
    if len(lengths := {len(column) for _, column in columns}) > 1:
        raise InputError(f"The arrays differ in their number of rows: {sorted(lengths)}.")

    def rows(at: int, size: int) -> pl.DataFrame:
        return pl.DataFrame(
            {str(i): _series(c[at : at + size]) for i, (_, c) in enumerate(columns)}
        )

    return _columnar([name for name, _ in columns], max(lengths, default=0), rows)


def _series(values: Any) -> pl.Series:
    """From a NumPy or pandas column. Polars's own conversion from pandas would need PyArrow."""
    if values.dtype.kind in "fiu":
        return pl.Series(np.asarray(values, np.float64))
    absent = values.isna() if hasattr(values, "isna") else [value is None for value in values]
    texts = (v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values)
    return pl.Series(
        [None if a else t for a, t in zip(absent, texts, strict=True)], dtype=pl.String
    )


def _columnar(names: list[str], n_rows: int, rows: Callable[[int, int], pl.DataFrame]) -> Table:
    if not names:
        raise InputError("The table is empty.")
    require_size(n_rows, len(names))

    def plain(column: pl.Series) -> pl.Series:
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object, pl.Duration):
            return pl.Series(column.name, [None] * len(column), pl.String)
        return column.cast(pl.Float64 if column.dtype.is_numeric() else pl.String)

    def chunks(numeric: Collection[int]) -> Iterator[Chunk]:
        size = max(1, CHUNK_VALUES // len(names))
        for at in range(0, max(1, n_rows), size):
            cells = pl.DataFrame(map(plain, rows(at, size)))
            yield Chunk(cells, at + 1 + np.arange(len(cells)))

    samples = [plain(c).cast(pl.String).fill_null("").to_list() for c in rows(0, SAMPLE_ROWS)]
    return Table([name.strip() for name in names], chunks, samples, "row", skips_empty_rows=False)
