"""From whatever a user gives as data, a table or a `Problem`, to a dataset."""

from typing import Any

import numpy as np

from lockstep.options import Options
from lockstep.tables.dataset import Column, Dataset, Encoding, Gather, alone
from lockstep_spec import Array, InputError, Problem


def load(data: object, options: Options, n_weights: int | None = None) -> Dataset:
    """The data of a parity run. Columns that say nothing stay if the weights at hand count them."""
    dataset = read(data, options).dense()
    if (weights := options.start.weights()) is not None:
        n_weights = len(weights)
    constant, features = dataset.constant(), dataset.encoding.features
    if isinstance(data, Problem) or len(features) in (len(constant), n_weights):
        return dataset
    dataset = dataset.without(constant, "constant")
    features = dataset.encoding.features
    if n_weights == len(features):
        return dataset
    # Runs that 0.1.0 saved have no weight for a first column without a heading.
    if n_weights == len(features) - 1 and features[0] == "column1":
        return dataset.without(features[:1], "having neither a heading nor a weight")
    return dataset.without_row_counters()


def read(data: object, options: Options, gather: Gather = alone) -> Dataset:
    if isinstance(data, Problem):
        return _of_problem(data)
    from lockstep.tables.encoding import read_dataset  # Polars loads only when there is a table

    return read_dataset(data, options.columns, options.reading, gather)


def _of_problem(problem: Problem) -> Dataset:
    try:
        features, labels = _unmasked(problem.features), _unmasked(problem.labels).astype(float)
        features = features if features.dtype == np.float32 else features.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"A Problem's features and labels must be numbers: {error}.") from None
    if features.ndim != 2 or not features.size or labels.size != len(features):
        raise InputError(
            "A Problem needs features of shape (n, d) and labels of shape (n,), not "
            f"{features.shape} and {labels.shape}."
        )
    if not np.isfinite(features).all():
        row, column = np.argwhere(~np.isfinite(features))[0]
        raise InputError(
            f"features[{row}, {column}] is {features[row, column]}: it must be finite."
        )
    if (other := np.flatnonzero((labels != 0) & (labels != 1))).size:
        raise InputError(f"labels[{other[0]}] is {labels.flat[other[0]]}: it must be 0 or 1.")
    d = features.shape[1]
    start = {"weights": np.zeros(d), "bias": np.zeros(())} | dict(problem.start)
    sizes = {name: int(np.size(value)) for name, value in start.items()}
    if sizes != {"weights": d, "bias": 1}:
        raise InputError(f"start needs {d} weights and one bias, but its sizes are {sizes}.")
    encoding = Encoding([Column(f"x{i + 1}") for i in range(d)], "label", "0", "1")
    flat = np.append(start["weights"], start["bias"])
    return Dataset("the problem", features, labels.reshape(-1), encoding, start=flat)


def _unmasked(values: Any) -> Array:
    """A masked value is a missing one."""
    return (
        np.ma.filled(values.astype(float), np.nan)
        if np.ma.isMaskedArray(values)
        else np.asarray(values)
    )
