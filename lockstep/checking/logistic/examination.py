"""Putting one implementation through its cases, and summing up what they show."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from lockstep.cases import Case, by_row_probe, probes, suite_like
from lockstep.checking.comparison import Comparison
from lockstep.checking.judge import judge
from lockstep.checking.logistic.audit import audit
from lockstep.checking.logistic.replay import Trial
from lockstep.checking.precision import held_in
from lockstep.findings import Diagnosis, Divergence, Finding, most_telling
from lockstep.recording.formats import DTYPES, FLOAT32, FLOAT64, Format
from lockstep.recording.plan import Plan
from lockstep.recording.values import Recording
from lockstep.running.side import Side

FULL_POWER = {FLOAT32: 1e-5, FLOAT64: 1e-12}
"""A case with less power than this is followed by probes. Short sums reach it."""

Audits = dict[Trial, Comparison]
"""One implementation's runs. The first is the one that it was asked for."""


def observe(side: Side, case: Case) -> Recording:
    """Run a case. One step more than the recipe's is asked for, to see that the run ends."""
    limit = case.steps + (case.steps != case.first_steps)
    return side.record(case.problem, case.recipe, Plan(limit, case.shapes)).until(case.steps)


def audit_all(trials: Collection[Trial], dtype: str | None) -> Audits:
    format = _format(trials, dtype)
    return {trial: audit(trial, format) for trial in trials}


def _format(trials: Collection[Trial], dtype: str | None) -> Format:
    """Without a dtype, runs are judged as float32 if their values show that format or less."""
    if dtype:
        return DTYPES[dtype]
    return FLOAT64 if held_in(trial.recording for trial in trials) == FLOAT64 else FLOAT32


def examine(
    side: Side, cases: list[Case], dtype: str | None, earlier: Iterable[Trial] = ()
) -> Audits:
    """Run cases until the worker is lost, if it is. `earlier` runs are audited again with them."""
    trials = [Trial(case, observe(side, case)) for case in cases if case is cases[0] or side.alive]
    before = list(earlier)
    by_row = before[0].by_row if before else _subtracts_by_row(side, trials, dtype)
    return audit_all([*before, *(replace(trial, by_row=by_row) for trial in trials)], dtype)


def _subtracts_by_row(side: Side, trials: list[Trial], dtype: str | None) -> bool:
    """Such a port rounds its weights once per row. Only one that is shown to gets that budget."""
    first = trials[0]
    if side.target is None or first.case.recipe.optimizer == "adam" or first.recording.error:
        return False
    probe = by_row_probe(first.case, 2 * _format(trials, dtype).unit)
    after = observe(side, probe).parameters
    return len(after) == 1 and bool((after[0, :-1] == probe.start[:-1]).all())


def examine_with_probes(side: Side, case: Case, dtype: str | None) -> Audits:
    """Run a user's case, and then those of its probes that can add something."""
    audits = examine(side, [case], dtype)
    (first,) = audits.values()
    for probe in probes(case):
        if side.alive and _can_add(probe, sum_up(audits), first):
            audits = examine(side, [probe], dtype, audits)
    return audits


def _can_add(probe: Case, so_far: Finding, first: Comparison) -> bool:
    if so_far.verdict == "inconclusive":
        # Only what long sums cost is won back. A case whose updates vanish stays inconclusive.
        return probe.name == "few-rows" and not first.doubt
    if so_far.verdict == "match":
        is_weak = (so_far.power_from_start or 0) > FULL_POWER[first.format]
        return is_weak or probe.tests_recipe_alone
    return so_far.verdict == "mismatch"


def judge_port(
    side: Side, cases: list[Case], dtype: str | None, own_data: bool
) -> tuple[Audits, Finding]:
    """Run a port on the user's own case with its probes, or on built-in cases."""
    audits = examine_with_probes(side, cases[0], dtype) if own_data else examine(side, cases, dtype)
    finding = sum_up(audits)
    if finding.verdict != "mismatch":
        return audits, finding
    diagnoses = _explain_with_suite(side, audits, dtype) if own_data else explain(audits)
    from lockstep.checking.logistic.whereabouts import located

    # A start of zeros can hide from one case's loss what another's shows at the same step.
    wrong = {trial: judge(comparison).first_divergence for trial, comparison in audits.items()}
    step = finding.agree_through_step + 1
    in_loss = [trial for trial, where in wrong.items() if where == Divergence(step, "loss")]
    trial = next(iter(in_loss), None) or next(
        t for t in wrong if wrong[t] == finding.first_divergence
    )
    finding = finding.with_evidence(diagnoses=diagnoses)
    return audits, located(finding, side, trial, audits[trial].format, bool(in_loss))


def sum_up(audits: Audits) -> Finding:
    """One fault outweighs any agreement. Without one, the runs pool their power."""
    findings = list(map(judge, audits.values()))
    telling = most_telling(findings)
    if telling.verdict in ("mismatch", "error"):
        alike = [finding for finding in findings if finding.verdict == telling.verdict]
        if telling.fault_in == "logging" and any(own.fault_in != "logging" for own in alike):
            telling = telling.with_evidence(fault_in=None)
        return replace(telling, tolerance_used=_most_used(alike))
    lending = [
        comparison
        for trial, comparison in audits.items()
        if not (comparison.doubt or trial.case.tests_recipe_alone)
    ]
    if len(audits) == 1 or not lending:
        return findings[0]
    return replace(judge(*lending), tolerance_used=_most_used(findings))


def _most_used(findings: list[Finding]) -> float | None:
    shares = (own.tolerance_used for own in findings if own.tolerance_used is not None)
    return max(shares, default=None)


def explain(audits: Audits, among: Collection[str] | None = None) -> list[Diagnosis]:
    """The confirmed causes of a mismatch."""
    verdicts = {trial: judge(comparison).verdict for trial, comparison in audits.items()}
    usable = [
        trial
        for trial, verdict in verdicts.items()
        if verdict in ("match", "mismatch") and not trial.recording.error
    ]
    misshapen = any(t.recording.odd_step or t.recording.replicas_part_at for t in usable)
    if "mismatch" not in verdicts.values() or misshapen or not usable:
        return []
    from lockstep.checking.logistic.mistakes.diagnosis import diagnose

    return diagnose(usable, audits[usable[0]].format, among)


def _explain_with_suite(side: Side, audits: Audits, dtype: str | None) -> list[Diagnosis]:
    """The causes on a user's own data, where mistakes can look alike that the suite tells apart."""
    varied, fixed = suite_like(next(iter(audits)).case)
    others = examine(side, varied, dtype)
    if sum_up(others).verdict != "mismatch":  # the suite has nothing to add
        return explain(audits)
    suspects = {found.id for found in explain(others)}
    if not suspects:
        suspects = {found.id for found in explain(examine(side, fixed, dtype))}
        # At one rate, which may be tiny, too many faults would pass for float32's rounding.
        suspects.discard("lower-precision")
    return explain(audits, suspects) if suspects else []
