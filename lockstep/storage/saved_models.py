"""Saved runs of other models. Their traces hold each tensor's sketch, as .name[0], .name[1], ..."""

import math
from dataclasses import asdict
from pathlib import Path

from lockstep.checking.measured.recording import Recording
from lockstep.options import Reading
from lockstep.recording import sketch
from lockstep.recording.snapshots import Shapes
from lockstep.running.side import Run
from lockstep.storage.files import PathLike, protect, read_stored, write_stored
from lockstep.storage.traces import read_trace, write_trace
from lockstep.tables.dataset import fingerprint
from lockstep_spec import InputError, Problem, Recipe

KIND, VERSION = "lockstep-model-run", 1


def save_recordings(
    folder: PathLike,
    recordings: dict[str, Recording],
    problem: Problem,
    recipe: Recipe,
    inputs: list[object],
) -> None:
    for name, recording in recordings.items():
        trace, run = Path(folder, f"{name}.csv"), recording.run
        protect(inputs, [trace])
        write_trace(trace, _names(recording.shapes), recording.rows())
        content = {
            "recipe": {k: v for k, v in asdict(recipe).items() if k != "device"},
            "shapes": recording.shapes,
            "dtype": recording.format.name,
            "fingerprint": _fingerprint(problem),
            "made_with": {"version": run.version, "device": run.device},
        }
        write_stored(trace.with_suffix(".json"), KIND, VERSION, content)


def load_recording(trace: Path, problem: Problem, spool: Path) -> tuple[Recording, Recipe]:
    with read_stored(trace.with_suffix(".json"), KIND, VERSION) as content:
        run = Run(shapes=content["shapes"], dtype=content["dtype"], **content["made_with"])
        recipe, made_on, names = (
            Recipe(**content["recipe"]),
            content["fingerprint"],
            _names(content["shapes"]),
        )
    if made_on != _fingerprint(problem):
        raise InputError(
            f"{trace} was made on other data or starting values than setup() gives now."
        )
    read_trace(trace, Reading(), names).table.tofile(spool)
    return Recording(run, spool), recipe


def _names(shapes: Shapes) -> list[str]:
    """A leading dot keeps a name from being taken for the loss, or for a spreadsheet's formula."""
    return [
        f".{name}[{i}]"
        for name, shape in shapes.items()
        for i in range(sketch.width(math.prod(shape)))
    ]


def _fingerprint(problem: Problem) -> str:
    return fingerprint(
        problem.features, problem.labels, *(problem.start[k] for k in sorted(problem.start))
    )
