"""What the frameworks call one operation or setting. No place is found by a name alone."""

import re
from typing import Any

from lockstep.recording.tracing.traces import Operation

FAMILIES = {
    **dict.fromkeys(["dense", "densegeneral", "einsumdense", "addmm"], "linear"),
    **dict.fromkeys(["radd", "iadd", "addv"], "add"),
    **dict.fromkeys(["rmul", "imul", "multiply"], "mul"),
}
SUFFIXES = re.compile(r"_|\dd?|alization|(?<=pool)ing")
SAME_SETTING = {"eps": "epsilon", "p": "rate", "dim": "axis", "stride": "strides"}
TELLING = re.compile(
    r"eps(ilon)?|activation|approximate|axis|dim|padding|strides?|p|rate|\w*slope"
    r"|training|label_smoothing|reduction|from_logits|is_causal"
)
"""Two frameworks' layers have few settings in common, so only such are shown of them."""
UNTELLING = re.compile(r"name|inplace|built|.*_implementation")


def family(operation: Operation) -> str:
    name = SUFFIXES.sub("", operation.name.lower())
    return FAMILIES.get(name, name)


def settings_of(operation: Operation) -> dict[str, Any]:
    return (operation.layer.settings if operation.layer else {}) | operation.settings


def differing(own: dict[str, Any], other: dict[str, Any], are_alike: bool) -> dict[str, Any]:
    """One side's settings that the other has another value for. `are_alike` are their kinds."""
    others = {SAME_SETTING.get(name, name): value for name, value in other.items()}
    shown = (k for k in own if (are_alike or TELLING.fullmatch(k)) and not UNTELLING.fullmatch(k))
    others.setdefault("training", True)
    return {k: own[k] for k in shown if own[k] != others.get(SAME_SETTING.get(k, k))}


def contradict(own: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether both have some setting, at other values."""
    common = {SAME_SETTING.get(name, name) for name in other} - {"training"}
    return any(SAME_SETTING.get(name, name) in common for name in differing(own, other, True))
