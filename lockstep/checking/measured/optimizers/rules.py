"""What an optimizer does to a gradient, and the rules that a side is first tried with."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from lockstep.recording.values import SPARSE_NORM, Settings

Kind = Literal["SGD", "Adam", "RMSprop"]
EpsilonPlace = Literal["after the root", "inside the root", "before the bias correction"]
ClippedBy = Literal["global norm", "each tensor's norm", "value", "global norm of sparse rows"]

KINDS: dict[str, Kind] = {"sgd": "SGD", "adam": "Adam", "rms": "RMSprop"}
CLIP_SETTINGS: dict[str, ClippedBy] = {
    "global_clipnorm": "global norm",
    "max_norm": "global norm",
    "clipnorm": "each tensor's norm",
    "clipvalue": "value",
    "max_delta": "value",
}
PYTORCHS_SLACK = 1e-6  # what it adds to the norm that it divides by


@dataclass(frozen=True)
class Clip:
    by: ClippedBy
    limit: float

    def __str__(self) -> str:
        return f"clips by {self.by} at {self.limit:.4g}"


@dataclass(frozen=True)
class Rule:
    """All but the rate and a decoupled decay, which are fitted at each step."""

    kind: Kind
    momentum: float = 0.0
    """Also Adam's β₁."""
    squares_decay: float = 0.999
    """Adam's β₂, or RMSprop's own."""
    epsilon: float = 1e-8
    epsilon_place: EpsilonPlace = "after the root"
    corrects_bias: bool = True
    dampening: float = 0.0
    nesterov: bool = False
    has_rate_inside: bool = False
    """Whether the velocity holds the rates of earlier steps."""
    l2: float = 0.0
    clip: Clip | None = None
    slack: float = 0.0
    keeps_gradients: bool = False
    reset_at: int | None = None
    keeps_count: bool = False
    """Whether its count of steps outlasts that reset."""
    is_always_reset: bool = False


DEFAULTS = [Rule("SGD"), Rule("SGD", 0.9), Rule("Adam", 0.9), Rule("RMSprop", 0, 0.99)]


def rules_from(groups: list[Settings]) -> Iterator[Rule]:
    """Settings only suggest a rule. It counts once it has replayed the side's updates."""
    chained = {k: v for group in groups if not _kind_of(group) for k, v in group.items()}
    for group in groups:
        if kind := _kind_of(group):
            rule = _rule_from(kind, chained | group)
            yield rule
            if decay := (chained | group).get("weight_decay"):
                yield replace(rule, l2=decay)


def edits_of(rule: Rule, other: Rule | None) -> Iterator[tuple[Rule, list[str]]]:
    """Each with the numbers that are then to be fitted. `other` is the other side's rule."""
    yield replace(rule, keeps_gradients=not rule.keeps_gradients), []
    yield replace(rule, is_always_reset=True), []
    yield replace(rule, slack=PYTORCHS_SLACK - rule.slack), []
    yield replace(rule, clip=None), []
    if other:
        yield replace(rule, clip=other.clip, slack=other.slack), []
    yield replace(rule, l2=0.0), []
    yield replace(rule, l2=rule.l2 or 1e-3), ["l2"]
    if rule.kind != "Adam":
        yield replace(rule, nesterov=not rule.nesterov), []
        yield replace(rule, has_rate_inside=not rule.has_rate_inside), []
        yield replace(rule, dampening=rule.momentum - rule.dampening), []
        yield replace(rule, momentum=rule.momentum or 0.9), ["momentum"]
    if rule.kind == "Adam":
        yield replace(rule, corrects_bias=not rule.corrects_bias), []
        yield replace(rule, epsilon_place="before the bias correction"), ["epsilon"]
        yield rule, ["momentum", "squares_decay"]
    if rule.kind != "SGD":
        yield replace(rule, epsilon_place="after the root"), ["epsilon"]
        yield replace(rule, epsilon_place="inside the root"), ["epsilon"]
        yield rule, ["squares_decay"]


def _kind_of(group: Settings) -> Kind | None:
    found = re.search("|".join(KINDS), group["optimizer"].lower())
    return KINDS[found[0]] if found else None


def _rule_from(kind: Kind, settings: Settings) -> Rule:
    def first(*names: str, otherwise: Any = 0.0) -> Any:
        return next((settings[name] for name in names if name in settings), otherwise)

    is_keras, betas = "use_ema" in settings, settings.get("betas") or [0.0, 0.999]
    place: EpsilonPlace = "after the root"
    if is_keras or settings.get("eps_in_sqrt") or settings.get("eps_root"):
        place = "before the bias correction" if is_keras and kind == "Adam" else "inside the root"
    clips = (Clip(by, settings[name]) for name, by in CLIP_SETTINGS.items() if name in settings)
    clip = next(clips, None)
    if clip and clip.by == "global norm" and SPARSE_NORM in settings:
        clip = replace(clip, by="global norm of sparse rows")
    return Rule(
        kind,
        momentum=first(
            "beta_1", "b1", "momentum", *["decay"] * (kind == "SGD"), otherwise=betas[0]
        ),
        squares_decay=first("beta_2", "b2", "alpha", "rho", "decay", otherwise=betas[1]),
        epsilon=first("eps_root") or first("eps", "epsilon"),
        epsilon_place=place,
        dampening=first("dampening"),
        nesterov=bool(first("nesterov")),
        has_rate_inside=is_keras or "eps_in_sqrt" in settings,
        clip=clip,
    )
