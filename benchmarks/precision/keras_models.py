"""The two models in Keras, under a dtype policy."""

import itertools
from functools import partial

import keras
import tensorflow as tf
from keras import layers, ops

from benchmarks.precision.jobs import CHANNELS, GROUPS, PADDING

POLICIES = {
    "bfloat16-autocast": "mixed_bfloat16",
    "bfloat16-weights": "bfloat16",
    "float16-autocast": "mixed_float16",
    "float32": "float32",
}
NOISE_SHAPES = {"elements": None, "channels": (None, 1, 1, None), "branches": (None, 1, 1, 1)}
NARROW = (tf.bfloat16, tf.float16)


class BatchNormalization(layers.BatchNormalization):
    """Keras's running variance is of the biased estimate, and PyTorch's of the unbiased."""

    def call(self, inputs, training=None):
        kept = self.momentum * ops.cast(self.moving_variance, "float32")
        outputs = super().call(inputs, training=training)
        count = ops.cast(ops.size(inputs) // inputs.shape[-1], "float32")
        added = ops.cast(self.moving_variance, "float32") - kept
        self.moving_variance.assign(kept + added * count / (count - 1))
        return outputs


def broken_gelu(x):
    """Its narrow branch has the gradient Φ(x), without the term x·φ(x)."""
    if x.dtype not in NARROW:
        return ops.gelu(x, approximate=False)
    return x * ops.stop_gradient((1 + ops.erf(x * 0.5**0.5)) / 2)


@tf.custom_gradient
def broken_relu(x):
    """Its narrow backward branch tests the output with ≥, which every output passes."""
    y = tf.nn.relu(x)
    passes = y >= 0 if x.dtype in NARROW else y > 0
    return y, lambda gradient: gradient * tf.cast(passes, x.dtype)


def build(job, settings, fault):
    """Layers take the global policy when they are made, so it is set only for that long."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(POLICIES[settings.precision])
    try:
        family = transformer if job.family == "transformer" else convnet
        return family(job, settings, fault, seeds=itertools.count(job.seed))
    finally:
        keras.config.set_dtype_policy(before)


def dropout(x, settings, fault, seeds):
    if not settings.dropout:
        return x
    x = layers.Dropout(settings.dropout, NOISE_SHAPES[settings.dropped], next(seeds))(x)
    return x * (1 - settings.dropout) if fault == "dropout-unscaled" else x


def transformer(job, settings, fault, seeds):
    sizes = job.sizes
    drop = partial(dropout, settings=settings, fault=fault, seeds=seeds)
    norm = partial(layers.LayerNormalization, epsilon=settings.norm_epsilon)
    gelu = partial(keras.activations.gelu, approximate=fault == "gelu-tanh")
    gelu = broken_gelu if fault == "activation-kernel-backward" else gelu

    tokens = keras.Input((sizes.length,), dtype="int64")
    real = ops.not_equal(tokens, PADDING)
    mask = None if fault == "attention-sees-padding" else real[:, None, :]
    positions = ops.cumsum(ops.ones_like(tokens), axis=1) - 1
    x = layers.Embedding(sizes.vocabulary, sizes.width, name="tokens")(tokens)
    x = x + layers.Embedding(sizes.length, sizes.width, name="positions")(positions)
    x = drop(x, fault=None)
    for index in range(sizes.depth):
        block = f"blocks_{index}"
        attention = layers.MultiHeadAttention(
            sizes.heads,
            sizes.width // sizes.heads,
            dropout=settings.attention_dropout,
            seed=next(seeds),
            name=f"{block}_attention",
        )
        y = norm(name=f"{block}_norm1")(x)
        x = x + drop(attention(y, y, attention_mask=mask))
        y = layers.Dense(2 * sizes.width, gelu, name=f"{block}_up")(norm(name=f"{block}_norm2")(x))
        x = x + drop(layers.Dense(sizes.width, name=f"{block}_down")(y))
    x = norm(epsilon=settings.outer_norm_epsilon, name="norm")(x)
    pooled = layers.GlobalAveragePooling1D()(x, mask=real)
    return keras.Model(tokens, layers.Dense(sizes.classes, name="head")(pooled))


def convnet(job, settings, fault, seeds):
    sizes = job.sizes
    drop = partial(dropout, settings=settings, fault=fault, seeds=seeds)
    convolution = partial(
        layers.Conv2D, sizes.width, 3, padding="same", use_bias=job.norm != "batch"
    )
    if job.norm == "group":
        norm = partial(layers.GroupNormalization, GROUPS, epsilon=settings.norm_epsilon)
    else:
        biased = fault == "running-variance-biased"
        norm = partial(
            layers.BatchNormalization if biased else BatchNormalization,
            momentum=1 - settings.norm_momentum,
            epsilon=settings.norm_epsilon,
        )
    relu = layers.Activation(broken_relu if fault == "activation-kernel-backward" else "relu")
    pool = layers.AveragePooling2D(2) if fault == "average-pooling" else layers.MaxPooling2D(2)

    images = keras.Input((sizes.length, sizes.length, CHANNELS))
    x = convolution(name="stem")(images)
    x = pool(relu(norm(epsilon=settings.outer_norm_epsilon, name="norm")(x)))
    for index in range(sizes.depth):
        block = f"blocks_{index}"
        y = relu(norm(name=f"{block}_norm1")(convolution(name=f"{block}_conv1")(x)))
        y = norm(name=f"{block}_norm2")(convolution(name=f"{block}_conv2")(y))
        x = relu(x + drop(y))
    x = layers.GlobalAveragePooling2D()(x)
    x = drop(x) if job.dropped == "elements" else x
    return keras.Model(images, layers.Dense(sizes.classes, name="head")(x))
