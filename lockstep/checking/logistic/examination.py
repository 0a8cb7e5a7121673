"""Putting one implementation through its cases, and summing up what they show."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from lockstep.cases import Case, probes, suite_like
from lockstep.checking.logistic.audit import audit
from lockstep.checking.logistic.replay import Evidence
from lockstep.recording.formats import DTYPES, FLOAT32, FLOAT64, Format
from lockstep.recording.recorder import Plan
from lockstep.recording.values import Recording
from lockstep.results import Diagnosis, Finding, Understood, most_telling
from lockstep.running.side import Side
from lockstep.tables.dataset import Dataset

FULL_POWER = 1e-5
"""A case with less power than this is followed by probes."""


@dataclass(frozen=True, eq=False)
class Trial:
    """One run on one case, with its verdict."""

    evidence: Evidence
    run: Recording
    finding: Finding

    @property
    def case(self) -> Case:
        return self.evidence.case


def observe(side: Side, case: Case) -> Recording:
    """Run a case. One step more than the recipe's is asked for, to see that the run ends."""
    limit = case.steps + (case.steps != case.first_steps)
    return side.record(case.problem, case.recipe, Plan(limit, case.shapes)).until(case.steps)


def judge(observed: Iterable[Evidence], dtype: str | None) -> list[Trial]:
    """Without a dtype, runs are judged as float32 if every parameter in them is a float32 value."""
    runs = list(observed)
    single = any(len(evidence.recording) for evidence in runs) and all(
        FLOAT32.holds(*evidence.after) for evidence in runs
    )
    format = DTYPES[dtype] if dtype else FLOAT32 if single else FLOAT64
    return [Trial(evidence, evidence.recording, audit(evidence, format)) for evidence in runs]


def examine(side: Side, cases: list[Case], dtype: str | None) -> list[Trial]:
    """Run cases until the worker is lost, if it is."""
    return judge(
        (Evidence(case, observe(side, case)) for case in cases if case is cases[0] or side.alive),
        dtype,
    )


def examine_with_probes(side: Side, case: Case, dtype: str | None) -> list[Trial]:
    """Run a user's case, and then its probes if it fails or has too little power."""
    trials = examine(side, [case], dtype)
    for probe in probes(case):
        so_far = sum_up(trials)
        # Only what long sums cost is won back. A case whose updates vanish stays inconclusive.
        weak = (so_far.power or 0) > FULL_POWER and (
            so_far.verdict == "match" or probe.name == "few-rows"
        )
        if (weak or so_far.verdict == "mismatch") and side.alive:
            observed = [
                *(trial.evidence for trial in trials),
                Evidence(probe, observe(side, probe)),
            ]
            trials = judge(observed, dtype)
    return trials


def judge_port(
    side: Side, cases: list[Case], dtype: str | None, own_data: bool
) -> tuple[list[Trial], list[Diagnosis]]:
    """Run a port on the user's own case with its probes, or on built-in cases."""
    if not own_data:
        trials = examine(side, cases, dtype)
        return trials, explain(trials)
    trials = examine_with_probes(side, cases[0], dtype)
    return trials, explain_with_suite(side, trials, dtype)


def sum_up(trials: list[Trial]) -> Finding:
    """The first case's run, with the outcome of all cases. The strongest gives the power."""
    findings = [trial.finding for trial in trials]
    telling = most_telling(findings, ["mismatch", "error", "match", "inconclusive"])
    standing = [f for f in findings if f.verdict == telling.verdict]
    parted = [
        trial.finding.agree_through_step
        for trial in trials
        if trial.finding.verdict == telling.verdict
        and trial.finding.agree_through_step < trial.case.steps
    ]
    return replace(
        findings[0],
        verdict=telling.verdict,
        message=telling.message,
        first_divergence=telling.first_divergence,
        wrong_value=telling.wrong_value,
        agree_through_step=min(parted, default=findings[0].agree_through_step),
        power=min((f.power for f in standing if f.power is not None), default=None),
        tolerance_used=max(
            (f.tolerance_used for f in standing if f.tolerance_used is not None), default=None
        ),
    )


def explain(trials: list[Trial], among: Collection[str] | None = None) -> list[Diagnosis]:
    """The confirmed causes of a mismatch."""
    if not any(trial.finding.verdict == "mismatch" for trial in trials):
        return []
    from lockstep.checking.logistic.mistakes.diagnosis import diagnose

    usable = [t for t in trials if t.finding.verdict in ("match", "mismatch") and not t.run.error]
    if not usable or any(t.run.odd_step or t.run.replicas_part_at for t in usable):
        return []
    format: Format = DTYPES[str(usable[0].finding.judged_as)]
    return diagnose([trial.evidence for trial in usable], format, among)


def explain_with_suite(side: Side, trials: list[Trial], dtype: str | None) -> list[Diagnosis]:
    """The causes on a user's own data, where mistakes can look alike that the suite tells apart."""
    if sum_up(trials).verdict != "mismatch":
        return []
    varied, fixed = suite_like(trials[0].case)
    others = examine(side, varied, dtype)
    if sum_up(others).verdict != "mismatch":  # the suite has nothing to add
        return explain(trials)
    suspects = {diagnosis.id for diagnosis in explain(others)}
    if not suspects:
        # At one rate, which may be tiny, too many faults would pass for float32's rounding.
        suspects = {found.id for found in explain(examine(side, fixed, dtype))} - {
            "lower-precision"
        }
    return explain(trials, suspects) if suspects else []


def setting_of(
    case: Case, dataset: Dataset | None = None, rate_chosen: bool = False
) -> dict[str, Any]:
    """The fields of a result that say what was trained."""
    features, labels = case.problem.features, case.problem.labels
    names = [f"x{i + 1}" for i in range(features.shape[1])]
    data = dataset.understood() if dataset else Understood(case.name, case.n_rows, names)
    return {
        "recipe": case.recipe,
        "rate_chosen": dataset is not None and rate_chosen,
        "data": data,
        "parameter_names": [*data.features, "bias"],
        "points": (features, labels, case.start) if features.shape[1] == 2 else None,
    }
