"""Held-out faults for the ResNet in Keras."""

from benchmarks.planted.edits import after, swap
from benchmarks.planted.fault import data, forward, update

PLACE = [
    data(
        "fit shuffles by default",
        swap("shuffle=False, ", ""),
        after("model.compile(optimizer, loss)", "keras.utils.set_random_seed(0)"),
    ),
    forward(
        'a strided convolution pads as "same"',
        "block$_conv1",
        swap("stride > 1 and size > 1:", 'stride > 1 and size > 1 and name != "block$_conv1":'),
        calls="layers.Conv2D(",
        blocks=(1, 3),
    ),
    forward(
        "batch norm keeps Keras's epsilon",
        "stem_bn",
        swap("epsilon=1e-5, ", ""),
    ),
    forward(
        "the loss takes the logits for probabilities",
        "",
        swap("from_logits=True", ""),
        also="clipped-probability",
        calls="model.compile(",
    ),
]
LOOP = [
    update(
        "batch norm's momentum is copied from PyTorch",
        "norm-momentum",
        swap("BatchNorm(momentum=0.9", "BatchNorm(momentum=0.1"),
    ),
    update(
        "Keras's own SGD is given weight_decay",
        "decoupled-decay",
        swap(
            "TorchSGD(schedule, momentum=0.9)",
            "keras.optimizers.SGD(schedule, momentum=0.9, weight_decay=5e-3)",
        ),
        also="momentum-rate",
    ),
]
