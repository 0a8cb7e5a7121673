"""Where a mismatch is, and why."""

import re
from collections.abc import Mapping
from itertools import islice
from textwrap import shorten
from typing import Any

from lockstep.findings import Place
from lockstep.reporting.words import TENSORS_SHOWN
from lockstep.results import Result
from lockstep.wording import listing

WARNINGS_SHOWN = 2  # the first are usually the telling ones, and JSON has all
WARNING_LENGTH = 300  # PyTorch's about broadcasting fits

UNTELLING = re.compile("^ema_|^initial_lr|foreach|fused|^clipped_in_loop")
"""Options that change no update, and what is no option of the optimizer's."""

STAGES = {
    "forward pass": "In the forward pass: the loss differs at equal parameters.",
    "backward pass": "In the backward pass: the loss agrees, but the gradients do not.",
    "update": "After the forward pass: in the gradient, the optimizer or a running statistic.",
    "logging": "In the logging: the loss differs, but every tensor agrees.",
}


def of_place(result: Result) -> list[tuple[str, str]]:
    if result.only_with:
        is_compiled = result.only_with.endswith("compiled")
        without = "compilation is off" if is_compiled else "it runs on the CPU"
        return [
            ("", f"The fault shows only with {result.only_with}. It disappears when {without}.")
        ]
    if not (location := result.location):
        return []
    sides = {"reference": location.reference, "port": location.port}
    return [("", location.message), *((name, _place(own)) for name, own in sides.items() if own)]


def statements(result: Result) -> list[tuple[str, str]]:
    said = []
    if result.fault_in and not result.location:
        said.append(("where", STAGES[result.fault_in]))
    is_in_a_pass = result.location and result.fault_in != "update"
    for number, cause in enumerate(result.diagnoses):
        name = f"{cause.id} ({cause.detail})" if cause.detail else cause.id
        does = cause.does[0].lower() + cause.does[1:]
        label = "a second fault" if cause.is_second_fault else "also" if number else "cause"
        said += [(label, f"{name}. The port {does}"), ("fix", cause.fix)]
    # Other names or another length explain themselves.
    if result.tensors and not (result.diagnoses or result.only_with or is_in_a_pass):
        said.append(("cause", "Unknown. None could be confirmed, but any may still be at work."))
        said += _optimizers(result)
    said += [("seen", text) for text in result.observations]
    warnings = (shorten(text, WARNING_LENGTH, placeholder=" …") for text in result.warnings)
    return said + [("the port warned", text) for text in islice(warnings, WARNINGS_SHOWN)]


def _place(place: Place) -> str:
    others = {"called at": place.called_at, "made at": place.made_at}
    notes = [f"in {place.module}"] * bool(place.module)
    notes += [f"{words} {line}" for words, line in others.items() if line]
    operation = ", ".join([place.operation, *_written(place.settings)])
    return f"{place.file}:{place.line}  {operation}" + f"  ({'; '.join(notes)})" * bool(notes)


def _written(settings: Mapping[str, Any]) -> list[str]:
    return [f"{k}={v:.6g}" if isinstance(v, float) else f"{k}={v}" for k, v in settings.items()]


def _optimizers(result: Result) -> list[tuple[str, str]]:
    """Where they differ. Two frameworks have other words, so each side then gives its main ones."""
    sides = {
        name: result.runs[name].optimizers for name in ("reference", "port") if name in result.runs
    }
    if len(sides) < 2 or not all(sides.values()) or result.fault_in == "forward pass":
        return []
    own, other = (
        {(k, str(v)) for group in groups for k, v in group.items()} for groups in sides.values()
    )
    if not (keys := {key for key, _ in own ^ other if not UNTELLING.search(key)}):
        return []

    def described(group: dict[str, Any]) -> str:
        telling = (k for k in group if k in keys and k != "optimizer")
        shown = {k: group[k] for k in telling if group[k] is not False}
        return f"{group['optimizer']}({', '.join(_written(shown))})"

    return [
        (f"{name}'s optimizer", listing(dict.fromkeys(map(described, groups)), TENSORS_SHOWN))
        for name, groups in sides.items()
    ]
