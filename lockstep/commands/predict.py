"""`lockstep predict`: apply a saved model to a table."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from impl_numpy import model as arithmetic
from lockstep.commands.setting import backend_names
from lockstep.fitting.engine import engine_for
from lockstep.fitting.model import Model
from lockstep.fitting.results import Fit, Predictions
from lockstep.options import Options
from lockstep.reporting import deliver
from lockstep.storage.files import PathLike, protect, writing
from lockstep.tables import scaling
from lockstep.tables.encoding import read_encoded
from lockstep_spec import InputError, Problem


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
    encoding, weights, bias = fitted.encoding, fitted.parameters[:-1], fitted.parameters[-1:]
    source = (data.features, data.labels) if isinstance(data, Problem) else data
    dataset = read_encoded(source, settings.reading, encoding, keep)
    if clash := dataset.kept.keys() & {"probability", "class"}:
        raise InputError(f"--keep {min(clash)} would hide the prediction's own column. Rename it.")
    if settings.recipe().dtype != "float64":  # large offsets, as of timestamps, would cancel there
        bias = bias + scaling.centre(dataset.features) @ weights
    with engine_for(backend, settings) as engine:
        problem = Problem(dataset.features, dataset.labels, {"weights": weights, "bias": bias})
        probabilities = engine.probabilities(problem, settings.recipe())
    if np.isnan(probabilities).any():
        raise InputError(f"Data row {np.argmax(np.isnan(probabilities)) + 1} overflows the model.")

    positive, known = probabilities >= 0.5, ~np.isnan(dataset.labels)
    accuracy, log_loss, understood = None, None, dataset.understood()
    if known.any():
        labels = dataset.labels[known]
        logits = arithmetic.logits(dataset.features, weights, bias)[known]
        accuracy = float((positive[known] == labels).mean())
        log_loss = float(arithmetic.cross_entropy(logits, labels)[0].mean())
        if not known.all():
            note = (
                f"{(~known).sum():,} row(s) have no class that the model knows, and are not scored."
            )
            understood = replace(understood, notes=[*understood.notes, note])
    result = Predictions(
        probabilities=probabilities,
        classes=np.array([encoding.negative, encoding.positive], object)[positive.astype(int)],
        kept=dataset.kept,
        accuracy=accuracy,
        log_loss=log_loss,
        data=understood,
    )
    if output is not None:
        with writing(output) as file:
            result.write(file)
    return deliver(result, None)
