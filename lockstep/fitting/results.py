"""What `train` and `predict` return."""

import re
from dataclasses import dataclass
from typing import IO

import numpy as np

from lockstep.fitting.model import Model
from lockstep.results import CONTROL_CHARACTERS, Understood
from lockstep.views import Shown, unlisted
from lockstep_spec import Array, Recipe

LOGIT_BINS = np.linspace(-20, 20, 4001)  # beyond ±20 a probability is 0 or 1 to eight digits
ROWS_WRITTEN_AT_ONCE = 1 << 18  # a few megabytes of text
FORMULA = r"^\s*[=+\-@]"
SIGNED_NUMBER = r"^[+\-][\d.]+(e[+\-]?\d+)?$"


@dataclass(frozen=True, kw_only=True)
class Fit(Shown):
    coefficients: dict[str, float]
    intercept: float
    log_likelihood: float
    accuracy: float
    majority_accuracy: float
    """That of always predicting the more frequent class."""
    converged: bool
    standard_errors: dict[str, float] | None
    """Only an unpenalised maximum-likelihood fit has them."""
    intercept_standard_error: float | None
    odds_ratios: dict[str, float]
    steps: int
    recipe: Recipe | None
    """None for a fit to convergence."""
    l2: float
    backend: str
    version: str
    device: str
    dtype: str
    data: Understood
    command: str
    saved_to: str | None = None
    model: Model = unlisted()
    spreads: Array | None = unlisted()
    """Each feature's standard deviation, to draw a fit that has no standard errors by."""
    losses: Array = unlisted()
    histogram: Array = unlisted()
    """Over `LOGIT_BINS`: the negative rows, the positive rows, and the summed probabilities."""


@dataclass(frozen=True, kw_only=True)
class Predictions(Shown):
    probabilities: Array
    """Of the positive class."""
    classes: Array
    kept: dict[str, list[str]]
    """The columns that `keep` named, as the table writes them."""
    accuracy: float | None
    log_loss: float | None
    """With the accuracy, over the rows whose class the table gives."""
    data: Understood

    def write(self, file: IO[str]) -> None:
        """As CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
        import polars as pl

        def as_text(name: str, values: list[str]) -> pl.Series:
            cells = pl.Series(name, values, pl.String)
            runs = cells.str.contains(FORMULA) & ~cells.str.contains(SIGNED_NUMBER)
            cells = ("'" + cells).zip_with(runs, cells).alias(re.sub(FORMULA, r"'\g<0>", name))
            return cells.str.replace_all(CONTROL_CHARACTERS, "�") if file.isatty() else cells

        for first in range(0, len(self.classes), ROWS_WRITTEN_AT_ONCE):
            rows = slice(first, first + ROWS_WRITTEN_AT_ONCE)
            table = pl.DataFrame([
                *(as_text(name, values[rows]) for name, values in self.kept.items()),
                pl.Series("probability", self.probabilities[rows]),
                as_text("class", self.classes[rows].tolist()),
            ])  # fmt: skip
            file.write(table.write_csv(include_header=first == 0))
