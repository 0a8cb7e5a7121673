"""The mistakes that two replayed optimizers confirm, each with both sides' figures."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product

from lockstep.checking.causes import against_reference, both_sides
from lockstep.checking.measured.optimizers.decays import other_decay
from lockstep.checking.measured.optimizers.identifying import Identified
from lockstep.checking.measured.optimizers.rates import other_schedule_or_rate
from lockstep.checking.measured.optimizers.replay import replay
from lockstep.checking.measured.optimizers.rules import Rule
from lockstep.checking.measured.optimizers.sides import Optimizer
from lockstep.findings import Diagnosis
from lockstep_spec import Array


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


def _adds_epsilon(rule: Rule) -> str:
    is_last = (rule.kind, rule.epsilon_place) == ("Adam", "after the root")
    place = "after the bias correction" if is_last else rule.epsilon_place
    return f"adds {rule.epsilon:.3g} {place}"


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
        ["is_always_reset"],
        _always("optimizer-state-reset"),
        _has("is_always_reset", "begins anew at every step", "keeps its state"),
    ),
    Aspect(
        ["momentum", "squares_decay"],
        {"Adam": "adam-betas"},
        lambda rule: f"has ({rule.momentum:.6g}, {rule.squares_decay:.6g})",
    ),
    Aspect(
        ["epsilon", "epsilon_place"],
        {"Adam": "adam-epsilon", "RMSprop": "rmsprop-epsilon"},
        _adds_epsilon,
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
    port = _nearest(port, reference)
    for own, true in product(port.found, reference.found):
        if (common := own.tensors & true.tensors).any():
            yield from _in_rules(port, replace(own, tensors=common), true.replay.rule, reference)
    kinds = [{own.replay.rule.kind for own in side.found} for side in (port, reference)]
    if kinds[0] == kinds[1]:
        steps = min(len(side.evidence.before) for side in (port, reference))
        sides = port.until(steps), reference.until(steps)
        yield from other_schedule_or_rate(*sides, names)
        yield from other_decay(*sides, names, in_loss)


def _nearest(port: Optimizer, reference: Optimizer) -> Optimizer:
    """With the reference's epsilon, where that gives the port's updates too."""
    found = []
    for own in port.found:
        rules = (true.replay.rule for true in reference.found if (own.tensors & true.tensors).any())
        if (rule := next(rules, None)) and rule.kind == own.replay.rule.kind:
            own = port.search.nearest(own, rule, ["epsilon", "epsilon_place"])
        found.append(own)
    return replace(port, found=found)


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
