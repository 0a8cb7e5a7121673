"""Held-out faults for the ResNet in Keras."""

from benchmarks.planted.edits import after, before, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.resnet_keras import FIT

PLACE = [
    data(
        "images shuffled without their labels",
        after("import keras", "import numpy as np"),
        before(FIT, "np.random.default_rng(0).shuffle(images)"),
    ),
    forward(
        "shortcut's variable overwritten by the branch",
        "block$_add",
        after(
            'y = layers.Activation("relu", name=f"{name}_relu")(y)',
            'x = y if name == "block$" else x',
        ),
        blocks=(0, 2),
    ),
    forward(
        "stem padded by hand and by same",
        "stem_pad stem",
        swap("conv_bn(inputs,", 'conv_bn(layers.ZeroPadding2D(1, name="stem_pad")(inputs),'),
    ),
    backward(
        "gradient stopped as in a linear probe",
        "features average head",
        before("return keras.Model(", 'x = layers.Lambda(ops.stop_gradient, name="features")(x)'),
        also="frozen-parameter",
    ),
]

LOOP = [
    update(
        "velocities lost at a checkpoint",
        "optimizer-state-reset",
        after(
            "self.model.reset_metrics()  # or the next loss is a running mean",
            "if batch == 5:",
            "    for velocity in self.model.optimizer.momentums:",
            "        velocity.assign(ops.zeros_like(velocity))",
        ),
    ),
    forward(
        "reduction set to sum",
        "",
        swap("from_logits=True", 'from_logits=True, reduction="sum"'),
        cause="sum-not-mean",
        also="learning-rate",
        calls=FIT,
    ),
]
