"""Finding the rule that replays each tensor of one side."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lockstep.checking.measured.optimizers.replay import Evidence, Replay, replay
from lockstep.checking.measured.optimizers.rules import Clip, Rule, edits_of
from lockstep_spec import Array

MOST_EDITS = 3  # to the rule that a side is first tried with
MOST_RULES = 3  # beyond those of its settings
MISFIT_COST = 10  # for each factor of ten. Rates that are not as expected cost 1 or 2.
SAME_RATE = 2e-5
"""The logic gate lets a rate be off by more than this."""
NEAR_ONE = "momentum", "squares_decay"
"""These are fitted by their distance from 1."""
FITTING_ROUNDS = 12
SLOPE_STEP = 1e-4
DIGITS = 5  # of a fitted number, where those fit too


@dataclass(frozen=True, eq=False)
class Identified:
    replay: Replay
    tensors: Array
    """Marks those whose updates it gives."""


@dataclass(frozen=True, eq=False)
class Search:
    evidence: Evidence
    expected_rates: list[Array]
    """Each is a table that the rates would be plain to follow, such as a parameter group's."""
    other: Rule | None
    """The other side's rule, if it is known."""

    def identify(self, seeds: list[Rule], tensors: Array) -> list[Identified]:
        """Tensors that no rule replays are left out."""
        found, replays = [], [replay(seed, self.evidence) for seed in seeds]
        is_exact = np.array([self._costs(own) == 0 for own in replays])
        # A fitted decay can make up for a missing penalty, so a rule that needs none comes first.
        is_plain = is_exact & [~shrink_shows(self.evidence, own.shrinks) for own in replays]
        chosen = np.where(is_plain.any(axis=0), is_plain, is_exact)
        for own, fitting in zip(replays, chosen, strict=True):
            if (settled := tensors & fitting).any():
                found.append(Identified(own, settled))
                tensors = tensors & ~settled
        for _ in range(MOST_RULES):
            if not tensors.any():
                break
            best = self._improved(self._best(replays, tensors), tensors)
            if not (fitting := tensors & self.fits(best)).any():
                break
            found.append(Identified(best, fitting))
            tensors = tensors & ~fitting
        return found

    def nearest(self, own: Identified, other: Rule, fields: list[str]) -> Identified:
        """With these fields of the other rule, if they replay this side as well as its own."""
        rule = replace(own.replay.rule, **{name: getattr(other, name) for name in fields})
        if rule == own.replay.rule:
            return own
        tried = replay(rule, self.evidence)
        is_as_good = self.fits(tried) & (self._costs(tried) <= self._costs(own.replay))
        return replace(own, replay=tried) if is_as_good[own.tensors].all() else own

    def fits(self, own: Replay) -> Array:
        return self._misfits(own).max(axis=0) <= 1

    def follows_expected(self, own: Replay) -> Array:
        return self._rate_costs(own) == 0

    def _misfits(self, own: Replay) -> Array:
        """A step with no known start shows nothing."""
        evidence = self.evidence
        misfits = evidence.length(own.updates - evidence.updates) / evidence.noise
        return np.where(
            np.isnan(evidence.noise), 0, np.nan_to_num(misfits, nan=1 / np.finfo(float).eps)
        )

    def _rate_costs(self, own: Replay) -> Array:
        """0 for the expected rates, 1 for a multiple of them, and 2 for any others."""
        costs = [np.full(own.rates.shape[1], 2)]
        for expected in self.expected_rates:
            _, is_multiple = rate_factors(own, expected, self.evidence)
            is_same = ~differs_in_rate(own, expected, self.evidence).any(axis=0)
            costs.append(np.where(is_same, 0, 2 - is_multiple))
        return np.min(costs, axis=0)

    def _costs(self, own: Replay) -> Array:
        """Over all steps, so that an edit gains by mending some of them."""
        misfits = np.maximum(self._misfits(own), 1)
        misfit = np.log10(misfits).mean(axis=0) + (misfits > 1).any(axis=0)
        return MISFIT_COST * misfit + self._rate_costs(own)

    def _best(self, replays: list[Replay], tensors: Array) -> Replay:
        """The first, among equals."""
        return min(replays, key=lambda own: round(self._costs(own)[tensors].mean(), 2))

    def _improved(self, best: Replay, tensors: Array) -> Replay:
        for _ in range(MOST_EDITS):
            tried = [best]
            for rule, numbers in self._edits(best, tensors):
                if not self._costs(tried[-1])[tensors].any():
                    break
                tried.append(self._tuned(rule, numbers, tensors))
            if (better := self._best(tried, tensors)) is best:
                break
            best = better
        return best

    def _edits(self, best: Replay, tensors: Array) -> Iterator[tuple[Rule, list[str]]]:
        rule, is_off = best.rule, (self._misfits(best)[:, tensors] > 1).any(axis=1)
        if step := int(np.argmax(is_off)):
            for keeps_count in False, True:
                yield replace(rule, reset_at=step + 1, keeps_count=keeps_count), []
        yield from edits_of(rule, self.other)
        lengths = np.nan_to_num(self.evidence.lengths)
        largest = np.abs(np.nan_to_num(self.evidence.gradients)).max(axis=1)
        for clip in (
            Clip("global norm", np.median(np.hypot.reduce(lengths, axis=1))),
            Clip("each tensor's norm", np.median(lengths.max(axis=1)) / 2),
            Clip("value", np.median(largest) / 2),
        ):
            yield replace(rule, clip=clip), ["clip"]
        if self.other and self.other.clip:
            for by in "global norm", "each tensor's norm", "value":
                yield replace(rule, clip=Clip(by, self.other.clip.limit)), []

    def _tuned(self, rule: Rule, numbers: list[str], tensors: Array) -> Replay:
        """By Gauss and Newton, on the logarithm of each number's distance from 0 or from 1."""
        evidence = self.evidence
        weights = evidence.spread(np.nan_to_num(tensors / np.nanmax(evidence.noise, axis=0)))

        def left_over(logs: Array) -> Array:
            updates = replay(_with_numbers(rule, numbers, np.exp(logs)), evidence).updates
            return np.nan_to_num((updates - evidence.updates) * weights).reshape(-1)

        sizes = [_size_of(rule, name) for name in numbers]
        if not (numbers and all(sizes)):
            return replay(rule, evidence)
        logs = np.log(sizes)
        for _ in range(FITTING_ROUNDS):
            now = left_over(logs)
            slopes = np.transpose(
                [left_over(logs + by) - now for by in SLOPE_STEP * np.eye(len(logs))]
            )
            change = -SLOPE_STEP * np.linalg.lstsq(slopes, now)[0]
            logs = logs + change.clip(-2, 2)
            if np.abs(change).max() < 10.0**-DIGITS / 10:
                break
        rounded = [float(f"{size:.{DIGITS}g}") for size in np.exp(logs)]
        tried = (_with_numbers(rule, numbers, own) for own in (sizes, rounded, np.exp(logs)))
        return self._best([replay(own, evidence) for own in tried], tensors)


def differs_in_rate(own: Replay, rates: Array, evidence: Evidence) -> Array:
    """For each step and tensor: whether those rates would give a plainly other update."""
    allowed = evidence.noise + SAME_RATE * np.abs(own.rates) * own.directions
    return np.abs(own.rates - rates) * own.directions > allowed


def shrink_shows(evidence: Evidence, shrinks: Array) -> Array:
    """For each tensor: whether shrinking it by so much would stand out at some step."""
    allowed = evidence.noise + SAME_RATE * evidence.length(evidence.updates)
    return (np.abs(shrinks) * evidence.length(evidence.before) > allowed).any(axis=0)


def rate_factors(own: Replay, rates: Array, evidence: Evidence) -> tuple[Array, Array]:
    """For each tensor: the factor on those rates that fits best, and whether it fits."""
    weights = np.where(np.isnan(own.rates + rates), 0, own.directions / evidence.noise)
    true, actual = (np.nan_to_num(table * weights) for table in (rates, own.rates))
    factors = np.nan_to_num((actual * true).sum(axis=0) / (true * true).sum(axis=0))
    return factors, ~differs_in_rate(own, factors * rates, evidence).any(axis=0)


def _size_of(rule: Rule, name: str) -> float:
    value = getattr(rule, name)
    return value.limit if name == "clip" else 1 - value if name in NEAR_ONE else value


def _with_numbers(rule: Rule, names: list[str], sizes: Any) -> Rule:
    changes: dict[str, Any] = {
        name: 1 - min(size, 1) if name in NEAR_ONE else size
        for name, size in zip(names, map(float, sizes), strict=True)
    }
    if rule.clip and "clip" in changes:
        changes["clip"] = Clip(rule.clip.by, changes["clip"])
    return replace(rule, **changes)
