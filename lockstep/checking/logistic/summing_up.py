"""From audits to the result of `compare` or `check`."""

from dataclasses import replace
from functools import cache, partial
from itertools import combinations, islice

import numpy as np

import impl_numpy
from lockstep.cases import Case
from lockstep.checking.comparison import Comparison
from lockstep.checking.judge import judge
from lockstep.checking.logistic.drift import end_to_end
from lockstep.checking.logistic.examination import Audits, examine_with_probes, explain, sum_up
from lockstep.checking.logistic.replay import Trial
from lockstep.checking.runs import right_by_definition, shown_run
from lockstep.findings import Finding, Mismatch, most_telling
from lockstep.recording.values import Recording, tensors_of
from lockstep.results import Pair, Result, Run, Understood
from lockstep.running.side import Side, together


def compare_sides(sides: list[Side], case: Case, data: Understood | None = None) -> Result:
    """Run a case on all sides at once. Each must pass its audit, and each pair the second gate."""
    examined = together(partial(examine_with_probes, s, case, case.recipe.dtype) for s in sides)
    findings: dict[str, Finding] = {}
    runs: dict[str, Run] = {}
    passed: list[tuple[Run, Comparison]] = []
    for side, audits in zip(sides, examined, strict=True):
        finding = findings[side.name] = sum_up(audits).with_evidence(diagnoses=explain(audits))
        trial, comparison = next(iter(audits.items()))
        runs[side.name] = _run(side.name, finding, trial, comparison)
        if finding.verdict == "match":
            passed.append((runs[side.name], comparison))
    pairs = [
        end_to_end(case, a, b, [one, other]) for (a, one), (b, other) in combinations(passed, 2)
    ]
    return replace(_result(_of_backends(findings, pairs), case, data), runs=runs, pairs=pairs)


def _of_backends(findings: dict[str, Finding], pairs: list[Pair]) -> Finding:
    """The gravest finding, or of matches the weakest."""
    telling = most_telling(sorted(findings.values(), key=lambda own: -(own.power or 0)))
    agreed = min(part.agree_through_step for parts in (findings.values(), pairs) for part in parts)
    name = next(name for name, own in findings.items() if own is telling)
    telling = replace(telling, agree_through_step=agreed)
    if telling.verdict == "error":
        messages = (own.message for own in findings.values() if own.verdict == "error")
        return replace(telling, message="\n".join(messages))
    for pair in pairs:
        if pair.first_divergence:
            message = f"{' and '.join(pair.names)} lie further apart than rounding can grow to."
            return Finding(Mismatch(pair.first_divergence), message, agreed)
    if telling.verdict == "match":
        return replace(
            telling, tolerance_used=max(f.tolerance_used or 0 for f in findings.values())
        )
    diagnoses = {found.id: found for own in findings.values() for found in own.diagnoses}
    telling = telling.with_evidence(diagnoses=list(diagnoses.values()))
    return replace(telling, message=f"{name}: {telling.message}")


def port_result(audits: Audits, overall: Finding, data: Understood | None) -> Result:
    """Every case's run. The first one with the overall outcome is shown beside the reference's."""
    reference = cache(_reference_run)

    def run_of(trial: Trial, comparison: Comparison) -> Run:
        finding = judge(comparison).with_evidence(diagnoses=overall.diagnoses)
        run = _run(trial.case.name, finding, trial, comparison)
        if run.verdict != "match":
            return run
        pair = end_to_end(trial.case, run, reference(trial.case), [comparison, comparison])
        return replace(run, agree_through_step=pair.agree_through_step)

    runs = {trial: run_of(trial, comparison) for trial, comparison in audits.items()}
    outcome = overall.verdict, overall.first_divergence
    alike = (t for t, run in runs.items() if (run.verdict, run.first_divergence) == outcome)
    trial = next(alike, next(iter(runs)))
    shown = runs[trial]
    if shown.verdict == "match":
        overall = replace(overall, agree_through_step=shown.agree_through_step)
    overall = replace(overall, message=overall.message + _hint(trial, overall))
    return replace(
        _result(overall, trial.case, data),
        case=trial.case.name,
        runs={"port": replace(shown, name="port"), "reference": reference(trial.case)},
        cases=list(runs.values()),
    )


def _hint(trial: Trial, finding: Finding) -> str:
    """Two misreadings of the contract that a wrong value does not make plain."""
    if finding.wrong_value is None:
        return ""
    unmoved = (trial.recording.parameters == trial.case.start).all(axis=1)
    if unmoved.all():
        return " The parameters never leave the start."
    if unmoved[0] and finding.wrong_value.entry != "loss":
        return " Step 1 yields the start, not its update."
    return ""


def _result(finding: Finding, case: Case, data: Understood | None) -> Result:
    features, labels = case.problem.features, case.problem.labels
    numbered = [f"x{i + 1}" for i in range(features.shape[1])]
    data = data or Understood(case.name, case.n_rows, numbered)
    return Result(
        **vars(finding),
        recipe=case.recipe,
        data=data,
        parameter_names=[
            *(f"weights[{i}] ({name})" for i, name in enumerate(data.features)),
            "bias",
        ],
        points=(features, labels, case.start) if features.shape[1] == 2 else None,
    )


def _run(name: str, finding: Finding, trial: Trial, comparison: Comparison | None = None) -> Run:
    recording, problem = trial.recording, trial.case.problem
    run = shown_run(name, finding, recording, recording.parameters, comparison)
    if not len(recording):
        return run
    final = recording.parameters[-1]
    with np.errstate(all="ignore"):
        cast = final.astype(problem.features.dtype)
        right = impl_numpy.classes(problem.features, cast[:-1], cast[-1]) == problem.labels
    accuracy = float(right.mean()) if np.isfinite(final).all() else None
    return replace(run, weights=final[:-1].tolist(), bias=float(final[-1]), accuracy=accuracy)


def _reference_run(case: Case) -> Run:
    """The NumPy backend's run of a case, to show beside the port's."""
    with np.errstate(all="ignore"):
        steps = islice(
            impl_numpy.train(case.problem, replace(case.recipe, mode="eager")), case.steps
        )
        table = np.array([np.hstack([loss, *values.values()]) for loss, values in steps], float)
    recording = Recording(
        tensors_of(case.shapes),
        table,
        device="cpu",
        dtype=case.recipe.dtype,
        version=impl_numpy.VERSION,
    )
    return _run("reference", right_by_definition(recording), Trial(case, recording))
