"""Comparing backends: each run must pass its audit, and each pair the end-to-end gate."""

from dataclasses import replace
from functools import partial
from itertools import combinations

from lockstep.cases import Case
from lockstep.checking.logistic.drift import end_to_end
from lockstep.checking.logistic.examination import examine_with_probes, explain, setting_of, sum_up
from lockstep.results import Diagnosis, Finding, Outcome, Pair, Result, most_telling, outcome_of
from lockstep.running.side import Side, together


def compare_sides(sides: list[Side], case: Case) -> Result:
    """Run a case on all sides at once, and put the runs through both gates."""
    examined = together(partial(examine_with_probes, s, case, case.recipe.dtype) for s in sides)
    runs: dict[str, Finding] = {}
    diagnoses: dict[str, Diagnosis] = {}
    for side, trials in zip(sides, examined, strict=True):
        found = {cause.id: cause for cause in explain(trials)}
        runs[side.name] = replace(sum_up(trials), name=side.name, causes=list(found))
        diagnoses |= found
    passed = [
        (run, run.budgets)
        for run in runs.values()
        if run.verdict == "match" and run.budgets is not None
    ]
    pairs = [
        end_to_end(case, a, b, own + other) for (a, own), (b, other) in combinations(passed, 2)
    ]
    return Result(
        **outcome_of(replace(_overall(runs, pairs), causes=list(diagnoses))),
        **setting_of(case),
        diagnoses=list(diagnoses.values()),
        runs=runs,
        pairs=pairs,
    )


def _overall(runs: dict[str, Finding], pairs: list[Pair]) -> Outcome:
    """Every run must pass its audit and every pair its comparison. The weakest gives the power."""
    telling = most_telling(runs.values(), ["mismatch", "error", "inconclusive", "match"])
    agreed = min(part.agree_through_step for parts in (runs.values(), pairs) for part in parts)
    if telling.verdict == "error":
        messages = (run.message for run in runs.values() if run.verdict == "error")
        return replace(telling, message="\n".join(messages), agree_through_step=agreed)
    if apart := next((pair for pair in pairs if pair.first_divergence), None):
        message = f"{' and '.join(apart.names)} lie further apart than rounding can grow to."
        return Outcome(
            verdict="mismatch",
            message=message,
            first_divergence=apart.first_divergence,
            agree_through_step=agreed,
        )
    if telling.verdict != "match":
        return replace(
            telling, message=f"{telling.name}: {telling.message}", agree_through_step=agreed
        )
    return replace(
        telling,
        agree_through_step=agreed,
        power=max(run.power or 0 for run in runs.values()),
        tolerance_used=max(run.tolerance_used or 0 for run in runs.values()),
    )
