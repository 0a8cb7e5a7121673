"""What `train` and `predict` return."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import numpy as np

from lockstep.fitting.model import Model
from lockstep.fitting.spool import Spool
from lockstep.results import Understood
from lockstep.views import Shown, unlisted
from lockstep.wording import CONTROL_CHARACTERS
from lockstep_spec import Array, Recipe

LOGIT_BINS = np.linspace(-20, 20, 4001)  # beyond ±20 a probability is 0 or 1 to eight digits
OWN_COLUMNS = "probability", "class"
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
    accuracy: float | None
    log_loss: float | None
    """With the accuracy, over the rows whose class the table gives."""
    data: Understood
    blocks: Spool = unlisted()
    """The kept columns, then `probability` and `class`."""

    @property
    def probabilities(self) -> Array:
        """Of the positive class."""
        return self._whole["probability"]

    @property
    def classes(self) -> Array:
        return self._whole["class"]

    @property
    def kept(self) -> dict[str, list[str]]:
        """The columns that `keep` named, as the table writes them."""
        return self._whole["kept"]

    @cached_property
    def _whole(self) -> dict[str, Any]:
        """Only a caller that asks for them has all rows in memory."""
        import polars as pl

        table = pl.concat(self.blocks)
        own = {name: table[name].to_numpy(writable=True) for name in OWN_COLUMNS}
        return own | {"kept": table.drop(OWN_COLUMNS).to_dict(as_series=False)}

    def write(self, file: IO[str]) -> None:
        """As CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
        import polars as pl

        def as_text(cells: pl.Series) -> pl.Series:
            name = re.sub(FORMULA, r"'\g<0>", cells.name)
            if (runs := cells.str.contains(FORMULA)).any():
                runs &= ~cells.str.contains(SIGNED_NUMBER)
                cells = ("'" + cells).zip_with(runs, cells)
            cells = cells.str.replace_all(CONTROL_CHARACTERS, "�") if file.isatty() else cells
            return cells.alias(name)

        for number, block in enumerate(self.blocks):
            table = pl.DataFrame(as_text(own) if own.dtype == pl.String else own for own in block)
            file.write(table.write_csv(include_header=number == 0))
