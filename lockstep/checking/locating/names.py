"""What the frameworks call one operation or setting. No place is found by a name alone."""

import re
from typing import Any

from lockstep.recording.traces import Operation

FAMILIES = {
    **dict.fromkeys(["dense", "densegeneral", "einsumdense", "addmm"], "linear"),
    "convgeneraldilated": "conv",
    "averagepool": "avgpool",
    **dict.fromkeys(["radd", "iadd", "addv"], "add"),
    **dict.fromkeys(["rmul", "imul", "multiply"], "mul"),
}
SUFFIXES = re.compile(r"_|\dd?|alization|(?<=pool)ing")
SAME_SETTING = {"eps": "epsilon", "p": "rate", "dim": "axis", "stride": "strides"}
TELLING = re.compile(r"eps(ilon)?|activation|approximate|\w*slope|label_smoothing|is_causal")
"""Of two unlike operations' settings, these are shown even where only one of them has it."""
UNTELLING = re.compile(r"name|inplace|built|.*_implementation")


def family(operation: Operation) -> str:
    name = SUFFIXES.sub("", operation.name.lower())
    return FAMILIES.get(name, name)


def settings_of(operation: Operation) -> dict[str, Any]:
    return (operation.layer.settings if operation.layer else {}) | operation.settings


def epsilon_of(operation: Operation) -> float | None:
    settings = settings_of(operation)
    epsilon = settings.get("eps", settings.get("epsilon"))
    return epsilon if isinstance(epsilon, float) else None


def differing(own: dict[str, Any], other: dict[str, Any], are_alike: bool) -> dict[str, Any]:
    """One side's settings that the other has another value for. `are_alike` are their kinds."""
    others = {SAME_SETTING.get(name, name): value for name, value in other.items()}
    others.setdefault("training", True)

    def is_shown(name: str) -> bool:
        if (common := SAME_SETTING.get(name, name)) in others:
            return bool(own[name] != others[common])
        return are_alike or bool(own[name] and TELLING.fullmatch(name))

    return {name: own[name] for name in own if is_shown(name) and not UNTELLING.fullmatch(name)}


def contradict(own: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether both have some setting, at other values."""
    common = {SAME_SETTING.get(name, name) for name in other} - {"training"}
    return any(SAME_SETTING.get(name, name) in common for name in differing(own, other, True))
