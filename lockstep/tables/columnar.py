"""Tables that come in typed columns: arrays, data frames and Parquet files."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np
import polars as pl

from lockstep.tables.dataset import Parts, partitions, require_size
from lockstep.tables.layout import SAMPLE_ROWS
from lockstep.tables.table import Chunk, Table
from lockstep_spec import Array, InputError

CHUNK_VALUES = 1 << 21  # 16 MB, which is small beside a table that needs chunks


def read_parquet(file: IO[bytes]) -> Table:
    file = getattr(file, "raw", file)  # Polars reads from the descriptor, past any buffer
    file.seek(0)
    index = _pandas_index(file)
    file.seek(0)
    return _lazy(pl.scan_parquet(file), index)


def read_parts(parts: Parts) -> Table:
    """Columns from the folders' names come first, so that the last stored one stays the target."""
    frames = [
        pl.scan_parquet(path, glob=False, hive_partitioning=False)
        .with_columns(**{k: pl.lit(v, pl.String) for k, v in partitions(path).items()})
        .select(pl.col(list(partitions(path))), pl.exclude(list(partitions(path))))
        for path in parts.paths
    ]
    frame = pl.concat(frames, how="diagonal_relaxed")
    with parts.paths[0].open("rb") as file:
        return _lazy(frame.clear() if parts.columns_only else frame, _pandas_index(file))


def _pandas_index(file: IO[bytes]) -> list[object]:
    return json.loads(pl.read_parquet_metadata(file).get("pandas", "{}")).get("index_columns", [])


def _lazy(frame: pl.LazyFrame, index: list[object]) -> Table:
    names, n_rows = frame.collect_schema().names(), frame.select(pl.len()).collect().item()
    table = _columnar(names, n_rows, lambda at, size: frame.slice(at, size).collect())
    return replace(table, index=[i for i, name in enumerate(names) if name in index])


def spelled(numbers: pl.Series) -> pl.Series:
    """Numbers as text, with all their digits and no ".0"."""
    return numbers.cast(pl.String).str.strip_suffix(".0")


def read_in_memory(source: Any) -> Table:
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
                return read_arrays(named | {getattr(labels, "name", None) or "label": labels})
            if isinstance(features, list) and any(map(np.ma.isMaskedArray, features)):
                features = np.ma.array(features)
            return read_arrays({"x": np.reshape(features, (len(features), -1)), "label": labels})
        return read_arrays(source if isinstance(source, dict) else {"": source})
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"It is not a path, a table or (features, labels): {error}") from None


def read_arrays(named: dict[str, Any]) -> Table:
    """One-dimensional arrays are columns. Those of a matrix x are named x1, x2 and so on."""
    columns: list[tuple[str, Any]] = []
    for name, values in named.items():
        array: Array = (
            values if hasattr(values, "iloc") and values.ndim == 1 else np.asanyarray(values)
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
    if np.ma.isMaskedArray(values):
        return _series(values.data).scatter(np.flatnonzero(np.ma.getmaskarray(values)), None)
    if values.dtype.kind == "m":
        return pl.Series([None] * len(values), dtype=pl.Duration)
    if values.dtype.kind in "fiu":
        whole = values.dtype.kind in "iu" and not getattr(values, "hasnans", False)
        return pl.Series(np.asarray(values, f"{values.dtype.kind}8" if whole else np.float64))
    if isinstance(next(iter(values), None), list | tuple | np.ndarray):
        return pl.Series([None] * len(values), dtype=pl.List(pl.Null))
    absent = values.isna() if hasattr(values, "isna") else [value is None for value in values]
    texts = (v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values)
    return pl.Series(
        [None if a else t for a, t in zip(absent, texts, strict=True)], dtype=pl.String
    )


def _columnar(names: list[str], n_rows: int, rows: Callable[[int, int], pl.DataFrame]) -> Table:
    if not names:
        raise InputError("The table is empty.")
    require_size(n_rows, len(names))

    opening = rows(0, SAMPLE_ROWS)
    unusable = {
        i: dtype.base_type().__name__
        for i, dtype in enumerate(opening.dtypes)
        if dtype.is_nested() or dtype in (pl.Binary, pl.Object, pl.Duration)
    }

    def plain(i: int, column: pl.Series, as_number: bool) -> pl.Series:
        if i in unusable:
            return pl.Series(column.name, [None] * len(column), pl.String)
        if column.dtype.is_numeric() and as_number:
            return column.cast(pl.Float64)
        if column.dtype.is_numeric() and not column.dtype.is_integer():
            return spelled(column.cast(pl.Float64))
        return column.cast(pl.String)

    def chunks(numeric: Collection[int]) -> Iterator[Chunk]:
        size = max(1, CHUNK_VALUES // len(names))
        for at in range(0, max(1, n_rows), size):
            cells = pl.DataFrame(plain(i, c, i in numeric) for i, c in enumerate(rows(at, size)))
            yield Chunk(cells, at + 1 + np.arange(len(cells)))

    samples = [plain(i, c, False).fill_null("").to_list() for i, c in enumerate(opening)]
    headings = [name.strip() for name in names]
    table = Table(headings, chunks, samples, "row", skips_empty_rows=False, unusable=unusable)
    return replace(table, expected_rows=n_rows)
