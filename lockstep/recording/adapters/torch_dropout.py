"""PyTorch's functions that drop elements, as they would be with a mask that keeps them all.

Each still scales by its rate, and still runs its own kernel.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

Tensor = torch.Tensor
Note = Callable[[str, float, list[int], bool], None]
"""Takes the function's name, the rate, its mask's shape, and whether that is broadcast."""


def _scale(rate: float) -> float:
    return 1 / (1 - rate) if rate < 1 else 0.0


def _dropout(
    original: Any,
    note: Note,
    input: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    train: bool = True,
) -> Tensor:
    """`torch.dropout` says `train`."""
    if not (training and train and 0 < p <= 1):
        return original(input, p, training and train)
    by_channel = original is not functional.dropout and original is not torch.dropout
    shape = list(input.shape[:2] if by_channel else input.shape)
    note(original.__name__, p, shape, math.prod(shape) < input.numel())
    return input.mul_(_scale(p)) if inplace else input * _scale(p)


def _attention(
    original: Any,
    note: Note,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    *more: Any,
    **named: Any,
) -> Tensor:
    mixed = original(query, key, value, attn_mask, 0.0, *more, **named)
    if not dropout_p:
        return mixed
    note("scaled_dot_product_attention", dropout_p, [*query.shape[:-1], key.shape[-2]], False)
    return mixed * _scale(dropout_p)


def _multi_head_attention(original: Any, note: Note, *arguments: Any, **named: Any) -> Any:
    """It passes all up to its output's bias by position. The scale goes into that last layer."""
    *before, rate, weight, bias = arguments
    if not (rate and named["training"]):
        return original(*arguments, **named)
    query, key, _, _, heads = before[:5]
    rows = query.shape[1] if query.dim() == 3 else 1
    note("MultiheadAttention", rate, [rows * heads, len(query), len(key)], False)
    output, weights = original(*before, 0.0, weight * _scale(rate), bias, **named)
    return output, None if weights is None else weights * _scale(rate)


def _recurrent(original: Any, note: Note, *arguments: Any) -> Any:
    """Dropout comes before each layer but the first, so its scale goes into their input weights."""
    at = 3 if isinstance(arguments[3], list | tuple) else 2  # a packed sequence has its sizes too
    weights, has_biases, layers, rate, training, is_bidirectional = arguments[at : at + 6]
    if not (rate and training and layers > 1):
        return original(*arguments)
    directions, inputs = 1 + is_bidirectional, arguments[0]
    each = len(weights) // (layers * directions)
    scaled = [
        own * _scale(rate) if place % each == 0 and place >= each * directions else own
        for place, own in enumerate(weights)
    ]
    for _ in range(1, layers):
        width = weights[each * directions].shape[1]
        note(original.__name__, rate, [inputs.numel() // inputs.shape[-1], width], False)
    return original(*arguments[:at], scaled, has_biases, layers, 0.0, *arguments[at + 4 :])


WITHOUT_MASKS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([functional.dropout, torch.dropout], _dropout),
    **dict.fromkeys([functional.dropout1d, functional.dropout2d, functional.dropout3d], _dropout),
    functional.scaled_dot_product_attention: _attention,
    functional.multi_head_attention_forward: _multi_head_attention,
    **dict.fromkeys([torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu], _recurrent),
}
