"""`lockstep check TRACE.csv`: judge a run of logistic regression that is stored in a file."""

from dataclasses import replace
from pathlib import Path

from lockstep.cases import case_under
from lockstep.checking.logistic.examination import Audits, audit_all, explain, sum_up
from lockstep.checking.logistic.replay import Trial
from lockstep.commands.setting import chosen_case
from lockstep.findings import Finding
from lockstep.options import Options
from lockstep.recording.values import tensors_of
from lockstep.storage.runs import find_saved, steps_to_judge
from lockstep.storage.traces import read_trace
from lockstep.tables.dataset import Dataset
from lockstep_spec import InputError, Problem

MAY_BE_BY_ROW = (
    "A loop that subtracts each row's share straight from the weights can round that much, but a "
    "trace cannot show that it does: sum the gradient first, or check the loop as a function."
)


def judge_trace(
    path: Path, data: object, options: Options
) -> tuple[Options, Dataset | None, Audits, Finding]:
    """The options and the data that the trace is taken to come from, and what is found of it."""
    if path.suffix == ".json" and path.with_suffix(".csv").is_file():  # a saved run's other half
        path = path.with_suffix(".csv")
    trace, saved = read_trace(path, options.reading), find_saved(path)
    n_weights = trace.parameters.shape[1] - 1
    if saved:
        steps = steps_to_judge(options.running.steps, saved.options.get("steps"))
        options = Options.of(saved.options | options.given() | {"steps": steps})
        trace = replace(trace, extra_steps=saved.extra_steps)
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
