"""`lockstep check`: judge someone's own implementation."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from lockstep.cases import Case, case_under, probes, suite
from lockstep.checking.logistic.examination import Audits, audit_all, explain, judge_port, sum_up
from lockstep.checking.logistic.replay import Trial
from lockstep.checking.logistic.summing_up import port_result
from lockstep.commands.setting import chosen_case, path_of, port_name
from lockstep.options import Options, refuse
from lockstep.recording.values import tensors_of
from lockstep.reporting import deliver
from lockstep.results import Finding, Result
from lockstep.running import targets
from lockstep.running.launcher import launching
from lockstep.storage.files import PathLike, protect
from lockstep.storage.runs import find_saved, save_runs
from lockstep.storage.traces import read_trace
from lockstep.tables.dataset import Dataset
from lockstep_spec import InputError, Problem, Train
from lockstep_spec.recipe import require_choice

MAY_BE_BY_ROW = (
    "A loop that subtracts each row's share straight from the weights can round that much, but a "
    "trace cannot show that it does: sum the gradient first, or check the loop as a function."
)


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
    settings = typed = Options.of(options)
    target = targets.describe(port)
    inputs = [data, port, getattr(target, "file", None), reference]
    protect(inputs, [report])
    if reference is not None:
        from lockstep.commands.check_model import check_model

        unused = typed.start.given() | typed.columns.given() | typed.reading.given()
        refuse(
            {"case": case} | unused, "with --reference, whose setup() gives the data and the start"
        )
        return deliver(check_model(port, reference, data, settings, save), report)

    if target is None:
        refuse({"case": case}, "to a trace file, which holds one run")
        settings, dataset, audits, finding = _judge_trace(Path(str(port)), data, settings)
    else:
        refuse({} if data is not None else settings.reading.given(), "without DATA")
        pythons, devices = settings.running.sides(["port"])
        cases, dataset = _cases(data, settings, case)
        limit = settings.time_limit(cases[0].problem.features.size)
        with launching(pythons, devices, limit) as launch:
            side, own_data = launch.port("port", target), dataset is not None and not case
            audits, finding = judge_port(side, cases, settings.training.dtype, own_data)

    words = "check", port_name(port), path_of(data)
    result = replace(
        port_result(audits, finding, dataset.understood() if dataset else None),
        command=typed.command(*words, case=case),
        rate_chosen=dataset is not None and settings.training.lr is None,
    )
    runs = zip(audits, result.cases, strict=True)
    if failing := [trial.case for trial, run in runs if run.verdict == "mismatch"]:
        smallest = min(failing, key=lambda case: case.problem.features.size).name
        only = smallest if len(audits) > 1 else case
        result = replace(result, reproduce=typed.command(*words, case=only))
    if save is not None:
        whole = [trial for trial in audits if not trial.case.is_probe]
        named = (
            (f"port-{t.case.name}" if whole[1:] else "port", t.case, t.recording) for t in whole
        )
        save_runs(save, named, result.judged_as, settings, data, dataset, inputs, whole[0].by_row)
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
) -> tuple[Options, Dataset | None, Audits, Finding]:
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
    if data is None and trace.shapes != case.shapes:
        raise InputError(
            f"{path} has {n_weights} weights, so it is no run of the example. Give its data: "
            f"lockstep check {path} DATA."
        )
    trace = trace.expecting(tensors_of(case.shapes)).until(case.steps)
    if case.first_steps:
        trace = replace(trace, extra_steps=0)
    asked = options.training
    audits = audit_all([Trial(case, trace, by_row=bool(saved and saved.by_row))], asked.dtype)
    finding = sum_up(audits).with_evidence(diagnoses=explain(audits))
    if finding.fault_in == "update" and case.recipe.optimizer != "adam" and not saved:
        lenient = sum_up(audit_all([Trial(case, trace, by_row=True)], asked.dtype))
        if lenient.verdict != "mismatch" and not finding.diagnoses:
            finding = replace(finding, message=f"{finding.message} {MAY_BE_BY_ROW}")
    if finding.verdict == "mismatch" and not saved and None in (asked.lr, asked.epochs):
        message = (
            f"{finding.message} The trace was taken for a run at --lr "
            f"{case.recipe.learning_rate:g} for --epochs {case.recipe.epochs}; give its own if not."
        )
        finding = replace(finding, message=message)
    return options, dataset, audits, finding
