"""The mistakes that two replayed optimizers confirm, each with both sides' figures."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import compress, product

import numpy as np

from lockstep.checking.causes import against_reference, both_sides
from lockstep.checking.judge import names_of
from lockstep.checking.measured.optimizers.identifying import (
    SAME_RATE,
    Identified,
    differs_in_rate,
    rate_factors,
)
from lockstep.checking.measured.optimizers.replay import Replay, replay
from lockstep.checking.measured.optimizers.rules import Rule
from lockstep.checking.measured.optimizers.sides import Optimizer
from lockstep.results import Diagnosis
from lockstep_spec import Array

RATES_SHOWN = 5
SAME_FACTOR = 1e-3  # as a share of how far two tensors' factors lie from 1


@dataclass(frozen=True)
class Aspect:
    """Some fields of a rule, with the cause for each kind of optimizer in which they can differ."""

    fields: list[str]
    causes: dict[str, str]
    said: Callable[[Rule], str]


def _always(cause: str) -> dict[str, str]:
    return dict.fromkeys(["SGD", "Adam", "RMSprop"], cause)


def _with_momentum(cause: str) -> dict[str, str]:
    return dict.fromkeys(["SGD", "RMSprop"], cause)


def _has(field: str, does: str, otherwise: str) -> Callable[[Rule], str]:
    return lambda rule: does.format(getattr(rule, field)) if getattr(rule, field) else otherwise


ASPECTS = [
    Aspect(
        ["keeps_gradients"],
        _always("stale-gradient"),
        _has("keeps_gradients", "keeps its gradients", "clears them"),
    ),
    Aspect(["clip"], _always("gradient-clipping"), _has("clip", "{}", "does not clip")),
    Aspect(
        ["reset_at"],
        _always("optimizer-state-reset"),
        _has("reset_at", "begins anew at step {}", "keeps its state"),
    ),
    Aspect(
        ["momentum", "squares_decay"],
        {"Adam": "adam-betas"},
        lambda rule: f"has ({rule.momentum:.6g}, {rule.squares_decay:.6g})",
    ),
    Aspect(
        ["epsilon", "epsilon_place"],
        {"Adam": "adam-epsilon", "RMSprop": "rmsprop-epsilon"},
        lambda rule: f"adds {rule.epsilon:.3g} {rule.epsilon_place}",
    ),
    Aspect(
        ["corrects_bias"],
        {"Adam": "adam-bias-correction"},
        _has("corrects_bias", "has it", "has none"),
    ),
    Aspect(
        ["squares_decay"],
        {"RMSprop": "rmsprop-decay"},
        _has("squares_decay", "has {:.6g}", "has 0"),
    ),
    Aspect(
        ["momentum"],
        _with_momentum("momentum-strength"),
        _has("momentum", "has {:.6g}", "has none"),
    ),
    Aspect(
        ["dampening"],
        _with_momentum("momentum-average"),
        _has("dampening", "dampens by {:.6g}", "keeps a sum"),
    ),
    Aspect(
        ["nesterov"], _with_momentum("nesterov"), _has("nesterov", "has it", "has plain momentum")
    ),
    Aspect(
        ["has_rate_inside"],
        _with_momentum("momentum-rate"),
        _has("has_rate_inside", "has it inside", "has it outside"),
    ),
]


def differences(
    port: Optimizer, reference: Optimizer, names: list[str], in_loss: Array
) -> Iterator[Diagnosis]:
    """`in_loss` is how much more of an L2 penalty on each tensor the port's loss has."""
    for own, true in product(port.found, reference.found):
        if (common := own.tensors & true.tensors).any():
            yield from _in_rules(port, replace(own, tensors=common), true.replay.rule, reference)
    kinds = [{own.replay.rule.kind for own in side.found} for side in (port, reference)]
    if kinds[0] == kinds[1]:
        sides = _Sides(port, reference, names)
        yield from sides.rates()
        yield from sides.decay(in_loss)


def _in_rules(
    port: Optimizer, own: Identified, true: Rule, reference: Optimizer
) -> Iterator[Diagnosis]:
    """A difference counts if the port's updates would be others with the reference's setting."""
    rule, evidence = own.replay.rule, port.evidence

    def matters(other: Rule) -> bool:
        changes = evidence.length(replay(other, evidence, own.replay).updates - own.replay.updates)
        return bool((changes > evidence.noise)[:, own.tensors].any())

    if rule.kind != true.kind:
        if matters(true):
            yield against_reference("other-optimizer", both_sides(f"runs {true.kind}", rule.kind))
        return
    for aspect in (aspect for aspect in ASPECTS if rule.kind in aspect.causes):
        can_tell = "clip" not in aspect.fields or (port.shows_clipping and reference.shows_clipping)
        mended = replace(rule, **{name: getattr(true, name) for name in aspect.fields})
        if can_tell and aspect.said(true) != aspect.said(rule) and matters(mended):
            detail = both_sides(aspect.said(true), aspect.said(rule))
            yield against_reference(aspect.causes[rule.kind], detail)


class _Sides:
    """The rates and decays of both, for the steps and tensors that both show."""

    def __init__(self, port: Optimizer, reference: Optimizer, names: list[str]) -> None:
        steps = min(len(side.evidence.before) for side in (port, reference))
        self._port, self._reference, self._names = port, reference, names
        self._evidence, self._common = port.evidence.until(steps), port.tensors & reference.tensors
        self._own, self._true = (side.whole(steps) for side in (port, reference))

    def rates(self) -> Iterator[Diagnosis]:
        own, true = self._own, self._true
        wrong = differs_in_rate(own, true.rates, self._evidence) & self._common
        tensors = wrong.any(axis=0)
        is_seen = (np.abs(true.rates) * own.directions > self._evidence.noise / SAME_RATE).any(
            axis=0
        )
        is_everywhere = (tensors | ~(self._common & is_seen)).all()
        is_reported = (
            self._port.reports_rates and self._port.search.follows_expected(own)[tensors].all()
        )
        # One tensor's other rate is a cause only if a parameter group has it.
        if not (tensors.any() and (is_everywhere or is_reported)):
            return
        where = "" if is_everywhere else f", for {self._named(tensors)}"
        factors, is_multiple = rate_factors(own, true.rates, self._evidence)
        factor = float(np.median(factors[tensors]))
        is_one_factor = np.abs(factors - factor)[tensors].max() <= SAME_FACTOR * abs(1 - factor)
        best = int(np.argmax(np.where(tensors, np.nansum(own.directions, axis=0), -1)))
        first = max(0, int(np.argmax(wrong[:, best])) - 1)
        series = [own.rates[first:, best] for own in (true, own)]
        is_constant = is_multiple[tensors].all() and is_one_factor and abs(factor) > SAME_RATE
        if is_constant and factor < 0:
            yield against_reference("gradient-sign", factor=factor)
        elif is_constant:
            row = int(np.nanargmax(np.abs(series[0])))
            rates = both_sides(*(f"has {own[row]:.6g}" for own in series))
            yield against_reference(
                "learning-rate",
                f"{factor:.5g} times the rate{where}: at step {first + row + 1}, {rates}",
                factor,
            )
        elif is_reported or self._is_one_series(tensors, best):
            rates = both_sides(*(f"has {_series(own)}" for own in series))
            yield against_reference("schedule", f"from step {first + 1}{where}, {rates}")

    def decay(self, in_loss: Array) -> Iterator[Diagnosis]:
        """A decay is usually multiplied by the rate, so with another rate it may still be right."""
        own, true, evidence = self._own, self._true, self._evidence
        sizes = evidence.length(evidence.before)
        allowed = evidence.noise + SAME_RATE * evidence.length(evidence.updates)
        (own_l2, own_strength), (true_l2, true_strength) = (
            (_penalties(side) + more.clip(0), _strengths(tables, sizes, allowed))
            for side, tables, more in (
                (self._port, own, in_loss),
                (self._reference, true, -in_loss),
            )
        )
        options = true_strength * own.rates, true.shrinks
        other_shrink = np.all(
            [(abs(own.shrinks - s) * sizes > allowed).any(axis=0) for s in options], axis=0
        )
        is_plain = all(
            not f.replay.rule.momentum and f.replay.rule.kind == "SGD" for f in self._port.found
        )
        other_l2 = ~np.isclose(own_l2, true_l2, SAME_RATE, 0)
        if is_plain:  # a penalty is then a decay like any other
            other_l2 = other_shrink = (other_l2 | other_shrink) & ~np.isclose(
                own_l2 + own_strength, true_l2 + true_strength, 1e-3, 0
            )
        wrong = self._common & (other_shrink | other_l2)
        if not wrong.any():
            return
        best = int(np.argmax(np.where(wrong, np.nansum(sizes, axis=0), -1)))
        said = both_sides(
            *(
                _decay(l2[best], s[best])
                for l2, s in ((true_l2, true_strength), (own_l2, own_strength))
            )
        )
        detail = f"on {self._named(wrong)}: {said}"
        is_other_kind = (own_l2[best] and true_strength[best] and not true_l2[best]) or (
            true_l2[best] and own_strength[best] and not own_l2[best]
        )
        if is_other_kind and not is_plain:
            yield against_reference("decoupled-decay", detail)
        else:
            more = own_l2[best] + own_strength[best] - true_l2[best] - true_strength[best]
            yield against_reference("decay-strength", detail, float(more))

    def _is_one_series(self, tensors: Array, best: int) -> bool:
        own = self._own
        return not differs_in_rate(own, own.rates[:, best, None], self._evidence)[:, tensors].any()

    def _named(self, tensors: Array) -> str:
        return names_of(compress(self._names, tensors))


def _penalties(side: Optimizer) -> Array:
    return np.select(
        [own.tensors for own in side.found], [own.replay.rule.l2 for own in side.found]
    )


def _strengths(tables: Replay, sizes: Array, allowed: Array) -> Array:
    """Each tensor's decoupled decay, over its rate. It is 0 where none shows."""
    rates, shrinks = (np.nan_to_num(table * sizes) for table in (tables.rates, tables.shrinks))
    rates = np.where(np.isnan(tables.shrinks), 0, rates)
    strengths = np.nan_to_num((rates * shrinks).sum(axis=0) / (rates * rates).sum(axis=0))
    return np.where((np.abs(shrinks) > allowed).any(axis=0), strengths, 0)


def _decay(l2: float, strength: float) -> str:
    kinds = {"an L2 penalty of {:.4g}": l2, "a decoupled decay of {:.4g}": strength}
    return "has " + (" and ".join(k.format(v) for k, v in kinds.items() if v) or "none")


def _series(rates: Array) -> str:
    largest = np.nanmax(np.abs(rates), initial=0)
    shown = np.where(np.abs(rates) > SAME_RATE**2 * largest, rates, 0)[:RATES_SHOWN]
    return ", ".join(f"{rate:.4g}" for rate in shown) + ", …" * (len(rates) > RATES_SHOWN)
