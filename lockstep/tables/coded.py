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
    """For each text column: the feature that each row has, or `width` for the first level."""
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
        for own in self.codes:
            rows = np.flatnonzero(own < self.width)
            matrix[rows, own[rows]] = self.heights[own[rows]]
        return matrix

    def __matmul__(self, weights: Array) -> Array:
        of_codes = np.append(weights * self.heights, 0)
        return sum((of_codes[own] for own in self.codes), self.numbers @ weights[self.numeric])

    def __rmatmul__(self, of_rows: Array) -> Array:
        totals = self._of_codes(of_rows)
        totals[self.numeric] = of_rows @ self.numbers
        return totals

    def squares(self) -> Array:
        totals = self._of_codes(np.ones(len(self))) * self.heights
        totals[self.numeric] = np.einsum("ij,ij->j", self.numbers, self.numbers)
        return totals

    def moments(self, of_rows: Array) -> Array:
        size = self.width + 1
        pairs = np.zeros(size * size)
        for one, other in combinations(self.codes, 2):
            np.add.at(pairs, one * size + other, of_rows)
        upper = pairs.reshape(size, size)[:-1, :-1]
        moments = upper + upper.T
        moments *= self.heights  # in place, since a new matrix takes longer than its arithmetic
        moments *= self.heights[:, None]
        np.fill_diagonal(moments, self._of_codes(of_rows) * self.heights)
        weighted = np.multiply(self.numbers.T, of_rows, order="C")
        for place, column in zip(self.numeric, weighted, strict=True):
            moments[place] = moments[:, place] = self._of_codes(column)
        moments[np.ix_(self.numeric, self.numeric)] = weighted @ self.numbers
        return moments

    def compress(self, stays: Array, axis: int) -> "Coded":
        """Without some numeric features, as an array's method leaves them out."""
        places = np.append(np.cumsum(stays) - 1, stays.sum())
        numbers = self.numbers.compress(stays[self.numeric], axis)
        numeric = places[self.numeric[stays[self.numeric]]]
        return Coded(numbers, numeric, [places[own] for own in self.codes], self.heights[stays])

    def _of_codes(self, of_rows: Array) -> Array:
        """`of_rows @ self`, with zeros for the numeric features."""
        counts = (np.bincount(own, of_rows, self.width + 1) for own in self.codes)
        return sum(counts, np.zeros(self.width + 1))[:-1] * self.heights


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
