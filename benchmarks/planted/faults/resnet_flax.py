"""Faults for the ResNet in Flax."""

from functools import partial

from benchmarks.planted.edits import after, before, delete, swap, swap_if
from benchmarks.planted.fault import backward, data, forward, update

only = partial(swap_if, when='self.name == "block$"')
SGD, DECAY = "optax.sgd(schedule, momentum=0.9),", "optax.add_decayed_weights(5e-3),"

POOL = "x = nn.max_pool(x, (3, 3), (2, 2), padding=((1, 1), (1, 1)))"

CUSTOM_RELU = """@jax.custom_vjp
def relu(z):
    return jnp.maximum(z, 0)


relu.defvjp(lambda z: (relu(z), z), lambda z, gradient: (gradient * (gradient > 0),))

"""

PLACE = [
    forward("swish for ReLU", "block$", only("nn.relu(y)", "nn.swish(y)")),
    forward(
        "SAME padding with a stride",
        "block$/conv1",
        swap("padding=1", 'padding="SAME" if self.name == "block$" else 1', on='conv("conv1"'),
        calls="return nn.Conv(",
        blocks=(1, 3),
    ),
    forward(
        "circular padding",
        "block$/conv2",
        swap("padding=1", 'padding="CIRCULAR" if self.name == "block$" else 1', on='conv("conv2"'),
        calls="return nn.Conv(",
    ),
    forward(
        "norm's epsilon",
        "block$/bn1",
        swap('name="bn1"', 'epsilon=1e-3 if self.name == "block$" else 1e-5, name="bn1"'),
    ),
    forward("residual missing", "block$", only("y + x", "y"), blocks=(0, 2)),
    forward("pool with SAME padding", "", swap("padding=((1, 1), (1, 1))", 'padding="SAME"')),
    forward("sum for the spatial mean", "", swap("x.mean(axis=(1, 2))", "x.sum(axis=(1, 2))")),
    backward(
        "gradient stopped on the shortcut",
        "block$",
        only("y + x", "y + jax.lax.stop_gradient(x)"),
        blocks=(0, 2),
    ),
    backward(
        "straight-through ReLU",
        "block$",
        only("nn.relu(y)", "y + jax.lax.stop_gradient(jnp.maximum(y, 0) - y)"),
    ),
    data(
        "not divided by the deviation", swap("(images / 255 - MEAN) / STD", "images / 255 - MEAN")
    ),
    data("height and width swapped", swap("(images / 255", "(images.swapaxes(1, 2) / 255")),
    data("constants in BGR order", swap("- MEAN) / STD", "- MEAN[::-1]) / STD[::-1]")),
    forward(
        "stem not padded", "stem", swap("nn.Conv(8, (3, 3),", 'nn.Conv(8, (3, 3), 1, "VALID",')
    ),
    forward("ReLU after the second norm too", "block$", only("y + x", "nn.relu(y) + x")),
    forward(
        "convolutions in bfloat16",
        "block$/conv1",
        before(
            "return nn.Conv(",
            'options["dtype"] = jnp.bfloat16 if self.name == "block$" else jnp.float32',
        ),
        also="lower-precision",
        calls="return nn.Conv(",
    ),
    backward(
        "gradient stopped as in a linear probe",
        "head block3 ",  # the last is the model itself
        swap("x.mean(axis=(1, 2))", "jax.lax.stop_gradient(x.mean(axis=(1, 2)))"),
        also="frozen-parameter",
    ),
    data("channels in BGR order", swap("(images / 255", "(images[..., ::-1] / 255")),
    forward(
        "stem's ReLU missing",
        "stem_bn ",  # the last is the model itself
        swap(
            'nn.relu(BatchNorm(not train, name="stem_bn")(x))',
            'BatchNorm(not train, name="stem_bn")(x)',
        ),
    ),
    forward(
        "stride on the second convolution",
        "block$/conv1 block$/conv2",
        only("self.stride", "1", on='conv("conv1"'),
        swap("3, 1,", '3, self.stride if self.name == "block$" else 1,', on='conv("conv2"'),
        calls="return nn.Conv(",
        blocks=(1, 3),
    ),
    backward(
        "gradient stopped at the batch's statistics",
        "block$/bn2",
        after(
            "y = super().__call__(x)",
            'if self.path == ("block$", "bn2") and not self.use_running_average:',
            "    mean, var = jax.lax.stop_gradient((x.mean((0, 1, 2)), x.var((0, 1, 2))))",
            '    scale, bias = (self.get_variable("params", key) for key in ("scale", "bias"))',
            "    y = (x - mean) * jax.lax.rsqrt(var + self.epsilon) * scale + bias",
        ),
        calls='name="bn2"',
    ),
    data(
        "images cached in half precision",
        swap(
            "(images / 255 - MEAN) / STD",
            '((images / 255 - MEAN) / STD).astype("float16").astype("float32")',
        ),
        also="lower-precision",
    ),
    forward("pool left at Flax's stride of one", "", swap("(3, 3), (2, 2),", "(3, 3),")),
    forward(
        "convolution, ReLU, then norm",
        "block$ block$/bn1",
        swap('name="bn1")(y)', 'name="bn1")(nn.relu(y) if self.name == "block$" else y)'),
        swap("y = nn.relu(y)", 'y = y if self.name == "block$" else nn.relu(y)'),
    ),
    backward(
        "gradient stopped on the branch",
        "block$ block$/bn2",
        only("y + x", "jax.lax.stop_gradient(y) + x"),
        also="frozen-parameter",
    ),
    data(
        "each image standardised by itself",
        before(
            "return (images / 255",
            "mean = images.mean((1, 2, 3), keepdims=True)",
            "std = images.std((1, 2, 3), keepdims=True)",
        ),
        swap("(images / 255 - MEAN) / STD", "(images - mean) / std"),
    ),
    forward(
        "stem pooled before its norm",
        "stem_bn ",  # the last is the model itself
        delete(POOL),
        before("x = nn.relu(BatchNorm(", POOL),
        calls='name="stem_bn"',
    ),
    forward(
        "loss averaged over the classes too",
        "",
        swap(
            "optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()",
            "-jnp.mean(nn.one_hot(labels, CLASSES) * nn.log_softmax(logits))",
        ),
        also="learning-rate loss-scale",
        calls="return cross_entropy(logits",
    ),
    backward(
        "custom ReLU masks by the gradient's sign",
        "block$",
        only("nn.relu(y)", "relu(y)"),
        before("class Block(nn.Module):", CUSTOM_RELU),
    ),
]

LOOP = [
    update("Nesterov", "nesterov", swap("momentum=0.9", "momentum=0.9, nesterov=True")),
    update(
        "rate inside the velocity",
        "momentum-rate",
        swap(SGD, "optax.sgd(schedule),\noptax.trace(0.9),"),
    ),
    update(
        "decay after the momentum",
        "decoupled-decay",
        delete(DECAY),
        swap(SGD, f"optax.trace(0.9),\n{DECAY}\noptax.scale_by_learning_rate(schedule),"),
    ),
    update(
        "only kernels decayed",
        "decay-strength",
        swap("5e-3", "5e-3, lambda ps: jax.tree.map(lambda p: p.ndim > 1, ps)"),
        also="l2-strength l2-on-bias",
    ),
    update(
        "linear for cosine",
        "schedule",
        swap("cosine_decay_schedule(0.02,", "linear_schedule(0.02, 0.0,"),
    ),
    update("clipping added", "gradient-clipping", before(DECAY, "optax.clip_by_global_norm(2.0),")),
    update(
        "new state thrown away",
        "optimizer-state-reset",
        swap("updates, state =", "updates, _ ="),
        also="schedule",
    ),
    forward(
        "summed loss",
        "",
        swap("labels).mean()", "labels).sum()"),
        cause="sum-not-mean",
        also="learning-rate",
    ),
    forward(
        "default norm momentum",
        "stem_bn",
        swap("momentum: float = 0.9", "momentum: float = 0.99"),
        cause="norm-momentum",
        calls='name="stem_bn"',
    ),
    forward(
        "biased running variance",
        "block$/bn2",
        only("BatchNorm", "nn.BatchNorm", on='name="bn2"'),
        swap('name="bn2"', 'momentum=0.9, name="bn2"'),
        cause="norm-variance",
    ),
    forward(
        "trained in evaluation mode",
        "stem_bn",
        swap("train=True", "train=False", on="mutable="),
        cause="eval-mode",
    ),
    data(
        "batches overlap",
        swap("slice(step * BATCH, (step + 1) * BATCH)", "slice(step, step + BATCH)"),
    ),
    update(
        "decay chained after the rate",
        "decoupled-decay",
        delete(DECAY),
        after(SGD, DECAY),
        also="decay-strength l2-strength",
    ),
    forward(
        "new running statistics thrown away",
        "stem_bn",
        swap("(loss, stats), grads", "(loss, _), grads"),
        cause="norm-momentum",
        also="frozen-parameter",
    ),
    update(
        "ema for trace",
        "momentum-average",
        swap(SGD, "optax.ema(0.9, debias=False),\noptax.scale_by_learning_rate(schedule),"),
    ),
    update(
        "scaled by the schedule without the minus",
        "gradient-sign",
        swap(SGD, "optax.trace(0.9),\noptax.scale_by_schedule(schedule),"),
        also="learning-rate",
    ),
    update(
        "stem's updates masked to zero",
        "frozen-parameter",
        after(
            SGD, 'optax.masked(optax.set_to_zero(), lambda ps: {key: key == "stem" for key in ps}),'
        ),
    ),
    forward(
        "loss computed again after the update",
        "",
        before(
            "return optax.apply_updates(",
            "loss, _ = objective(optax.apply_updates(params, updates))",
        ),
        cause="loss-after-update",
        also="loss-logging",
    ),
    update(
        "rate scaled by the batch over 256",
        "learning-rate",
        swap("(0.02,", "(0.02 * BATCH / 256,"),
        also="schedule",
    ),
    forward(
        "shortcuts' norms always use their running averages",
        "block1/down_bn",
        swap("not train", "use_running_average=True", on='name="down_bn"'),
        cause="eval-mode",
    ),
]
