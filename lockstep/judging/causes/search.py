"""Confirming causes: one is named only if a replay with it passes the audit on every case."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lockstep.judging.bounded import Bounded
from lockstep.judging.causes.catalogue import CAUSES
from lockstep.judging.causes.cause import Cause, Form, Part
from lockstep.judging.causes.fit import fit
from lockstep.judging.causes.in_precision import SINGLE_SOMEWHERE
from lockstep.judging.precision import FLOAT64, Format, narrowest
from lockstep.judging.replay import Evidence, Replay, shares
from lockstep.results import Diagnosis
from lockstep_spec import Array

COLUMNS: dict[Part, slice] = {"loss": slice(0, 1), "update": slice(1, None)}
LEAST_WRONG_VALUES = 3  # to fit a number to: one or two could be fitted whatever the fault
QUICK_WORK = 100_000  # rows × features × steps


@dataclass(frozen=True)
class Explanation:
    cause: Cause
    form: Form
    value: float | None

    def applied(self, replay: Replay) -> Replay:
        return replace(replay, **self.form.changes(self.value or 0.0))


def diagnose(runs: list[Evidence], format: Format) -> list[Diagnosis]:
    """The causes that together explain both the losses and the updates, or else none."""
    seen = []
    moved = [run.after.where(run.after.value == run.case.start, 0, 0) for run in runs]
    held_in = narrowest(*(np.concatenate(part, axis=None) for part in zip(*moved, strict=True)))
    if held_in.bits < format.bits:  # the parameters themselves show it, and no replay is needed
        seen, format = (
            [CAUSES["lower-precision"].diagnosis(f"{held_in.name}, for the parameters")],
            held_in,
        )

    replay = Replay.of(runs[0].case.recipe, format)
    searches = {part: Search(_gentlest_first(runs), replay, part) for part in COLUMNS}
    found = {part: search.explanations() for part, search in searches.items() if search.failing}

    def explains(cause: Cause, part: Part) -> bool:
        return any(cause in (e.cause for e in combination) for combination in found.get(part, []))

    for part, combinations in found.items():
        found[part] = [
            c for c in combinations if all(explains(e.cause, p) for e in c for p in e.cause.needs)
        ]
    if not all(found.values()):
        return seen
    # Where one mistake accounts for everything, coincidences in a single part are left out.
    complete = {
        part: [c for c in combinations if all(explains(e.cause, p) for e in c for p in found)]
        for part, combinations in found.items()
    }
    named = _described(complete if all(complete.values()) else found)
    return seen + [diagnosis for diagnosis in named if not seen or diagnosis.id != seen[0].id]


@dataclass(frozen=True)
class Search:
    """The search for what explains one part of some runs, beyond what a replay already does."""

    runs: list[Evidence]
    replay: Replay
    part: Part

    @cached_property
    def failing(self) -> list[Evidence]:
        return [run for run in self.runs if not self._passes(self.replay, run)]

    @cached_property
    def _wrong_values(self) -> list[Array]:
        return [self._wrong(run, self.replay) for run in self.failing]

    def explanations(self) -> list[tuple[Explanation, ...]]:
        """Every single cause that fits. Failing that, the first pair of causes that does."""
        if singles := self._singles():
            return [(single,) for single in singles]
        for first in self._partial():
            rest = Search(self.runs, first.applied(self.replay), self.part)
            taken = first.form.changes(1.0).keys()
            usable = all(self._right_length(rest.replay, run) for run in self.runs)
            if usable and rest.failing and (seconds := rest._singles(frozenset(taken))):
                return [(second, first) for second in seconds]
        return []

    def _singles(self, taken: frozenset[str] = frozenset()) -> list[Explanation]:
        fitting = {}
        for cause in CAUSES.values():
            forms = (f for f in self._forms(cause) if taken.isdisjoint(f.changes(1.0)))
            if found := next(filter(None, (self._confirmed(cause, f) for f in forms)), None):
                fitting[cause.id] = found
        exact = {id: found for id, found in fitting.items() if not found.form.loose} or fitting
        return [found for found in exact.values() if exact.keys().isdisjoint(found.cause.unless)]

    def _partial(self) -> Iterator[Explanation]:
        """What explains the gentlest failing case, and so may be one of two mistakes."""
        if len(self.failing) > 1:
            yield from Search(self.failing[:1], self.replay, self.part)._singles()[:2]
        if self.replay.format is FLOAT64 and self._wrong_throughout():
            yield Explanation(CAUSES["lower-precision"], SINGLE_SOMEWHERE, None)

    def _forms(self, cause: Cause) -> Iterator[Form]:
        forms = cause.forms(self.runs[0].case.recipe, self.replay.format)
        return (form for form in forms if not form.loose or self._wrong_throughout())

    def _confirmed(self, cause: Cause, form: Form) -> Explanation | None:
        """Failing cases must now pass, and passing ones must still."""
        if not form.guesses:
            found = Explanation(cause, form, None)
            replay = found.applied(self.replay)
            runs = sorted(self.runs, key=lambda run: run not in self.failing)
            return found if all(self._passes(replay, run) for run in runs) else None
        if sum(wrong.sum() for wrong in self._wrong_values) < LEAST_WRONG_VALUES:
            return None
        values: list[float] = []
        for run in self.failing:
            value = self._fitted(replace(form, guesses=[*values[-1:], *form.guesses]), run)
            if value is None:
                return None
            values.append(value)
        # A factor may vary by case, as n / (n − 1) does. A constant must hold for all cases.
        found = Explanation(cause, form, values[-1] if form.constant else values[0])
        runs = self.runs if form.constant else []
        return found if all(self._passes(found.applied(self.replay), run) for run in runs) else None

    def _fitted(self, form: Form, run: Evidence) -> float | None:
        if not self._right_length(self.replay, run):
            return None

        def expect(value: float) -> Bounded:
            return self._expect(replace(self.replay, **form.changes(value)), run)

        return fit(form, run.trace.table[:, COLUMNS[self.part]], expect)

    def _expect(self, replay: Replay, run: Evidence) -> Bounded:
        return Bounded(*(part[:, COLUMNS[self.part]] for part in replay.expect(run)))

    def _wrong(self, run: Evidence, replay: Replay) -> Array:
        actual = run.trace.table[:, COLUMNS[self.part]]
        return shares(actual, self._expect(replay, run)) > 1 if len(actual) else actual > 0

    def _right_length(self, replay: Replay, run: Evidence) -> bool:
        return not run.extra_steps and len(run.trace) == replay.length(run.case)

    def _passes(self, replay: Replay, run: Evidence) -> bool:
        return self._right_length(replay, run) and not self._wrong(run, replay).any()

    def _wrong_throughout(self) -> bool:
        steps = (wrong.any(axis=1) for wrong in self._wrong_values)
        return 2 * sum(2 * wrong.sum() > len(wrong) for wrong in steps) > len(self.runs)


def _gentlest_first(runs: list[Evidence]) -> list[Evidence]:
    """Cheap cases first, and among them those whose start is neither large nor near zero."""

    def harshness(run: Evidence) -> tuple[int, float]:
        work = run.case.problem.features.size * len(run.trace)
        return work // QUICK_WORK, abs(np.abs(run.case.start).mean() - 0.6)

    return sorted(runs, key=harshness)


def _described(found: dict[Part, list[tuple[Explanation, ...]]]) -> list[Diagnosis]:
    """One diagnosis per cause: those of the update first, and the general ones last."""
    by_cause: dict[str, dict[Part, Explanation]] = {}
    for part in sorted(found, reverse=True):
        for explanation in (e for combination in found[part] for e in combination):
            by_cause.setdefault(explanation.cause.id, {})[part] = explanation
    diagnoses = []
    for id, parts in sorted(by_cause.items(), key=lambda item: CAUSES[item[0]].general):
        places: dict[str, list[str]] = {}
        for part, explanation in parts.items():
            places.setdefault(explanation.form.detail.format(value=explanation.value), []).append(
                part
            )
        detail = "; ".join(
            f"in the {' and the '.join(where)}{': ' * bool(what)}{what}"
            for what, where in places.items()
        )
        diagnoses.append(CAUSES[id].diagnosis(detail, next(iter(parts.values())).value))
    return diagnoses
