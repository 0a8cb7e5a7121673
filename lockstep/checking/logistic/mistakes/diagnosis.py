"""From what explains the losses and what explains the updates, to the causes that are named."""

from collections.abc import Callable, Collection

import numpy as np

from lockstep.checking.causes import diagnosis
from lockstep.checking.logistic.mistakes.forms import MISTAKES, Mistake, Part
from lockstep.checking.logistic.mistakes.search import COLUMNS, Explanation, Search
from lockstep.checking.logistic.replay import Replay, Trial
from lockstep.findings import Diagnosis
from lockstep.recording.formats import Format, narrowest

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
    """Of all that fits, what is named. Each rule takes what the one before it has left."""
    for rule in _with_every_needed_part, _without_coincidences, _exact_first, _most_particular:
        found = rule(found)
    return found


def _with_every_needed_part(found: Found) -> Found:
    """Some mistakes must show in both the loss and the update."""
    return _keeping(found, lambda e, _: all(_explains(found, e.cause, p) for p in e.cause.needs))


def _without_coincidences(found: Found) -> Found:
    """Where one mistake accounts for both parts, one that fits a single part does so by chance."""
    kept = _keeping(found, lambda e, _: all(_explains(found, e.cause, part) for part in found))
    return kept if all(kept.values()) else found


def _exact_first(found: Found) -> Found:
    """A mistake that cannot be replayed exactly is named only where no other fits."""
    exact = _keeping(found, lambda e, _: not e.form.loose)
    return {part: exact[part] or ways for part, ways in found.items()}


def _most_particular(found: Found) -> Found:
    """A mistake gives way to those that its `unless` lists, where they fit the same part."""

    def has_no_rival(explanation: Explanation, part: Part) -> bool:
        return not any(_explains(found, MISTAKES[id], part) for id in explanation.cause.unless)

    return _keeping(found, has_no_rival)


def _explains(found: Found, cause: Mistake, part: Part) -> bool:
    return any(explanation.cause is cause for way in found.get(part, []) for explanation in way)


def _keeping(found: Found, keep: Callable[[Explanation, Part], bool]) -> Found:
    return {
        part: [way for way in ways if all(keep(explanation, part) for explanation in way)]
        for part, ways in found.items()
    }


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
