"""Features and labels ready to train on, with the encoding that made them."""

import glob
import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from lockstep.results import Understood
from lockstep.tables import scaling
from lockstep_spec import Array, Problem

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
            paths = list(Path(source).glob("*.parquet"))
        else:
            paths = [] if Path(source).exists() else list(map(Path, glob.glob(os.fspath(source))))  # noqa: PTH207
        return cls(sorted(paths)) if paths else None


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
    features: Array
    labels: Array
    encoding: Encoding
    notes: list[str] = field(default_factory=list)
    start: Array | None = None
    """The weights and the bias that a `Problem` came with."""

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

    def problem(self, standardize: bool | None = False) -> Problem:
        features = self.features
        if standardize:
            scaling.standardize(features := features.astype(float))
        start = np.zeros(features.shape[1] + 1) if self.start is None else self.start
        return Problem(features, self.labels, {"weights": start[:-1], "bias": start[-1]})

    def fingerprint(self) -> str:
        return fingerprint(self.features, self.labels)

    def constant(self, gather: Gather = alone) -> Array:
        """Which features have one value."""
        first = np.array(next(filter(None, gather(self.features[:1].tolist())))[0])
        same = (self.features[:FIRST_ROWS] == first).all(axis=0)
        for i in np.flatnonzero(same):
            same[i] = (self.features[:, i] == first[i]).all()
        return np.all(gather(same.tolist()), axis=0)

    def without(self, constant: Array) -> "Dataset":
        """With constant columns left out, since the bias already does their work."""
        if not constant.any():
            return self
        gone = [name for name, same in zip(self.encoding.features, constant, strict=True) if same]
        columns = [
            column for column in self.encoding.columns if column.levels or column.name not in gone
        ]
        return replace(
            self,
            features=self.features.compress(~constant, axis=1),
            encoding=replace(self.encoding, columns=columns),
            notes=[*self.notes, f"Left out as constant: {', '.join(gone)}."],
            start=None if self.start is None else self.start[np.append(~constant, True)],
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
