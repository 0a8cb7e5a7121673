"""The two models in PyTorch. With no variant and no fault they are the reference's."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from benchmarks.precision import torch_kernels
from benchmarks.precision.jobs import CHANNELS, GROUPS, PADDING, Job
from benchmarks.precision.settings import Settings


@dataclass(frozen=True)
class Parts:
    """Chooses layers while a model is built, so that a compiled `forward` never sees a fault."""

    job: Job
    settings: Settings
    variant: str | None
    fault: str | None

    def norm(self, epsilon):
        library = torch_kernels if self.variant == "handwritten-norms" else nn
        width = self.job.sizes.width
        if self.job.norm == "layer":
            norm = library.LayerNorm(width, epsilon)
        elif self.job.norm == "group":
            norm = library.GroupNorm(GROUPS, width, epsilon)
        else:
            norm = library.BatchNorm2d(width, epsilon, self.settings.norm_momentum)
        if library is torch_kernels:
            norm.fault = self.fault
        return norm

    def dropout(self):
        rate = self.settings.dropout
        if not rate:
            return nn.Identity()
        kinds = {"elements": nn.Dropout, "channels": nn.Dropout2d}
        layer = kinds.get(self.settings.dropped, torch_kernels.DropPath)(rate)
        return torch_kernels.Unscaled(layer, rate) if self.fault == "dropout-unscaled" else layer

    def activation(self):
        text = self.job.family == "transformer"
        if self.fault == "activation-kernel-backward":
            return (torch_kernels.Gelu if text else torch_kernels.Relu).apply
        return nn.GELU("tanh" if self.fault == "gelu-tanh" else "none") if text else nn.ReLU()

    def convolution(self, inputs):
        return nn.Conv2d(inputs, self.job.sizes.width, 3, padding=1, bias=self.job.norm != "batch")


class Blocks(nn.ModuleList):
    def __init__(self, block, parts):
        super().__init__(block(parts) for _ in range(parts.job.sizes.depth))
        self.checkpointing = parts.variant == "checkpointing"

    def forward(self, x, *rest):
        for block in self:
            if self.checkpointing:
                x = checkpoint(block, x, *rest, use_reentrant=False)
            else:
                x = block(x, *rest)
        return x


class Attention(nn.Module):
    def __init__(self, parts):
        super().__init__()
        width, self.heads = parts.job.sizes.width, parts.job.sizes.heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.dropout = nn.Dropout(parts.settings.attention_dropout)
        by_width = parts.fault == "attention-scaled-by-width"
        self.scale = (width if by_width else width // self.heads) ** -0.5
        self.sdpa = parts.variant == "sdpa"
        self.sees_padding = parts.fault == "attention-sees-padding"
        self.shifted = parts.fault == "softmax-shifted-by-mask"
        self.narrow_softmax = parts.fault == "softmax-in-bfloat16"

    def forward(self, x, real):
        query, key, value = (
            projection(x).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for projection in (self.query, self.key, self.value)
        )
        mask = (torch.ones_like(real) if self.sees_padding else real)[:, None, None, :]
        if self.sdpa:
            mixed = F.scaled_dot_product_attention(
                query, key, value, mask, self.dropout.p, scale=self.scale
            )
        else:
            weights = self.softmax(query @ key.mT * self.scale, mask)
            mixed = self.dropout(weights.to(value.dtype)) @ value
        return self.out(mixed.transpose(1, 2).flatten(2))

    def softmax(self, scores, mask):
        if self.shifted:  # raising the real tokens is lowering the padding, but for the rounding
            scores = scores + 1e4 * mask.to(scores.dtype)
        else:
            scores = scores.masked_fill(~mask, -torch.inf)
        return (scores.bfloat16() if self.narrow_softmax else scores.float()).softmax(-1)


class EncoderBlock(nn.Module):
    def __init__(self, parts):
        super().__init__()
        width = parts.job.sizes.width
        self.norm1 = parts.norm(parts.settings.norm_epsilon)
        self.attention = Attention(parts)
        self.norm2 = parts.norm(parts.settings.norm_epsilon)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.activation, self.dropout = parts.activation(), parts.dropout()

    def forward(self, x, real):
        x = x + self.dropout(self.attention(self.norm1(x), real))
        return x + self.dropout(self.down(self.activation(self.up(self.norm2(x)))))


class Transformer(nn.Module):
    def __init__(self, parts):
        super().__init__()
        sizes = parts.job.sizes
        self.tokens = nn.Embedding(sizes.vocabulary, sizes.width)
        self.positions = nn.Embedding(sizes.length, sizes.width)
        # Were this one unscaled too, the whole stream would shrink, and the norms would undo it.
        self.dropout = nn.Dropout(parts.settings.dropout)
        self.blocks = Blocks(EncoderBlock, parts)
        self.norm = parts.norm(parts.settings.outer_norm_epsilon)
        self.head = nn.Linear(sizes.width, sizes.classes)

    def forward(self, tokens):
        real = tokens != PADDING
        places = torch.arange(tokens.shape[1], device=tokens.device)
        x = self.dropout(self.tokens(tokens) + self.positions(places))
        x = self.norm(self.blocks(x, real))
        return self.head((x * real[..., None]).sum(1) / real.sum(1, keepdim=True))


class ResidualBlock(nn.Module):
    def __init__(self, parts):
        super().__init__()
        self.conv1 = parts.convolution(parts.job.sizes.width)
        self.norm1 = parts.norm(parts.settings.norm_epsilon)
        self.conv2 = parts.convolution(parts.job.sizes.width)
        self.norm2 = parts.norm(parts.settings.norm_epsilon)
        self.activation, self.dropout = parts.activation(), parts.dropout()

    def forward(self, x):
        branch = self.norm2(self.conv2(self.activation(self.norm1(self.conv1(x)))))
        return self.activation(x + self.dropout(branch))


class Convnet(nn.Module):
    def __init__(self, parts):
        super().__init__()
        self.stem = parts.convolution(CHANNELS)
        self.norm = parts.norm(parts.settings.outer_norm_epsilon)
        self.activation = parts.activation()
        self.pool = nn.AvgPool2d(2) if parts.fault == "average-pooling" else nn.MaxPool2d(2)
        self.blocks = Blocks(ResidualBlock, parts)
        self.dropout = parts.dropout() if parts.job.dropped == "elements" else nn.Identity()
        self.head = nn.Linear(parts.job.sizes.width, parts.job.sizes.classes)

    def forward(self, images):
        x = self.blocks(self.pool(self.activation(self.norm(self.stem(images)))))
        return self.head(self.dropout(x.mean((2, 3))))
