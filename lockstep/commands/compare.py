"""`lockstep compare`: train on the backends, and judge each run and each pair."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lockstep.cases import Case
from lockstep.checking.logistic.summing_up import compare_sides
from lockstep.commands.setting import backend_names, chosen_case, path_of
from lockstep.options import BACKENDS, Options, refuse
from lockstep.recording.values import Recording, tensors_of
from lockstep.reporting import deliver, reporting_errors
from lockstep.results import Result, Run
from lockstep.running.launcher import launching
from lockstep.storage.files import PathLike, protect
from lockstep.storage.runs import save_runs


@reporting_errors
def compare(
    data: object = None,
    *,
    backends: str | Sequence[str] = BACKENDS,
    save: PathLike | None = None,
    report: PathLike | None = None,
    **options: Any,
) -> Result:
    """Train on each backend, and say whether they train the same.

    `data` is a path, a table or a `Problem`; without it, the 17-point example is trained. The
    other keywords are the command's options: see `lockstep.options.Options`.
    """
    settings = Options.of(options)
    names = backend_names(backends, settings)
    pythons, devices = settings.running.sides(names)
    protect([data], [report])
    refuse({} if data is not None else settings.reading.given(), "without DATA")
    case, dataset = chosen_case(data, settings)

    with launching(pythons, devices, settings.time_limit(case.problem.features.size)) as launch:
        sides = [launch.backend(name, case.recipe.workers) for name in names]
        result = compare_sides(sides, case, dataset.understood() if dataset else None)
    chosen = None if tuple(names) == BACKENDS else names
    command = settings.command("compare", path_of(data), backends=chosen)
    rate_chosen = dataset is not None and settings.training.lr is None
    result = replace(result, command=command, rate_chosen=rate_chosen)
    if save is not None:
        runs = ((name, case, _recording(case, run)) for name, run in result.runs.items())
        save_runs(save, runs, case.recipe.dtype, settings, data, dataset, [data])
    return deliver(result, report)


def _recording(case: Case, run: Run) -> Recording:
    table = np.column_stack([run.losses, run.parameters])
    return Recording(tensors_of(case.shapes), table, device=run.device, version=run.version)
