"""Saved runs: a trace file, and beside it a JSON file with all that is needed to check it later."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lockstep.cases import Case
from lockstep.options import Options, Reading, listed, recipe_options
from lockstep.recording.formats import DTYPES, Format
from lockstep.recording.plan import Conditions
from lockstep.recording.trees import flattened
from lockstep.recording.values import Recording, tensors_of
from lockstep.storage.arithmetic import arithmetic_from, arithmetic_of
from lockstep.storage.files import PathLike, protect, read_stored, write_stored
from lockstep.storage.traces import read_trace, write_trace
from lockstep.tables.dataset import Dataset, fingerprint
from lockstep_spec import InputError, Problem, Recipe

LOGISTIC, OTHER_MODEL = "lockstep-run", "lockstep-model-run"
VERSIONS = {LOGISTIC: 1, OTHER_MODEL: 2}
IN_FIRST_MODEL_RUNS = arithmetic_of(Recording()) | {"draws_masks": True}


@dataclass(frozen=True)
class SavedRun:
    options: dict[str, Any]
    data: Path | Problem | None
    """The file that the run read, or a built-in case's own numbers. None for data in memory."""
    fingerprint: str | None
    by_row: bool
    """Whether the port was shown to subtract each row's share straight from the weights."""
    extra_steps: int

    def require_same(self, dataset: Dataset) -> None:
        if isinstance(self.data, Problem):  # stored in the run's own dtype
            dtype, stored = self.options["dtype"], self.data
            pairs = (stored.features, dataset.features), (stored.labels, dataset.labels)
            same = all(np.array_equal(np.asarray(a, dtype), np.asarray(b, dtype)) for a, b in pairs)
        else:
            same = self.fingerprint == dataset.fingerprint()
        if not same:
            raise InputError(
                f"The trace was made on other data than {dataset.source}: their numbers "
                "differ. Give the data that it was made on, read with the same options."
            )


def save_runs(
    folder: PathLike,
    runs: Iterable[tuple[str, Case, Recording]],
    dtype: str | None,
    options: Options,
    data: object,
    dataset: Dataset | None,
    inputs: list[object],
    by_row: bool = False,
) -> None:
    """Write NAME.csv and NAME.json for each run. Without a dataset, the case is a built-in one."""
    reading = options.columns.given() | options.reading.given()
    for name in "features", "exclude", "categorical":
        if value := reading.get(name):
            reading[name] = value if isinstance(value, str) else listed(value)
    is_file = isinstance(data, str | os.PathLike) and data != "-"
    path = os.path.relpath(Path(str(data)).resolve(), Path(folder).resolve()) if is_file else None
    source = dataset and {"path": path, "fingerprint": dataset.fingerprint()}
    for name, case, run in runs:
        problem, recipe = case.problem, recipe_options(case.recipe) | {"dtype": dtype}
        recipe |= {"steps": case.first_steps} if case.first_steps else {}
        content = {
            "recipe": {k: v for k, v in recipe.items() if k not in ("device", "mode")},
            "start": {"weights": case.start[:-1].tolist(), "bias": case.start[-1]},
            "by_row": by_row,
            "reading": reading,
            "data": source
            or {"features": problem.features.tolist(), "labels": problem.labels.tolist()},
            "made_with": {"version": run.version, "device": run.device, "mode": case.recipe.mode},
        }
        _save(Path(folder, f"{name}.csv"), run, content, inputs)


def save_model_run(
    trace: Path,
    run: Recording,
    format: Format,
    problem: Problem,
    recipe: Recipe,
    steps: int | None,
    conditions: Conditions,
    inputs: list[object],
) -> None:
    """A run of another model. Its problem is not stored: the reference's setup() gives it again."""
    content = {
        "recipe": {k: v for k, v in asdict(recipe).items() if k != "device"},
        "steps": steps,
        "shapes": run.shapes,
        "dtype": format.name,
        **arithmetic_of(run),
        "draws_masks": conditions.draws_masks,
        "fingerprint": _fingerprint(problem),
        "made_with": {"version": run.version, "device": run.device},
    }
    _save(trace, run, content, inputs)


def _save(trace: Path, run: Recording, content: dict[str, Any], inputs: list[object]) -> None:
    if len(run):
        protect(inputs, [trace, trace.with_suffix(".json")])
        write_trace(trace, run)
        kind = OTHER_MODEL if run.sketched else LOGISTIC
        content = content | {"extra_steps": run.extra_steps}
        write_stored(trace.with_suffix(".json"), kind, VERSIONS[kind], content)


def load_model_run(
    trace: Path, problem: Problem
) -> tuple[Recording, Recipe, int | None, Conditions]:
    """The run, its recipe, the `--steps` that it was stopped at, and what it was run under."""
    with read_stored(trace.with_suffix(".json"), OTHER_MODEL, VERSIONS[OTHER_MODEL]) as content:
        content = IN_FIRST_MODEL_RUNS | content if content["format_version"] == 1 else content
        tensors = tensors_of(content["shapes"], DTYPES[content["dtype"]])
        run = Recording(tensors, sketched=True, dtype=content["dtype"], **content["made_with"])
        run = replace(
            run, extra_steps=int(content.get("extra_steps", 0)), **arithmetic_from(content)
        )
        conditions = Conditions(draws_masks=content["draws_masks"])
        recipe, made_on = Recipe(**content["recipe"]), content["fingerprint"]
        steps = content.get("steps") and int(content["steps"])
    if made_on != _fingerprint(problem):
        raise InputError(
            f"{trace} was made on other data or starting values than setup() gives now."
        )
    return read_trace(trace, Reading(), run), recipe, steps, conditions


def steps_to_judge(asked: int | None, saved: int | None) -> int | None:
    """A run that was stopped by `--steps` can be judged only that far."""
    if asked and saved and asked > saved:
        raise InputError(
            f"--steps {asked} is past the end of this run, which was saved at {saved}."
        )
    return asked or saved


def _fingerprint(problem: Problem) -> str:
    start = (problem.start[name] for name in sorted(problem.start))
    return fingerprint(
        *flattened(problem.features).values(), *flattened(problem.labels).values(), *start
    )


def find_saved(trace: Path) -> SavedRun | None:
    """What was saved beside a trace, if anything."""
    path = trace.with_suffix(".json")
    if not path.is_file() or _is_foreign(path):
        return None
    with read_stored(path, LOGISTIC, VERSIONS[LOGISTIC]) as content:
        start, data = content["start"], content["data"]
        options = content["recipe"] | content["reading"]
        options |= {"init_weights": start["weights"], "init_bias": start["bias"]}
        Options.of(options)
        ending = bool(content.get("by_row")), int(content.get("extra_steps", 0))
        if "features" in data:
            own = Problem(np.array(data["features"], float), np.array(data["labels"], float))
            return SavedRun(options, own, None, *ending)
        file = data["path"] and Path(os.path.normpath(trace.resolve().parent / data["path"]))
        return SavedRun(options, file, data["fingerprint"], *ending)


def _is_foreign(path: Path) -> bool:
    """Another program's JSON file may have the same name. A damaged one of ours is an error."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        return False
    return not (isinstance(content, dict) and content.get("format") == LOGISTIC)
