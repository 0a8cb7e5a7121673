"""From what explains the losses and what explains the updates, to the causes that are named."""

from collections.abc import Callable, Collection

import numpy as np

from lockstep.checking.causes import diagnosis
from lockstep.checking.logistic.mistakes.forms import MISTAKES, Mistake, Part
from lockstep.checking.logistic.mistakes.search import COLUMNS, Explanation, Search
from lockstep.checking.logistic.replay import Replay, Trial
from lockstep.recording.formats import Format, narrowest
from lockstep.results import Diagnosis

Found = dict[Part, list[tuple[Explanation, ...]]]
"""For each part that is wrong, the ways to explain it: each one cause, or two together."""


def diagnose(runs: list[Trial], format: Format, among: Collection[str] | None) -> list[Diagnosis]:
    """The causes that together explain both the losses and the updates, or else none."""
    seen = []
    moved = [run.after.where(run.after.value == run.case.start, 0, 0) for run in runs]
    held_in = narrowest(*(np.concatenate(part, axis=None) for part in zip(*moved, strict=True)))
    if held_in.bits < format.bits:  # the parameters themselves show it, and no replay is needed
        seen = [diagnosis("lower-precision", f"{held_in.name}, for the parameters")]
        format = held_in

    replay = Replay.of(runs[0].case.recipe, format)
    suspects = [cause for id, cause in MISTAKES.items() if among is None or id in among]
    found: Found = {}
    for part in sorted(COLUMNS, reverse=True):  # the updates tell forms apart best
        favoured = {e.form.detail for ways in found.values() for way in ways for e in way}
        if (search := Search(runs, replay, part, suspects, favoured)).failing:
            found[part] = search.explanations()
    found = _chosen(found)
    named = _described(found) if all(found.values()) else []
    return seen + [found for found in named if not seen or found.id != seen[0].id]


def _chosen(found: Found) -> Found:
    def explains(cause: Mistake, part: Part) -> bool:
        return any(e.cause is cause for way in found.get(part, []) for e in way)

    def keeping(keep: Callable[[Explanation, Part], bool]) -> Found:
        return {
            p: [way for way in ways if all(keep(e, p) for e in way)] for p, ways in found.items()
        }

    def preferring(keep: Callable[[Explanation, Part], bool]) -> Found:
        return kept if all((kept := keeping(keep)).values()) else found

    found = keeping(lambda e, _: all(explains(e.cause, part) for part in e.cause.needs))
    # Where one mistake accounts for both parts, a coincidence in one of them is left out.
    found = preferring(lambda e, _: all(explains(e.cause, part) for part in found))
    exact = keeping(lambda e, _: not e.form.loose)
    found = {part: exact[part] or ways for part, ways in found.items()}
    return keeping(lambda e, part: not any(explains(MISTAKES[id], part) for id in e.cause.unless))


def _described(found: Found) -> list[Diagnosis]:
    """One diagnosis per cause: those of the update first, and the general ones last."""
    by_cause: dict[str, dict[Part, Explanation]] = {}
    for part in sorted(found, reverse=True):
        for explanation in (e for way in found[part] for e in way):
            by_cause.setdefault(explanation.cause.id, {})[part] = explanation
    diagnoses = []
    for id, parts in sorted(by_cause.items(), key=lambda item: MISTAKES[item[0]].general):
        places: dict[str, list[str]] = {}
        for part, e in parts.items():
            places.setdefault(e.form.detail.format(value=e.value), []).append(part)
        detail = "; ".join(
            f"in the {' and the '.join(where)}{': ' * bool(what)}{what}"
            for what, where in places.items()
        )
        diagnoses.append(diagnosis(id, detail, next(iter(parts.values())).value))
    return diagnoses
