"""What `train` and `predict` return."""

import re
from dataclasses import dataclass
from typing import IO

import numpy as np

from lockstep.fitting.model import Model
from lockstep.results import Shown, Understood, unlisted
from lockstep_spec import Array, Recipe

LOGIT_BINS = np.linspace(-20, 20, 4001)  # beyond ±20 a probability is 0 or 1 to eight digits
ROWS_WRITTEN_AT_ONCE = 1 << 18  # a few megabytes of text


@dataclass(frozen=True, kw_only=True)
class Fit(Shown):
    coefficients: dict[str, float]
    intercept: float
    log_likelihood: float
    accuracy: float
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
    losses: Array = unlisted()
    histogram: Array = unlisted()
    """Over `LOGIT_BINS`: the negative rows, the positive rows, and the summed probabilities."""


@dataclass(frozen=True, kw_only=True)
class Predictions(Shown):
    probabilities: Array
    """Of the positive class."""
    classes: Array
    accuracy: float | None
    log_loss: float | None
    """With the accuracy, over the rows whose class the table gives."""
    data: Understood

    def write(self, file: IO[str]) -> None:
        """As CSV. A class that a spreadsheet would run as a formula gets a leading apostrophe."""
        import polars as pl

        for first in range(0, len(self.classes), ROWS_WRITTEN_AT_ONCE):
            rows = slice(first, first + ROWS_WRITTEN_AT_ONCE)
            names = pl.Series("class", self.classes[rows].tolist())
            names = names.replace({name: _as_text(name) for name in names.unique()})
            table = pl.DataFrame([pl.Series("probability", self.probabilities[rows]), names])
            file.write(table.write_csv(include_header=first == 0))


def _as_text(name: str) -> str:
    is_formula = re.match(r"\s*[=+\-@]", name) and not re.fullmatch(
        r"[+\-][\d.]+(e[+\-]?\d+)?", name
    )
    return f"'{name}" if is_formula else name
