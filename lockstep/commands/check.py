"""`lockstep check`: judge someone's own implementation."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from lockstep.cases import Case, case_under, probes, suite
from lockstep.checking.logistic.examination import judge_port
from lockstep.checking.logistic.summing_up import port_result
from lockstep.commands.check_trace import judge_trace
from lockstep.commands.setting import chosen_case, path_of, port_name
from lockstep.options import Options, port_dtype, refuse
from lockstep.reporting import deliver, reporting_errors
from lockstep.results import Result
from lockstep.running import targets
from lockstep.running.launcher import launching
from lockstep.storage.files import PathLike, protect
from lockstep.storage.runs import save_runs
from lockstep.tables.dataset import Dataset
from lockstep_spec import Train
from lockstep_spec.recipe import require_choice

TAKEN_FOR_SGD = "The port was taken to use plain SGD. If it does not, give --optimizer."


@reporting_errors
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
    dtype = None if reference is None else port_dtype(options.pop("dtype", None))
    if dtype in ("float32", "float64"):  # a recipe has no narrower one
        options["dtype"] = dtype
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
        dtype = dtype or settings.training.dtype
        return deliver(check_model(port, reference, data, settings, dtype, save), report)

    if target is None:
        refuse({"case": case}, "to a trace file, which holds one run")
        settings, dataset, audits, finding = judge_trace(Path(str(port)), data, settings)
    else:
        refuse({} if data is not None else settings.reading.given(), "without DATA")
        pythons, devices = settings.running.sides(["port"])
        cases, dataset = _cases(data, settings, case)
        limit = settings.time_limit(cases[0].problem.features.size)
        with launching(pythons, devices, limit) as launch:
            side = launch.port("port", target, settings.recipe().device)
            own_data = dataset is not None and not case
            audits, finding = judge_port(side, cases, settings.training.dtype, own_data)

        if finding.fault_in == "update" and not (finding.diagnoses or settings.training.optimizer):
            finding = replace(finding, message=f"{finding.message} {TAKEN_FOR_SGD}")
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
        save_runs(
            save,
            named,
            result.judged_as,
            settings,
            data,
            dataset,
            inputs,
            next(iter(audits)).by_row,
        )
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
