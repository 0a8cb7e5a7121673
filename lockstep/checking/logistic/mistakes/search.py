"""Confirming causes: one is named only if a replay with it passes the audit on every case."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lockstep.checking.logistic.bounded import Bounded
from lockstep.checking.logistic.mistakes.fit import fit
from lockstep.checking.logistic.mistakes.forms import MISTAKES, Form, Mistake, Part
from lockstep.checking.logistic.mistakes.in_precision import SINGLE_SOMEWHERE
from lockstep.checking.logistic.replay import OPENING_STEPS, Replay, Trial, shares
from lockstep.recording.formats import FLOAT64
from lockstep_spec import Array

COLUMNS: dict[Part, slice] = {"loss": slice(0, 1), "update": slice(1, None)}
LEAST_WRONG_VALUES = 3  # to fit a number to: one or two could be fitted whatever the fault
CLEARLY_BETTER = 4  # times smaller than the true replay's worst error
QUICK_WORK = 100_000  # rows × features × steps
GENTLE_START = 0.6  # a start of this size neither hides a penalty nor saturates the sigmoid


@dataclass(frozen=True)
class Explanation:
    cause: Mistake
    form: Form
    value: float | None = None

    def applied(self, replay: Replay) -> Replay:
        return replace(replay, **self.form.changes(self.value or 0.0))


@dataclass(frozen=True)
class Search:
    """The search for what explains one part of some runs, beyond what a replay already does."""

    runs: list[Trial]
    replay: Replay
    part: Part
    suspects: Sequence[Mistake]
    favoured: Collection[str] = ()
    """The details of forms to try first, because they explain the other part."""

    @cached_property
    def failing(self) -> dict[Trial, Array]:
        """The runs that are wrong in this part, with the share of its budget that each value uses.

        Cheap ones come first, and of those the ones whose start is neither large nor near zero.
        """

        def harshness(run: Trial) -> tuple[int, float]:
            return _work(run) // QUICK_WORK, abs(np.abs(run.case.start).mean() - GENTLE_START)

        used = {run: self._shares(self.replay, run) for run in sorted(self.runs, key=harshness)}
        return {run: own for run, own in used.items() if own.max(initial=0) > 1}

    def explanations(self) -> list[tuple[Explanation, ...]]:
        """Every single cause that fits. Failing that, the first pair of causes that does."""
        if singles := self._singles():
            return [(single,) for single in singles]
        for first in self._partial():
            rest = replace(self, replay=first.applied(self.replay))
            if rest.failing and (seconds := rest._singles(frozenset(first.form.changes(1.0)))):
                return [(second, first) for second in seconds]
        return []

    def _singles(self, taken: frozenset[str] = frozenset()) -> list[Explanation]:
        """`taken` are the fields of the replay that another cause has already changed."""

        def confirmed(cause: Mistake) -> Iterator[Explanation | None]:
            forms = cause.forms(self.runs[0].case.recipe, self.replay.format)
            for form in sorted(forms, key=lambda form: form.detail not in self.favoured):
                if taken.isdisjoint(form.changes(1.0)) and self._plausible(form):
                    yield self._confirmed(cause, form)

        found = (next(filter(None, confirmed(cause)), None) for cause in self.suspects)
        return list(filter(None, found))

    def _partial(self) -> Iterator[Explanation]:
        """What explains the gentlest failing case, and so may be one of two mistakes."""
        if len(self.failing) > 1:
            gentlest = replace(self, runs=[next(iter(self.failing))])
            yield from [found for found in gentlest._singles() if not found.form.loose][:2]
        narrow = MISTAKES["lower-precision"]
        if (
            self.replay.format == FLOAT64
            and narrow in self.suspects
            and self._plausible(SINGLE_SOMEWHERE)
        ):
            yield Explanation(narrow, SINGLE_SOMEWHERE)

    def _plausible(self, form: Form) -> bool:
        if form.guesses:
            wrong = sum(int((used > 1).sum()) for used in self.failing.values())
            return wrong >= LEAST_WRONG_VALUES
        if not form.loose:
            return True
        return 2 * sum(map(form.loose, self.failing.values())) > len(self.runs)

    def _confirmed(self, cause: Mistake, form: Form) -> Explanation | None:
        """Failing cases must now pass, clearly better than before, and passing ones must still."""
        worst = max(used.max() for used in self.failing.values())
        order = list(self.failing)
        if form.constant:  # an epsilon is fitted best where it does most harm
            order.sort(key=lambda run: (_work(run) // QUICK_WORK, -self.failing[run].max()))
        found: dict[Trial, Explanation] = {}
        value = None
        for run in order:
            value = self._fitted(form, [value] if value else [], run)
            found[run] = Explanation(cause, form, value)
            if (form.guesses and value is None) or not self._passes(found[run], run, worst):
                return None
        if form.guesses and not form.constant:
            # A factor may vary by case, as n / (n − 1) does. That of the first case is reported.
            return next(found[run] for run in self.runs if run in found)
        last = found[order[-1]]
        others = (run for run in self.runs if form.constant or run not in found)
        return last if all(self._passes(last, run) for run in others) else None

    def _fitted(self, form: Form, earlier: list[float], run: Trial) -> float | None:
        if not (form.guesses and self.replay.has_length_of(run)):
            return None

        def expect(value: float) -> Bounded:
            return self._expect(replace(self.replay, **form.changes(value)), run)

        form = replace(form, guesses=[*earlier, *form.guesses])
        return fit(form, run.recording.table[:, COLUMNS[self.part]], expect)

    def _passes(self, explanation: Explanation, run: Trial, worst: float = np.inf) -> bool:
        replay, limit = explanation.applied(self.replay), min(1, worst / CLEARLY_BETTER)
        # Nearly every suspect fails at once, which the opening of a long run shows cheaply.
        long = len(run.recording) > OPENING_STEPS and _work(run) > QUICK_WORK
        parts = (run.opening, run) if long else (run,)
        return all(self._shares(replay, part).max(initial=0) <= limit for part in parts)

    def _shares(self, replay: Replay, run: Trial) -> Array:
        actual = run.recording.table[:, COLUMNS[self.part]]
        if not replay.has_length_of(run):
            return np.full((1, 1), np.inf)
        return shares(actual, self._expect(replay, run)) if len(actual) else actual

    def _expect(self, replay: Replay, run: Trial) -> Bounded:
        return replay.expect(run).columns(COLUMNS[self.part])


def _work(run: Trial) -> int:
    return run.case.problem.features.size * len(run.recording)
