"""Features of a table with text columns, without the zeros that one-hot columns would hold."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from lockstep_spec import Array


@dataclass(frozen=True, eq=False)
class Coded:
    """It multiplies as the matrix that it stands for does, and NumPy can make that of it."""

    numbers: Array
    """Rows by numeric columns."""
    numeric: Array
    """Their places among the features."""
    codes: list[Array]
    """For each text column: each row's level. Level 0 has no feature."""
    spans: list[slice]
    """For each text column: the features of its other levels."""
    heights: Array
    """For each feature: what its one-hot column holds in place of 1."""

    __array_ufunc__ = None  # so that `array @ coded` comes here

    @property
    def width(self) -> int:
        return len(self.heights)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.numbers), self.width

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice) -> "Coded":
        return replace(self, numbers=self.numbers[rows], codes=[own[rows] for own in self.codes])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        matrix = np.zeros(self.shape, dtype)
        matrix[:, self.numeric] = self.numbers
        for own, span in self._columns:
            rows = np.flatnonzero(own)
            features = span.start + own[rows] - 1
            matrix[rows, features] = self.heights[features]
        return matrix

    def __matmul__(self, weights: Array) -> Array:
        totals, scaled = self.numbers @ weights[self.numeric], weights * self.heights
        for own, span in self._columns:
            totals += np.append(0, scaled[span])[own]
        return totals

    def __rmatmul__(self, of_rows: Array) -> Array:
        totals = self._of_codes(of_rows)
        totals[self.numeric] = of_rows @ self.numbers
        return totals

    def squares(self) -> Array:
        totals = self._of_codes(np.ones(len(self))) * self.heights
        totals[self.numeric] = np.einsum("ij,ij->j", self.numbers, self.numbers)
        return totals

    def moments(self, of_rows: Array) -> Array:
        moments = np.zeros((self.width, self.width))
        for (one, rows), (other, columns) in combinations(self._columns, 2):
            shape = _levels_in(rows), _levels_in(columns)
            pairs = np.bincount(one * shape[1] + other, of_rows, shape[0] * shape[1])
            heights = np.outer(self.heights[rows], self.heights[columns])
            block = pairs.reshape(shape)[1:, 1:] * heights
            moments[rows, columns], moments[columns, rows] = block, block.T
        np.fill_diagonal(moments, self._of_codes(of_rows) * self.heights)
        weighted = np.multiply(self.numbers.T, of_rows, order="C")
        for place, column in zip(self.numeric, weighted, strict=True):
            moments[place] = moments[:, place] = self._of_codes(column)
        moments[np.ix_(self.numeric, self.numeric)] = weighted @ self.numbers
        return moments

    def compress(self, stays: Array, axis: int) -> "Coded":
        """Without some numeric features, as an array's method leaves them out."""
        places = np.append(0, np.cumsum(stays))
        return replace(
            self,
            numbers=self.numbers.compress(stays[self.numeric], axis),
            numeric=places[self.numeric[stays[self.numeric]]],
            spans=[slice(places[span.start], places[span.stop]) for span in self.spans],
            heights=self.heights[stays],
        )

    @property
    def _columns(self) -> list[tuple[Array, slice]]:
        return list(zip(self.codes, self.spans, strict=True))

    def _of_codes(self, of_rows: Array) -> Array:
        """`of_rows @ self`, with zeros for the numeric features."""
        totals = np.zeros(self.width)
        for own, span in self._columns:
            totals[span] = np.bincount(own, of_rows, _levels_in(span))[1:]
        return totals * self.heights


def _levels_in(span: slice) -> int:
    return 1 + span.stop - span.start


Features = Array | Coded


def numbers_in(features: Features) -> tuple[Array, Array | slice]:
    """The numeric columns, which may be changed in place, and their places among the features."""
    if isinstance(features, Coded):
        return features.numbers, features.numeric
    return features, slice(None)


def squares_of(features: Features) -> Array:
    """Each feature's sum of squares."""
    if isinstance(features, Coded):
        return features.squares()
    return np.einsum("ij,ij->j", features, features)


def moments_of(features: Features, of_rows: Array) -> Array:
    """Σ weight·x·xᵀ, over the rows x."""
    if isinstance(features, Coded):
        return features.moments(of_rows)
    scaled = features * np.sqrt(of_rows)[:, None]
    return scaled.T @ scaled
