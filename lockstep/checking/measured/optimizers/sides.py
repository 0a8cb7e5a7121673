"""Each side's optimizer, as far as its gradients and its updates confirm one."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lockstep.checking.measured.optimizers.identifying import Identified, Search
from lockstep.checking.measured.optimizers.replay import Evidence, Replay, clipped
from lockstep.checking.measured.optimizers.rules import (
    DEFAULTS,
    PYTORCHS_SLACK,
    Clip,
    ClippedBy,
    Rule,
    rules_from,
)
from lockstep.recording.formats import Format
from lockstep.recording.values import LOOPS_LIMIT, NOT_CLEARED, SPARSE_NORM, Samples, Settings
from lockstep_spec import Array

LEAST_ELEMENTS = 3  # of a tensor, since two numbers are fitted to each of its steps
ONLY_ROUNDING = 1e6  # units of round-off on the largest gradient
FIRST_STEPS = 2  # whose settings suggest rules, since two optimizers may take turns
CLIP_ROUNDING = 64  # units
SAME_GRADIENT = 1e-5  # as a share, for one that was only scaled or clipped


@dataclass(frozen=True, eq=False)
class Optimizer:
    search: Search
    found: list[Identified]
    shows_clipping: bool
    """False if its loop does something else to the gradients, so that it is replayed from there."""
    reports_rates: bool
    peak_rates: set[float]
    """What PyTorch's schedulers note of the rates that they were given."""
    penalty_in_loop: Array
    """For each tensor, the L2 penalty that the loop adds to its gradient. NaN if not known."""

    @property
    def evidence(self) -> Evidence:
        return self.search.evidence

    @property
    def tensors(self) -> Array:
        return np.any([own.tensors for own in self.found], axis=0)

    @cached_property
    def whole(self) -> Replay:
        """With each tensor's rates, shrinks and directions from its own rule."""

        def table(name: str) -> Array:
            tables = [getattr(own.replay, name)[: len(self.evidence.before)] for own in self.found]
            return np.select([own.tensors for own in self.found], tables, np.nan)

        rates, shrinks, directions = map(table, ("rates", "shrinks", "directions"))
        return replace(self.found[0].replay, rates=rates, shrinks=shrinks, directions=directions)

    def until(self, steps: int) -> "Optimizer":
        expected = [table[:steps] for table in self.search.expected_rates]
        search = replace(self.search, evidence=self.evidence.until(steps), expected_rates=expected)
        return replace(self, search=search)


@dataclass(frozen=True, eq=False)
class Seen:
    """What one side's inquiry shows of its optimizer."""

    samples: Samples
    settings: list[list[Settings]]
    sizes: Array
    is_parameter: Array
    format: Format

    @property
    def has_gradients(self) -> bool:
        return bool(np.isfinite(self.samples.given).any())

    @property
    def was_not_cleared(self) -> bool:
        return any(group.get(NOT_CLEARED) for step in self.settings for group in step)

    def loops_limit(self, row: int) -> float:
        """What its loop clips the gradient's norm to in a step. 0 if it does not."""
        return next(iter(self.settings[row]), {}).get(LOOPS_LIMIT, 0)

    def evidence(self, gradients: Array, lengths: Array) -> Evidence:
        before, after = self.samples.before, self.samples.after
        norms = np.array(
            [own[0].get(SPARSE_NORM, np.nan) if own else np.nan for own in self.settings]
        )
        return Evidence(before, after - before, gradients, lengths, norms, self.sizes, self.format)

    @cached_property
    def raw(self) -> Evidence:
        """A recording keeps only what its optimizer was given."""
        samples = self.samples
        if not np.isfinite(samples.raw).any():
            return self.given
        # A backward pass may leave gradients in tensors whose optimizer does not step.
        return self.evidence(
            samples.raw + 0 * samples.given, samples.raw_lengths + 0 * samples.given_lengths
        )

    @cached_property
    def given(self) -> Evidence:
        return self.evidence(self.samples.given, self.samples.given_lengths)


def identify_both(
    port: Seen, reference: Seen, equal_steps: int
) -> tuple[Optimizer, Optimizer] | None:
    """The side that says more of itself comes first, and then suggests a rule for the other."""
    if not (port.has_gradients or reference.has_gradients):
        return None
    is_port_first = bool(port.settings[0]) and not reference.settings[0]
    first, second = (port, reference) if is_port_first else (reference, port)
    one = _identify(first, second, None, equal_steps)
    other = one and _identify(second, first, one, equal_steps)
    if not (one and other):
        return None
    return (one, other) if is_port_first else (other, one)


def _identify(
    side: Seen, other: Seen, others: Optimizer | None, equal_steps: int
) -> Optimizer | None:
    """A side that shows no gradients has the other's, for the steps that begin at equal values."""
    shows_clipping, in_loop = True, None
    if side.has_gradients:
        in_loop = _clipping_in_loop(side)
        shows_clipping = in_loop is not None and bool(np.isfinite(side.samples.raw).any())
        evidence = side.raw if in_loop else side.given
    else:
        borrowed = other.raw
        evidence = side.evidence(borrowed.gradients, borrowed.lengths).until(equal_steps)
    if not len(evidence.before):
        return None

    known = [own.replay.rule for own in others.found] if others else []
    seeds = [rule for groups in side.settings[:FIRST_STEPS] for rule in rules_from(groups)]
    seeds = [*seeds, *known] if seeds else [*known, *DEFAULTS]
    if in_loop and in_loop.clip:
        seeds = [replace(seed, clip=in_loop.clip, slack=in_loop.slack) for seed in seeds]
    elif side.has_gradients and not side.settings[0]:
        seeds += [replace(seed, clip=None) for seed in seeds]
    steps, reported = len(evidence.before), _reported_rates(side.settings)
    expected = reported or [others.whole.rates if others else np.ones((steps, 1))]
    search = Search(evidence, [_of_length(own, steps) for own in expected], next(iter(known), None))
    found = search.identify(
        list(dict.fromkeys(seeds)),
        has_real_gradient(side, evidence) & (side.sizes >= LEAST_ELEMENTS),
    )
    if not found:
        return None
    peaks = {group["initial_lr"] for group in side.settings[0] if "initial_lr" in group}
    is_changed = side.has_gradients and not in_loop
    penalty = _penalty_in_loop(side) if is_changed else np.zeros(len(side.sizes))
    return Optimizer(search, found, shows_clipping, bool(reported), peaks, penalty)


def has_real_gradient(side: Seen, evidence: Evidence) -> Array:
    longest = np.nan_to_num(evidence.lengths).max(axis=0)
    is_real = longest > min(ONLY_ROUNDING * side.format.unit, SAME_GRADIENT) * longest.max()
    return side.is_parameter & is_real


def _clipping_in_loop(side: Seen) -> Rule | None:
    """What lies between the backward pass and the optimizer. None if that is no clipping."""
    raw, given = side.raw, side.given
    lengths = np.nan_to_num(given.lengths)
    norms = np.hypot.reduce(lengths, axis=1)
    factors = norms / np.hypot.reduce(np.nan_to_num(raw.lengths), axis=1)
    limits: dict[ClippedBy, float] = {
        "global norm": norms.max(),
        "global norm of sparse rows": np.nan_to_num(factors * raw.sparse_norms).max(),
        "each tensor's norm": lengths.max(),
        "value": np.nanmax(np.abs(given.gradients)),
    }
    clips = [Clip(by, float(f"{limit:.4g}")) for by, limit in limits.items()]
    rules = [
        Rule("SGD", clip=c, slack=slack) for c in (None, *clips) for slack in (0, PYTORCHS_SLACK)
    ]

    def error(rule: Rule) -> float:
        replayed = [clipped(rule, raw, row, own) for row, own in enumerate(raw.gradients)]
        return float(np.nanmax(given.length(replayed - given.gradients) / lengths.max(), initial=0))

    best = min(rules, key=lambda rule: max(error(rule), CLIP_ROUNDING * side.format.unit))
    return best if error(best) <= SAME_GRADIENT else None


def _penalty_in_loop(side: Seen) -> Array:
    """Beside any factor on each gradient, as from clipping."""
    seen = side.raw
    raw, given, before = map(np.nan_to_num, (seen.gradients, side.given.gradients, seen.before))

    def across(values: Array) -> Array:
        along = np.nan_to_num(seen.dot(values, raw) / seen.dot(raw, raw))
        return values - seen.spread(along) * raw

    added = across(given)
    adds_something = seen.whole_length(added) > SAME_GRADIENT * seen.whole_length(given)
    return np.where(adds_something, seen.factors(added, of=across(before)), 0)


def _reported_rates(settings: list[list[Settings]]) -> list[Array]:
    """A column for each parameter group that has a rate at every step."""
    rates = [[own["learning_rate"] for own in step if "learning_rate" in own] for step in settings]
    return [np.array(group)[:, None] for group in zip(*rates, strict=False)]


def _of_length(table: Array, steps: int) -> Array:
    return np.vstack([table[:steps], np.full((max(0, steps - len(table)), table.shape[1]), np.nan)])
