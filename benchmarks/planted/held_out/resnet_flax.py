"""Held-out faults for the ResNet in Flax."""

from benchmarks.planted.edits import after, before, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.resnet_flax import SGD, only

PLACE = [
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
]

LOOP = [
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
]
