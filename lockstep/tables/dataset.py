"""Features and labels ready to train on, with the encoding that made them."""

import glob
import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import compress, takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from lockstep.results import Understood
from lockstep.tables import scaling
from lockstep.tables.coded import Coded, Features, numbers_in
from lockstep_spec import Array, InputError, Problem

MAX_VALUES = 1_000_000_000  # 8 GB as float64
PARQUET_SUFFIXES = (".parquet", ".pq")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
FIRST_ROWS = 1000  # in which nearly every column shows a second value
HASHED_AT_ONCE = 1 << 20  # values, so that no copy of the data is made

Gather = Callable[[Any], list[Any]]
"""Given this process's value, every process's value."""


def alone(own: Any) -> list[Any]:
    return [own]


@dataclass(frozen=True)
class Parts:
    """Files that make one table together."""

    paths: list[Path]
    columns_only: bool = False
    """Whether to take no rows: in a cluster, a process may get no file of its own."""

    @classmethod
    def of(cls, source: object) -> "Parts | None":
        """From a list of paths, a folder of Parquet files or a pattern. None for anything else."""
        if isinstance(source, list) and source and isinstance(source[0], str | os.PathLike):
            return cls(list(dict.fromkeys(map(Path, source))))
        if not isinstance(source, str | os.PathLike):
            return None
        if Path(source).is_dir():
            found = (path.relative_to(source) for path in Path(source).rglob("*"))
            paths = [Path(source, path) for path in found if _is_a_part(path)]
        else:
            paths = [] if Path(source).exists() else list(map(Path, glob.glob(os.fspath(source))))  # noqa: PTH207
        return cls(sorted(paths)) if paths else None


def _is_a_part(path: Path) -> bool:
    """A Parquet file in the folder itself, or in folders such as year=2026."""
    in_place = all("=" in folder for folder in path.parent.parts)
    return path.suffix in PARQUET_SUFFIXES and in_place and not path.name.startswith(".")


def partitions(path: Path) -> dict[str, str | None]:
    """The columns that Hive's layout keeps in the names of a file's folders."""
    folders = takewhile(lambda folder: "=" in folder, reversed(path.parent.parts))
    pairs = [map(unquote, folder.split("=", 1)) for folder in folders]
    return {name: None if value == HIVE_NULL else value for name, value in reversed(pairs)}


@dataclass(frozen=True)
class Column:
    name: str
    levels: list[str] | None = None
    """A text column's levels in sorted order. Each but the first is a feature."""

    @property
    def features(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels[1:]] if self.levels else [self.name]


@dataclass(frozen=True)
class Encoding:
    """How a table's columns become features and labels."""

    columns: list[Column]
    target: str
    negative: str
    positive: str
    unnamed_columns: int | None = None
    """The width of the table, if it had no header."""

    @property
    def features(self) -> list[str]:
        return [name for column in self.columns for name in column.features]


@dataclass(frozen=True, eq=False)
class Dataset:
    source: str
    features: Features
    labels: Array
    encoding: Encoding
    notes: list[str] = field(default_factory=list)
    start: Array | None = None
    """The weights and the bias that a `Problem` came with."""
    row_counters: list[str] = field(default_factory=list)
    """The features that only count the rows, unless they were asked for by name."""

    def understood(self) -> Understood:
        encoding = self.encoding
        return Understood(
            self.source,
            len(self.labels),
            encoding.features,
            encoding.target,
            encoding.positive,
            self.notes,
        )

    def dense(self) -> "Dataset":
        """With a column for each level of a text column, as the backends take it."""
        if isinstance(self.features, Coded):
            require_size(*self.features.shape)
        return replace(self, features=np.asarray(self.features))

    def problem(self, standardize: bool | None = False) -> Problem:
        features = np.asarray(self.dense().features)
        if standardize:
            scaling.standardize(features := features.astype(float))
        start = np.zeros(features.shape[1] + 1) if self.start is None else self.start
        return Problem(features, self.labels, {"weights": start[:-1], "bias": start[-1]})

    def fingerprint(self) -> str:
        return fingerprint(np.asarray(self.features), self.labels)

    def constant(self, gather: Gather = alone) -> list[str]:
        """The features that have one value. The bias already does their work."""
        numbers, places = numbers_in(self.features)
        first = np.array(next(filter(None, gather(numbers[:1].tolist())))[0])
        same = (numbers[:FIRST_ROWS] == first).all(axis=0)
        for i in np.flatnonzero(same):
            same[i] = (numbers[:, i] == first[i]).all()
        names = np.array(self.encoding.features, object)[places]
        return list(compress(names, np.all(gather(same.tolist()), axis=0)))

    def without(self, gone: list[str], because: str) -> "Dataset":
        if not gone:
            return self
        stays = np.isin(self.encoding.features, gone, invert=True)
        columns = [own for own in self.encoding.columns if own.levels or own.name not in gone]
        return replace(
            self,
            features=self.features.compress(stays, axis=1),
            encoding=replace(self.encoding, columns=columns),
            notes=[*self.notes, f"Left out as {because}: {', '.join(gone)}."],
            start=None if self.start is None else self.start[np.append(stays, True)],
        )

    def without_row_counters(self) -> "Dataset":
        """A table's only feature stays, since a count can be a measurement too."""
        if len(self.row_counters) == len(self.encoding.features):
            return self
        return self.without(self.row_counters, "row numbers, unless --features names them")


def require_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_VALUES:
        raise InputError(
            f"{rows:,} rows of {columns:,} features are past the limit of {MAX_VALUES:,} values."
        )


def fingerprint(*arrays: Array) -> str:
    """Of the numbers, so the same data has it in any file format."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr(array.shape).encode())
        for block in np.array_split(array.reshape(-1), array.size // HASHED_AT_ONCE + 1):
            # Adding 0 turns −0 into 0.
            digest.update(
                block.tobytes() if block.dtype.kind in "SU" else block.astype("<f8") + 0.0
            )
    return f"sha256:{digest.hexdigest()}"
