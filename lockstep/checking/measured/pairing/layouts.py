"""What a tensor does in its layer, and how each framework lays that out."""

import re
from dataclasses import dataclass
from typing import Literal

from lockstep.recording.values import Use

Purpose = Literal["weights", "table", "bias", "scale", "mean", "variance", "other"]

VECTORS: dict[Purpose, str] = {
    "bias": r"(\w+_)?bias|beta|b|offset|1",
    "scale": r"weight|gamma|scale|g",
    "mean": r"(running_|moving_)?mean",
    "variance": r"(running_|moving_)?var(iance)?",
}
WEIGHTS_LAST = r"\w*kernel|[wW]|weights?|0"  # a plain tree may hold each layer as a pair
ATTENTION_INPUT = re.compile(r"(query|key|value)$")
ATTENTION_OUTPUT = re.compile(r"(out|attention_output)$")


@dataclass(frozen=True)
class Layout:
    """Weights as a matrix, with a row for each output and a column for each input."""

    purpose: Purpose
    outputs: tuple[int, ...]
    inputs: tuple[int, ...] = ()
    """A convolution's channel comes first, and then its window."""
    is_convolution: bool = False
    is_transposed_convolution: bool = False


def layout_of(framework: str | None, use: Use, ndim: int) -> Layout:
    axes = tuple(range(ndim))
    if ndim >= 2 and (use.role.startswith("embedding") or "Embedding" in use.classes):
        return Layout("table", axes[:-1], axes[-1:])
    if ndim >= 2 and framework == "torch" and re.fullmatch(r"(\w+_proj_)?weight", use.role):
        if "LayerNorm" not in use.classes:
            return _outputs_first(use, axes)
    elif ndim >= 2 and framework != "torch" and re.fullmatch(WEIGHTS_LAST, use.role):
        return _outputs_last(use, axes)
    for purpose, pattern in VECTORS.items():
        if re.fullmatch(pattern, use.role):
            return Layout(purpose, axes)
    return Layout("table", axes[:-1], axes[-1:]) if ndim >= 2 else Layout("other", axes)


def _outputs_first(use: Use, axes: tuple[int, ...]) -> Layout:
    """PyTorch's order, which its transposed convolution and GPT-2's Conv1D reverse."""
    is_transposed = "_ConvTransposeNd" in use.classes
    outputs, inputs = (1, 0) if is_transposed or "Conv1D" in use.classes else (0, 1)
    return Layout("weights", (outputs,), (inputs, *axes[2:]), len(axes) > 2, is_transposed)


def _outputs_last(use: Use, axes: tuple[int, ...]) -> Layout:
    """Keras's and Flax's order. Their attention keeps an axis for the heads."""
    *window, inputs, outputs = axes
    if len(axes) == 3 and ATTENTION_OUTPUT.search(use.layer):
        return Layout("weights", axes[-1:], axes[:-1])
    if len(axes) == 3 and (ATTENTION_INPUT.search(use.layer) or "EinsumDense" in use.classes):
        return Layout("weights", axes[1:], axes[:1])
    if "BaseDepthwiseConv" in use.classes or use.role == "depthwise_kernel":
        return Layout("weights", (inputs, outputs), tuple(window), is_convolution=True)
    if "BaseConvTranspose" in use.classes:
        return Layout("weights", (inputs,), (outputs, *window), True, True)
    return Layout("weights", (outputs,), (inputs, *window), is_convolution=bool(window))
