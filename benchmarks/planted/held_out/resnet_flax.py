"""Held-out faults for the ResNet in Flax."""

from benchmarks.planted.edits import before, delete, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.resnet_flax import only

POOL = "x = nn.max_pool(x, (3, 3), (2, 2), padding=((1, 1), (1, 1)))"
CUSTOM_RELU = """@jax.custom_vjp
def relu(z):
    return jnp.maximum(z, 0)


relu.defvjp(lambda z: (relu(z), z), lambda z, gradient: (gradient * (gradient > 0),))

"""

PLACE = [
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
