"""Saved runs: a trace file, and beside it a JSON file with all that is needed to check it later."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lockstep.cases import Case
from lockstep.options import Options, listed, recipe_options
from lockstep.results import Finding
from lockstep.storage.files import PathLike, protect, read_stored, write_stored
from lockstep.storage.traces import logistic_names, write_trace
from lockstep.tables.dataset import Dataset
from lockstep_spec import InputError, Problem

KIND, VERSION = "lockstep-run", 1


@dataclass(frozen=True)
class SavedRun:
    options: dict[str, Any]
    data: Path | Problem | None
    """The file that the run read, or a built-in case's own numbers. None for data in memory."""
    fingerprint: str | None

    def require_same(self, dataset: Dataset) -> None:
        if isinstance(self.data, Problem):  # stored in the run's own dtype
            dtype, stored = self.options["dtype"], self.data
            pairs = (stored.features, dataset.features), (stored.labels, dataset.labels)
            same = all(np.array_equal(a.astype(dtype), b.astype(dtype)) for a, b in pairs)
        else:
            same = self.fingerprint == dataset.fingerprint()
        if not same:
            raise InputError(
                f"The trace was made on other data than {dataset.source}: their numbers "
                "differ. Give the data that it was made on, read with the same options."
            )


def save_runs(
    folder: PathLike,
    runs: Iterable[tuple[str, Case, Finding]],
    options: Options,
    data: object,
    dataset: Dataset | None,
    inputs: list[object],
) -> None:
    """Write NAME.csv and NAME.json for each run. Without a dataset, the case is a built-in one."""
    reading = options.columns.given() | options.reading.given()
    for name in "features", "categorical":
        if value := reading.get(name):
            reading[name] = value if isinstance(value, str) else listed(value)
    is_file = isinstance(data, str | os.PathLike) and data != "-"
    path = os.path.relpath(Path(str(data)).resolve(), Path(folder).resolve()) if is_file else None
    source = dataset and {"path": path, "fingerprint": dataset.fingerprint()}
    for name, case, run in runs:
        if run.parameters is None:
            continue
        trace, problem = Path(folder, f"{name}.csv"), case.problem
        protect(inputs, [trace, trace.with_suffix(".json")])
        rows = np.column_stack([run.losses, run.parameters])
        write_trace(trace, logistic_names(len(case.start) - 1), rows)
        recipe = recipe_options(case.recipe) | {"dtype": run.judged_as}
        content = {
            "recipe": {k: v for k, v in recipe.items() if k not in ("device", "mode")},
            "start": {"weights": case.start[:-1].tolist(), "bias": case.start[-1]},
            "reading": reading,
            "data": source
            or {"features": problem.features.tolist(), "labels": problem.labels.tolist()},
            "made_with": {"version": run.version, "device": run.device, "mode": case.recipe.mode},
        }
        write_stored(trace.with_suffix(".json"), KIND, VERSION, content)


def find_saved(trace: Path) -> SavedRun | None:
    """What was saved beside a trace, if anything."""
    path = trace.with_suffix(".json")
    if not path.is_file() or _is_foreign(path):
        return None
    with read_stored(path, KIND, VERSION) as content:
        start, data = content["start"], content["data"]
        options = content["recipe"] | content["reading"]
        options |= {"init_weights": start["weights"], "init_bias": start["bias"]}
        Options.of(options)
        if "features" in data:
            own = Problem(np.array(data["features"], float), np.array(data["labels"], float))
            return SavedRun(options, own, None)
        file = data["path"] and Path(os.path.normpath(trace.resolve().parent / data["path"]))
        return SavedRun(options, file, data["fingerprint"])


def _is_foreign(path: Path) -> bool:
    """Another program's JSON file may have the same name. A damaged one of ours is an error."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        return False
    return not (isinstance(content, dict) and content.get("format") == KIND)
