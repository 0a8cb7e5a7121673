"""Layers that a PyTorch port writes for itself, and the faults that can hide in them."""

import torch
import torch.nn.functional as F
from torch import nn

NARROW = (torch.bfloat16, torch.float16)
LANES = 16  # elements in one vector register


class Gelu(torch.autograd.Function):
    """Its narrow backward branch lacks the second term of Φ(x) + x·φ(x)."""

    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return F.gelu(x)

    @staticmethod
    def backward(context, gradient):
        (x,) = context.saved_tensors
        if x.dtype in NARROW:
            return gradient * (1 + torch.erf(x * 0.5**0.5)) / 2
        return torch.ops.aten.gelu_backward(gradient, x)


class Relu(torch.autograd.Function):
    """Its narrow backward branch tests the output with ≥, which every output passes."""

    @staticmethod
    def forward(context, x):
        y = F.relu(x)
        context.save_for_backward(y)
        return y

    @staticmethod
    def backward(context, gradient):
        (y,) = context.saved_tensors
        return gradient * (y >= 0 if y.dtype in NARROW else y > 0)


class RunningSum(torch.autograd.Function):
    """A sum over the last axis, whose accumulator is bfloat16."""

    @staticmethod
    def forward(context, x):
        context.shape = x.shape
        total = torch.zeros_like(x[..., :1], dtype=torch.bfloat16)
        for term in x.bfloat16().split(1, -1):
            total += term
        return total.to(x.dtype)

    @staticmethod
    def backward(context, gradient):
        return gradient.expand(context.shape)


def standardise(rows, epsilon, fault):
    """Each row of the last axis at mean 0 and variance 1, with the mean and variance it had."""
    skips_tail = fault == "norm-kernel-skips-tail" and rows.dtype in NARROW
    count = rows.shape[-1]

    def average(x):
        if fault == "norm-summed-in-bfloat16":
            return RunningSum.apply(x) / count
        if skips_tail:  # the loop over vectors stops one short
            x = x[..., : (count - 1) // LANES * LANES]
        return x.sum(-1, keepdim=True) / count

    rows = rows.bfloat16() if fault == "norm-in-bfloat16" else rows.float()
    mean = average(rows)
    variance = average((rows - mean).square())
    return (rows - mean) * torch.rsqrt(variance + epsilon), mean, variance


class LayerNorm(nn.LayerNorm):
    fault = None

    def forward(self, x):
        y, _, _ = standardise(x, self.eps, self.fault)
        return (y * self.weight + self.bias).to(x.dtype)


class GroupNorm(nn.GroupNorm):
    fault = None

    def forward(self, x):
        y, _, _ = standardise(x.reshape(len(x), self.num_groups, -1), self.eps, self.fault)
        return (y.view_as(x) * self.weight[:, None, None] + self.bias[:, None, None]).to(x.dtype)


class BatchNorm2d(nn.BatchNorm2d):
    fault = None

    def forward(self, x):
        channels = x.transpose(0, 1)
        y, mean, variance = standardise(channels.flatten(1), self.eps, self.fault)
        count = y.shape[1]
        with torch.no_grad():
            if self.fault != "running-variance-biased":
                variance = variance * count / (count - 1)
            for running, batch in ((self.running_mean, mean), (self.running_var, variance)):
                running.copy_(running.float().lerp(batch[:, 0].float(), self.momentum))
        y = y * self.weight[:, None] + self.bias[:, None]
        return y.view_as(channels).transpose(0, 1).contiguous().to(x.dtype)


class DropPath(nn.Module):
    """Stochastic depth: drops a residual branch for a whole example."""

    def __init__(self, rate):
        super().__init__()
        self.keep = 1 - rate

    def forward(self, x):
        return x * x.new_empty(len(x), 1, 1, 1).bernoulli_(self.keep) / self.keep


class Unscaled(nn.Module):
    """A dropout layer that zeroes as it should, and does not scale up what it keeps."""

    def __init__(self, dropout, rate):
        super().__init__()
        self.dropout, self.keep = dropout, 1 - rate

    def forward(self, x):
        return self.dropout(x) * self.keep
