"""Judging a fused bias in its parts.

An attention's key bias has no gradient but rounding, which Adam turns into whole steps. In one
tensor with the query's and the value's, it would hide any fault of theirs.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lockstep.recording.sketch import sketch
from lockstep.recording.values import Quantity
from lockstep_spec import Array

FUSED_PARTS = 3, 2  # query, key and value; key and value, or a gate and what it gates
FAR_SMALLER = 1e-4
"""A part's gradient, beside the largest part's. This only splits a tensor, and excuses nothing."""
LEAST_PART = 4  # elements, so that a tensor is not split by chance

Parts = dict[str, int]
"""The tensors to split, each with its number of equal parts."""


def find_parts(gradients: Mapping[str, Array]) -> Parts:
    def has_a_silent_part(gradient: Array, count: int) -> bool:
        if gradient.ndim != 1 or len(gradient) % count or len(gradient) < count * LEAST_PART:
            return False
        sizes = np.abs(gradient).reshape(count, -1).max(axis=1)
        return bool(sizes.min() < FAR_SMALLER * sizes.max())

    counts = ((name, count) for name in gradients for count in reversed(FUSED_PARTS))
    return {name: count for name, count in counts if has_a_silent_part(gradients[name], count)}


def split(values: Mapping[str, Any], parts: Parts) -> dict[str, Any]:
    return {
        part: own if part == name else own.reshape(-1)[span]
        for name, own in values.items()
        for part, span in _spans(name, math.prod(own.shape), parts).items()
    }


def sketches(values: Mapping[str, Array], parts: Parts) -> dict[str, Array]:
    return {name: sketch(own) for name, own in split(values, parts).items()}


def split_quantities(tensors: list[Quantity], parts: Parts) -> list[Quantity]:
    return [
        replace(tensor, name=part, shape=[span.stop - span.start])
        if part != tensor.name
        else tensor
        for tensor in tensors
        for part, span in _spans(tensor.name, tensor.size, parts).items()
    ]


def whole_name(part: str) -> str:
    return re.sub(r"\[\d+:\d+\]$", "", part)


def _spans(name: str, size: int, parts: Parts) -> dict[str, slice]:
    if name not in parts:
        return {name: slice(None)}
    each = size // parts[name]
    return {f"{name}[{at}:{at + each}]": slice(at, at + each) for at in range(0, size, each)}
