"""Held-out faults for the ResNet in Flax."""

from benchmarks.planted.edits import after, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.resnet_flax import SGD, only

PLACE = [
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
]

LOOP = [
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
]
