"""What `train` and `predict` return."""

import re
from dataclasses import dataclass
from typing import IO

import numpy as np

from lockstep.fitting.model import Model
from lockstep.reporting.summary import Grid, Summary, described, percent, recipe_words, summarise
from lockstep.results import Shown, Understood, unlisted
from lockstep_spec import Array, Recipe

LOGIT_BINS = np.linspace(-20, 20, 4001)
ROWS_WRITTEN_AT_ONCE = 1 << 18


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


@summarise.register
def _fit(fit: Fit) -> Summary:
    errors = fit.standard_errors or {}
    terms: list[tuple[str, float, float | None, float | None]]
    terms = [("(intercept)", fit.intercept, fit.intercept_standard_error, None)]
    terms += [
        (n, value, errors.get(n), fit.odds_ratios[n]) for n, value in fit.coefficients.items()
    ]
    rows = [
        [name, f"{value:.9g}", *("" if v is None else f"{v:.6g}" for v in (error, odds))]
        for name, value, error, odds in terms
    ]
    how = "Newton's method" + f", l2 {fit.l2:g}" * bool(fit.l2)
    how = recipe_words(fit.recipe) if fit.recipe else how
    setting = f"{how}; {fit.version} on {fit.device}, {fit.dtype}"
    said = [("log-likelihood", f"{fit.log_likelihood:.10g}"), ("accuracy", percent(fit.accuracy))]
    if not errors:
        said.append(("", "Only a converged, unpenalised cross-entropy fit has standard errors."))
    if fit.saved_to:
        said.append(("saved", fit.saved_to))
    return Summary(
        [*described(fit.data), setting],
        [
            Grid(
                "Coefficients, in the data's units",
                ["", "coefficient", "standard error", "odds ratio"],
                rows,
            )
        ],
        "match" if fit.converged else "inconclusive",
        f"{'converged' if fit.converged else 'not converged'} after {fit.steps:,} steps",
        said,
    )


@summarise.register
def _predictions(result: Predictions) -> Summary:
    scores = (
        [("accuracy", f"{result.accuracy:.4f}"), ("log-loss", f"{result.log_loss:.6g}")]
        if result.accuracy is not None
        else []
    )
    return Summary(
        described(result.data), [], "match", f"predicted {len(result.classes):,} rows", scores
    )
