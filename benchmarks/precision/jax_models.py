"""The two models in Flax, with `dtype` for the arithmetic and `param_dtype` for the weights."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from benchmarks.precision.jobs import GROUPS, PADDING, Job
from benchmarks.precision.settings import Settings

DTYPES = {
    "bfloat16-autocast": {"dtype": jnp.bfloat16, "param_dtype": jnp.float32},
    "bfloat16-weights": {"dtype": jnp.bfloat16, "param_dtype": jnp.bfloat16},
    "float16-autocast": {"dtype": jnp.float16, "param_dtype": jnp.float32},
    "float32": {"dtype": jnp.float32, "param_dtype": jnp.float32},
}
SHARED_AXES = {"elements": (), "channels": (1, 2), "branches": (1, 2, 3)}
NARROW = (jnp.bfloat16, jnp.float16)


class BiasedConv(nn.Conv):
    """Adds its bias in float32.

    On the CPU, XLA sums a narrow bias's gradient in the narrow format, which over all the pixels
    of a batch is several times less accurate than PyTorch.
    """

    use_bias: bool = False

    @nn.compact
    def __call__(self, x):
        y = super().__call__(x)
        bias = self.param("bias", self.bias_init, (self.features,), self.param_dtype)
        return (y + bias.astype(jnp.float32)).astype(y.dtype)


class BatchNorm(nn.BatchNorm):
    """Flax's running variance is of the biased estimate, and PyTorch's of the unbiased."""

    def __call__(self, x):
        before = self.get_variable("batch_stats", "var")
        y = super().__call__(x)
        if not self.is_initializing():
            kept, count = self.momentum * before, x.size // x.shape[-1]
            added = self.get_variable("batch_stats", "var") - kept
            self.put_variable("batch_stats", "var", kept + added * count / (count - 1))
        return y


def broken_gelu(x):
    """Its narrow branch has the gradient Φ(x), without the term x·φ(x)."""
    if x.dtype not in NARROW:
        return nn.gelu(x, approximate=False)
    return x * jax.lax.stop_gradient((1 + jax.lax.erf(x * 0.5**0.5)) / 2)


@jax.custom_gradient
def broken_relu(x):
    """Its narrow backward branch tests the output with ≥, which every output passes."""
    y = nn.relu(x)
    passes = y >= 0 if x.dtype in NARROW else y > 0
    return y, lambda gradient: gradient * passes


def dropout(x, settings, fault):
    x = nn.Dropout(settings.dropout, SHARED_AXES[settings.dropped], deterministic=False)(x)
    return x * (1 - settings.dropout) if fault == "dropout-unscaled" else x


class Transformer(nn.Module):
    job: Job
    settings: Settings
    fault: str | None

    @nn.compact
    def __call__(self, tokens):
        sizes, settings, fault = self.job.sizes, self.settings, self.fault
        dtypes = DTYPES[settings.precision]
        drop = partial(dropout, settings=settings, fault=fault)
        dense = partial(nn.Dense, **dtypes)
        embed = partial(nn.Embed, features=sizes.width, **dtypes)
        norm = partial(nn.LayerNorm, epsilon=settings.norm_epsilon, **dtypes)
        gelu = partial(nn.gelu, approximate=fault == "gelu-tanh")
        gelu = broken_gelu if fault == "activation-kernel-backward" else gelu

        real = tokens != PADDING
        mask = None if fault == "attention-sees-padding" else real[:, None, None, :]
        x = embed(sizes.vocabulary, name="tokens")(tokens)
        x = drop(x + embed(sizes.length, name="positions")(jnp.arange(sizes.length)), fault=None)
        for index in range(sizes.depth):
            block = f"blocks_{index}"
            attention = nn.MultiHeadDotProductAttention(
                sizes.heads,
                dropout_rate=settings.attention_dropout,
                # By default Flax shares one mask among all examples and heads.
                broadcast_dropout=fault == "attention-dropout-broadcast",
                deterministic=False,
                name=f"{block}_attention",
                **dtypes,
            )
            x = x + drop(attention(norm(name=f"{block}_norm1")(x), mask=mask))
            y = gelu(dense(2 * sizes.width, name=f"{block}_up")(norm(name=f"{block}_norm2")(x)))
            x = x + drop(dense(sizes.width, name=f"{block}_down")(y))
        x = norm(epsilon=settings.outer_norm_epsilon, name="norm")(x)
        return dense(sizes.classes, name="head")(x.mean(1, where=real[..., None]))


class Convnet(nn.Module):
    job: Job
    settings: Settings
    fault: str | None

    @nn.compact
    def __call__(self, images):
        job, settings, fault = self.job, self.settings, self.fault
        dtypes = DTYPES[settings.precision]
        drop = partial(dropout, settings=settings, fault=fault)
        conv = partial(nn.Conv, use_bias=False) if job.norm == "batch" else BiasedConv
        convolution = partial(conv, job.sizes.width, (3, 3), **dtypes)
        if job.norm == "group":
            norm = partial(nn.GroupNorm, GROUPS)
        else:
            layer = nn.BatchNorm if fault == "running-variance-biased" else BatchNorm
            norm = partial(layer, use_running_average=False, momentum=1 - settings.norm_momentum)
        norm = partial(norm, epsilon=settings.norm_epsilon, **dtypes)
        relu = broken_relu if fault == "activation-kernel-backward" else nn.relu
        pool = nn.avg_pool if fault == "average-pooling" else nn.max_pool

        x = convolution(name="stem")(images)
        x = pool(relu(norm(epsilon=settings.outer_norm_epsilon, name="norm")(x)), (2, 2), (2, 2))
        for index in range(job.sizes.depth):
            block = f"blocks_{index}"
            y = relu(norm(name=f"{block}_norm1")(convolution(name=f"{block}_conv1")(x)))
            y = norm(name=f"{block}_norm2")(convolution(name=f"{block}_conv2")(y))
            x = relu(x + drop(y))
        x = x.mean((1, 2))
        x = drop(x) if job.dropped == "elements" else x
        return nn.Dense(job.sizes.classes, name="head", **dtypes)(x)
