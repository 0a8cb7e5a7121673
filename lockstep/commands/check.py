"""`lockstep check`: judge someone's own implementation."""

from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import impl_numpy
from lockstep.cases import Case, case_under, probes, suite
from lockstep.checking.logistic.drift import end_to_end
from lockstep.checking.logistic.examination import (
    Trial,
    explain,
    judge,
    judge_port,
    setting_of,
    sum_up,
)
from lockstep.checking.logistic.replay import Evidence
from lockstep.commands.setting import chosen_case, path_of, port_name
from lockstep.options import Options
from lockstep.recording.recorder import Plan
from lockstep.recording.values import LOSS
from lockstep.reporting import deliver
from lockstep.results import Diagnosis, Finding, Result, outcome_of
from lockstep.running import targets
from lockstep.running.launcher import launching
from lockstep.storage.files import PathLike, protect
from lockstep.storage.runs import find_saved, save_runs
from lockstep.storage.traces import read_trace
from lockstep.tables.dataset import Dataset
from lockstep_spec import InputError, Problem, Train
from lockstep_spec.recipe import require_choice


def check(
    port: PathLike | Train,
    data: object = None,
    *,
    reference: object = None,
    case: str | None = None,
    save: PathLike | None = None,
    report: PathLike | None = None,
    **options: Any,
) -> Result:
    """Judge a port, and on a mismatch find the first wrong step and its cause.

    `port` is a function, `file.py`, `file.py:function` or a trace file. Without `data` a function
    runs the built-in suite, of which `case` picks one. With `reference`, a file or a module that
    defines `train` and `setup`, the port may train any model. The other keywords are the
    command's options: see `lockstep.options.Options`.
    """
    settings = Options.of(options)
    target = targets.describe(port)
    inputs = [data, port, getattr(target, "file", None), reference]
    protect(inputs, [report])
    if reference is not None:
        from lockstep.commands.check_model import check_model

        return deliver(check_model(port, reference, data, settings, save), report)

    if target is None:
        settings, dataset, trials = _judge_trace(Path(str(port)), data, settings)
        diagnoses = explain(trials)
    else:
        pythons, devices = settings.running.sides(["port"])
        cases, dataset = _cases(data, settings, case)
        limit = settings.time_limit(cases[0].problem.features.size)
        with launching(pythons, devices, limit) as launch:
            side = launch.port("port", target)
            trials, diagnoses = judge_port(
                side, cases, settings.training.dtype, own_data=dataset is not None and not case
            )

    result = _result(trials, diagnoses, dataset, settings)
    words = "check", port_name(port), path_of(data)
    typed = Options.of(options)
    result = replace(result, command=typed.command(*words, case=case))
    if failing := [trial.case for trial in trials if trial.finding.verdict == "mismatch"]:
        smallest = min(failing, key=lambda case: case.problem.features.size).name
        only = smallest if len(trials) > 1 else case
        result = replace(result, reproduce=typed.command(*words, case=only))
    if save is not None:
        whole = [trial for trial in trials if trial.case.first_steps is None]
        named = (
            (f"port-{t.case.name}" if len(whole) > 1 else "port", t.case, t.run) for t in whole
        )
        save_runs(save, named, result.judged_as, settings, data, dataset, inputs)
    return deliver(result, report)


def _cases(data: object, options: Options, chosen: str | None) -> tuple[list[Case], Dataset | None]:
    first, dataset = chosen_case(data, options)
    if dataset:
        cases = [first, *probes(first)] if chosen else [first]
    elif options.start.init_weights is not None:  # those weights fit the example alone
        cases = [first]
    else:
        built_in = suite(options.recipe())
        cases = [case_under(options, c.name, c.problem, c.recipe.learning_rate) for c in built_in]
    if chosen is not None:
        require_choice("--case", chosen, tuple(case.name for case in cases))
    return [case for case in cases if chosen in (None, case.name)], dataset


def _judge_trace(
    path: Path, data: object, options: Options
) -> tuple[Options, Dataset | None, list[Trial]]:
    if path.suffix == ".json" and path.with_suffix(".csv").is_file():  # a saved run's other half
        path = path.with_suffix(".csv")
    trace, saved = read_trace(path, options.reading), find_saved(path)
    n_weights = trace.parameters.shape[1] - 1
    if saved:
        options = Options.of(saved.options | options.given())
        if data is None and not (
            isinstance(saved.data, Problem) or (saved.data and saved.data.exists())
        ):
            raise InputError(f"The data of {path} is not at hand: lockstep check {path} DATA.")
        data = saved.data if data is None else data
        case, dataset = chosen_case(data, options.updated(init_weights=None), n_weights)
        assert dataset
        saved.require_same(dataset)
        case = case_under(options, case.name, case.problem)
    else:
        case, dataset = chosen_case(data, options, n_weights)
    if trace.shapes != case.shapes:
        if data is None:
            raise InputError(
                f"{path} has {n_weights} weights, so it is no run of the example. Give its data: "
                f"lockstep check {path} DATA."
            )
        trace = replace(Plan(0, case.shapes).blank(), odd_step=[LOSS, *trace.tensors])
    (trial,) = judge([Evidence(case, trace.until(case.steps))], options.training.dtype)
    if (
        trial.finding.verdict == "mismatch"
        and not saved
        and None in (options.training.lr, options.training.epochs)
    ):
        message = (
            f"{trial.finding.message} The trace was taken for a run at --lr "
            f"{case.recipe.learning_rate:g} for --epochs {case.recipe.epochs}; give its own if not."
        )
        trial = replace(trial, finding=replace(trial.finding, message=message))
    return options, dataset, [trial]


def _result(
    trials: list[Trial], diagnoses: list[Diagnosis], dataset: Dataset | None, options: Options
) -> Result:
    causes, overall = [diagnosis.id for diagnosis in diagnoses], sum_up(trials)
    reference = cache(_reference_run)

    def completed(trial: Trial) -> Finding:
        finding = trial.finding
        if finding.verdict == "match" and finding.budgets is not None:
            pair = end_to_end(trial.case, finding, reference(trial.case), 2 * finding.budgets)
            return replace(finding, agree_through_step=pair.agree_through_step)
        return replace(finding, causes=causes if finding.verdict == "mismatch" else [])

    findings = {trial.case: completed(trial) for trial in trials}
    outcome = overall.verdict, overall.first_divergence
    case, shown = next(
        (case, f) for case, f in findings.items() if (f.verdict, f.first_divergence) == outcome
    )
    if overall.verdict == "match":
        overall = replace(overall, agree_through_step=shown.agree_through_step)
    return Result(
        **outcome_of(replace(overall, causes=causes)),
        **setting_of(case, dataset, options.training.lr is None),
        case=case.name,
        diagnoses=diagnoses,
        runs={"port": replace(shown, name="port"), "reference": reference(case)},
        cases=list(findings.values()),
    )


def _reference_run(case: Case) -> Finding:
    """The NumPy backend's run of a case, to show beside the port's."""
    with np.errstate(all="ignore"):
        run = impl_numpy.train(case.problem, replace(case.recipe, mode="eager"))
        steps = islice(run, case.steps)
        table = np.array([np.hstack([loss, *values.values()]) for loss, values in steps], float)
    final = table[-1].tolist()
    return Finding(
        name="reference",
        verdict="match",
        agree_through_step=len(table),
        losses=table[:, 0].tolist(),
        weights=final[1:-1],
        bias=final[-1],
        device="cpu",
        dtype=case.recipe.dtype,
        version=impl_numpy.VERSION,
        parameters=table[:, 1:],
    )
