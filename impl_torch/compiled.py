"""Compiled mode: the model's own loss and its autograd derivative, fused by torch.compile.

Wide rows on a CPU are compiled together with both products, a block at a time, so that each block
is used for the gradient while it is still in cache. Otherwise the library's products are faster,
and only the work between them is fused. Nothing here waits for a GPU.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from impl_torch import model
from lockstep_spec import DeviceError

WIDE = 24  # features
BLOCK_BYTES = 256 << 10  # a block is read twice, so it should stay in the second-level cache
BLOCKS_PER_THREAD = 8  # so that no thread waits long for the others


def sums(features: Tensor, labels: Tensor, weights: Tensor, bias: Tensor, loss: str) -> model.Sums:
    """What `model.sums` returns."""
    n, d = features.shape
    shape = (
        BLOCKS_PER_THREAD * torch.get_num_threads(),
        max(32, BLOCK_BYTES // (d * weights.itemsize)),
    )
    size = shape[0] * shape[1]
    blocked = n // size * size if features.is_cpu and d >= WIDE else 0
    try:
        rest = features[blocked:]
        total, slopes, bias_gradient = _compiled(_between, True)(
            rest @ weights, labels[blocked:], bias, loss
        )
        totals = total, slopes @ rest, bias_gradient
        if not blocked:
            return totals
        groups = features[:blocked].reshape(-1, *shape, d), labels[:blocked].reshape(-1, *shape)
        parts = [
            _compiled(_blocks, False)(x, y, weights, bias, loss)
            for x, y in zip(*groups, strict=True)
        ]
    except torch._dynamo.exc.ShortenTraceback as error:  # a failed compiler, or a missing Triton
        raise DeviceError(
            "torch.compile failed. It needs a C++ compiler (install g++, or name one in CXX), and "
            f"on a GPU Triton; or use --mode eager. It said: {str(error).splitlines()[0]}"
        ) from error
    by_kind = zip(totals, zip(*parts, strict=True), strict=True)
    total, weights_gradient, bias_gradient = (own + torch.cat(more).sum(0) for own, more in by_kind)
    return total, weights_gradient, bias_gradient


def _between(products: Tensor, labels: Tensor, bias: Tensor, loss: str) -> model.Sums:
    """The summed loss, each row's slope, and the summed slope."""
    losses, pull_back = torch.func.vjp(lambda z: model.LOSSES[loss](z, labels), products + bias)[:2]
    (slopes,) = pull_back(torch.ones_like(losses))
    return losses.sum(-1), slopes, slopes.sum(-1)


def _blocks(
    features: Tensor, labels: Tensor, weights: Tensor, bias: Tensor, loss: str
) -> model.Sums:
    """The sums of each block. Products that are written out can be fused; library calls cannot."""
    total, slopes, bias_gradient = _between((features * weights).sum(-1), labels, bias, loss)
    return total, (features * slopes[..., None]).sum(-2), bias_gradient


@cache
def _compiled(function: Callable[..., model.Sums], any_shape: bool) -> Callable[..., model.Sums]:
    torch._dynamo.config.recompile_limit = 256  # past its limit, it would run uncompiled unseen
    return torch.compile(function, dynamic=any_shape, fullgraph=True)
