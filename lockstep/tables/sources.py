"""Opening whatever holds a table: a file of any supported kind, or a table in memory."""

import gzip
import io
import os
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from lockstep import progress
from lockstep.options import Reading
from lockstep.tables.columnar import read_arrays, read_in_memory, read_parquet, read_parts
from lockstep.tables.dataset import PARQUET_SUFFIXES, Parts, partitions
from lockstep.tables.delimited import read_delimited
from lockstep.tables.table import (
    MAX_FILE_BYTES,
    Table,
)
from lockstep.wording import listing
from lockstep_spec import InputError
from lockstep_spec.recipe import require_choice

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
        return _file(source, reading, stack) if is_file else read_in_memory(source)
    first, *others = source.paths
    if not (others or source.columns_only or partitions(first)):
        return _file(first, reading, stack)
    if any(path.suffix not in PARQUET_SUFFIXES for path in source.paths):
        raise InputError("Only Parquet files can be shared out, or read as one table.")
    return read_parts(source)


def _file(source: Any, reading: Reading, stack: ExitStack) -> Table:
    raw: Any = sys.stdin.buffer if source == "-" else stack.enter_context(Path(source).open("rb"))  # noqa: SIM115
    if (size := 0 if source == "-" else Path(source).stat().st_size) > MAX_FILE_BYTES:
        raise InputError(f"The file is past the limit of {MAX_FILE_BYTES >> 30} GiB.")
    raw = raw if hasattr(raw, "peek") else io.BufferedReader(raw)
    magic = raw.peek(4)[:4]
    if magic in (b"PAR1", b"PK\x03\x04"):
        stream = raw if raw.seekable() else io.BytesIO(raw.read())
        return read_parquet(stream) if magic == b"PAR1" else _archive(stream, reading)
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
    return read_delimited(text, size, reading.header, reading.decimal)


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
        from lockstep.tables.workbook import read_workbook

        return read_workbook(stream.read(), reading)
    try:
        arrays = dict(np.load(stream, allow_pickle=False))
    except ValueError:
        raise InputError(
            "It holds pickled objects, which are never loaded. Save plain arrays."
        ) from None
    last = ("y", "label", "labels", "target")
    order = sorted(arrays, key=lambda name: (name.lower() in last, arrays[name].ndim == 1))
    return read_arrays({name: arrays[name] for name in order})
