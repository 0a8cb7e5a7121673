"""`lockstep predict`: apply a saved model to a table."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from impl_numpy import model as arithmetic
from lockstep.commands.setting import backend_names
from lockstep.fitting.engine import Engine
from lockstep.fitting.model import Model, logits_of
from lockstep.fitting.results import OWN_COLUMNS, Fit, Predictions
from lockstep.fitting.spool import Spool
from lockstep.fitting.starting import engine_for
from lockstep.options import Options
from lockstep.reporting import deliver
from lockstep.storage.files import PathLike, protect, writing
from lockstep.tables import scaling
from lockstep.tables.dataset import Dataset
from lockstep.tables.encoding import read_encoded
from lockstep_spec import Array, InputError, Problem


def predict(
    model: PathLike | Fit,
    data: object,
    output: PathLike | None = None,
    *,
    keep: str | Sequence[str | int] | None = None,
    backend: str = "numpy",
    **options: Any,
) -> Predictions:
    """Give each row's probability and class, and write them to `output` if that is given.

    `model` is a model file or what `train` returned. Columns are matched by name, and those
    in `keep` are passed on beside the predictions. The other keywords are the command's options:
    see `lockstep.options.Options`.
    """
    settings = Options.of(options)
    backend_names([backend], settings)
    protect([model, data], [output])
    if not isinstance(model, Fit | str | os.PathLike):
        raise InputError(f"The model comes first: a path or a fit, not a {type(model).__name__}.")
    if output is not None and Path(output).suffix.lower() in (".xlsx", ".parquet", ".npz", ".gz"):
        raise InputError(f"Predictions are written as CSV, so name the file .csv, not {output}.")
    fitted = model.model if isinstance(model, Fit) else Model.load(model)
    source = (data.features, data.labels) if isinstance(data, Problem) else data
    blocks = read_encoded(source, settings.reading, fitted.encoding, keep)
    with engine_for(backend, settings) as engine, closing(blocks):
        result = _predictions(fitted, blocks, engine)
    if output is not None:
        with writing(output) as file:
            result.write(file)
    return deliver(result, None)


def _predictions(
    model: Model, blocks: Iterable[tuple[Dataset, pl.DataFrame]], engine: Engine
) -> Predictions:
    """Nothing is written before the last row has been read, since that one may be bad."""
    names = pl.Series("class", [model.encoding.negative, model.encoding.positive])
    spool, n_rows, totals = Spool(), 0, np.zeros(3)
    for dataset, kept in blocks:
        if clash := set(kept.columns).intersection(OWN_COLUMNS):
            raise InputError(
                f"--keep {min(clash)} would hide the prediction's own column. Rename it."
            )
        if not len(dataset.labels):
            continue
        with np.errstate(all="ignore"):
            logits = logits_of(dataset.features, model.parameters)
        probabilities = _probabilities(model, dataset, logits, engine)
        if (overflows := np.isnan(probabilities)).any():
            raise InputError(f"Data row {n_rows + np.argmax(overflows) + 1} overflows the model.")
        positive = probabilities >= 0.5
        own = pl.Series("probability", probabilities), names.gather(positive.astype(np.uint32))
        spool.append(pl.DataFrame([*kept, *own]))
        n_rows += len(positive)
        totals += _scores(logits, positive, dataset.labels)

    (known, right, loss), notes = totals, dataset.notes
    if 0 < known < n_rows:
        unknown = f"{n_rows - known:,.0f} row(s) have no class that the model knows"
        notes = [*notes, f"{unknown}, and are not scored."]
    return Predictions(
        accuracy=float(right / known) if known else None,
        log_loss=float(loss / known) if known else None,
        data=replace(dataset.understood(), rows=n_rows, notes=notes),
        blocks=spool,
    )


def _probabilities(model: Model, dataset: Dataset, logits: Array, engine: Engine) -> Array:
    """`logits` are NumPy's, in float64."""
    recipe = engine.options.recipe()
    if engine.is_in_process and recipe.dtype == "float64":
        with np.errstate(all="ignore"):
            return arithmetic.sigmoid(logits)
    features = np.array(dataset.dense().features)
    weights, bias = model.parameters[:-1], model.parameters[-1:]
    if recipe.dtype != "float64":  # large offsets, as of timestamps, would cancel there
        bias = bias + scaling.centre(features) @ weights
    problem = Problem(features, dataset.labels, {"weights": weights, "bias": bias})
    return engine.probabilities(problem, recipe)


def _scores(logits: Array, positive: Array, labels: Array) -> Array:
    """The number of rows whose class is known, of those that are right, and their summed loss."""
    known = ~np.isnan(labels)
    losses, _ = arithmetic.cross_entropy(logits[known], labels[known])
    return np.array([known.sum(), (positive == labels).sum(), losses.sum()])
