"""Faults for the ResNet in Keras."""

from functools import partial

from benchmarks.planted.edits import after, before, delete, swap, swap_if
from benchmarks.planted.fault import backward, data, forward, update

only = partial(swap_if, when='name == "block$"')
FIT = "model.fit("
ADD = 'y = layers.Add(name=f"{name}_add")([y, x])'
VELOCITY = "self.momentum * velocity + gradient"

GUIDED_RELU = """@tf.custom_gradient
def guided_relu(z):
    def backward(gradient):
        return tf.nn.relu(gradient) * tf.cast(z > 0, z.dtype)

    return tf.nn.relu(z), backward

"""

CLIP_GRADIENT = """@tf.custom_gradient
def clip_gradient(y):
    return tf.identity(y), lambda gradient: tf.clip_by_norm(gradient, 0.1)

"""

PLACE = [
    forward("ELU for ReLU", "block$_relu", only('"relu"', '"elu"', on='{name}_relu"')),
    forward("no ReLU after the sum", "block$_out", only('"relu"', '"linear"', on='{name}_out"')),
    forward(
        "default epsilon", "block$_conv2_bn", swap_if("1e-5", "1e-3", when='name == "block$_conv2"')
    ),
    forward(
        "padded as Keras's same",
        "block$_conv1_pad block$_conv1",
        swap(
            "ZeroPadding2D(1,",
            'ZeroPadding2D(((0, 1), (0, 1)) if name == "block$_conv1" else 1,',
            on="{name}_pad",
        ),
        blocks=(1, 3),
    ),
    forward("Average for Add", "block$_add", only("layers.Add", "layers.Average")),
    forward("residual doubled", "block$_add", only("[y, x]", "[y, x, x]")),
    forward(
        "activation in the convolution",
        "block$_conv2",
        swap(
            "use_bias=False",
            'activation="relu" if name == "block$_conv2" else None, use_bias=False',
        ),
    ),
    forward("average pool in the stem", "pool", swap("MaxPooling2D", "AveragePooling2D")),
    forward(
        "global max for the mean", "average", swap("GlobalAveragePooling2D", "GlobalMaxPooling2D")
    ),
    forward(
        "sigmoid on the logits",
        "head",
        swap("Dense(CLASSES,", "Dense(CLASSES, activation=lambda z: 1 / (1 + ops.exp(-z)),"),
        also="double-sigmoid",
    ),
    backward(
        "gradient stopped on the shortcut",
        "block$_skip block$_add",
        before(
            ADD,
            'if name == "block$":',
            '    x = layers.Lambda(ops.stop_gradient, name=f"{name}_skip")(x)',
        ),
        blocks=(0, 2),
    ),
    data("scaled to [-1, 1]", swap("(images / 255 - MEAN) / STD", "images / 127.5 - 1")),
    data(
        "standardised by the data's own statistics",
        swap(
            "(images / 255 - MEAN) / STD",
            "(images - images.mean((0, 1, 2))) / images.std((0, 1, 2))",
        ),
    ),
    forward(
        "default pool size",
        "pool pool_pad",
        delete('x = layers.ZeroPadding2D(1, name="pool_pad")(x)'),
        swap("MaxPooling2D(3, 2, ", "MaxPooling2D("),
    ),
    forward(
        "ReLU on the projected shortcut",
        "block$_down_relu block$_add",
        after(
            'x = conv_bn(x, filters, 1, stride, f"{name}_down")',
            'if name == "block$":',
            '    x = layers.ReLU(name=f"{name}_down_relu")(x)',
        ),
        blocks=(1, 3),
    ),
    forward(
        "logits taken for probabilities",
        "",
        swap("from_logits=True", ""),
        also="clipped-probability",
        calls=FIT,
    ),
    backward(
        "gradient stopped at the batch's statistics",
        "block$_conv1_bn",
        before(
            "def call(self, inputs, training=None):",
            "def _moments(self, inputs, mask):",
            "    mean, variance = super()._moments(inputs, mask)",
            '    if self.name == "block$_conv1_bn":',
            "        mean, variance = ops.stop_gradient(mean), ops.stop_gradient(variance)",
            "    return mean, variance",
            "",
        ),
    ),
    data(
        "Keras's preprocess_input for ResNet",
        swap("(images / 255 - MEAN) / STD", "keras.applications.resnet.preprocess_input(images)"),
    ),
    forward(
        "pool padded as Keras's same",
        "pool pool_pad",
        delete('x = layers.ZeroPadding2D(1, name="pool_pad")(x)'),
        swap("MaxPooling2D(3, 2, ", 'MaxPooling2D(3, 2, padding="same", '),
    ),
    forward(
        "ReLU after the second norm too",
        "block$_relu2 block$_add",
        before(ADD, 'if name == "block$":', '    y = layers.ReLU(name=f"{name}_relu2")(y)'),
    ),
    backward(
        "guided backpropagation left on",
        "block$_relu",
        after("import keras", "import tensorflow as tf"),
        before("def conv_bn(", GUIDED_RELU),
        only('"relu"', "guided_relu", on='{name}_relu"'),
    ),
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
    data("divided by 255 twice", before("return (images / 255", "images = images / 255")),
    forward(
        "norm on PyTorch's channel axis",
        "block$_conv1_bn",
        swap("epsilon=1e-5", 'epsilon=1e-5, axis=1 if name == "block$_conv1" else -1'),
        blocks=(0,),  # only there is the height equal to the channels
    ),
    forward(
        "shortcut pooled, as in ResNet-D",
        "block$_down_pool block$_down",
        swap_if("stride", "1", on='f"{name}_down"', when='name == "block$"'),
        before(
            "x = conv_bn(x, filters, 1,",
            'if name == "block$":',
            '    x = layers.AveragePooling2D(stride, name=f"{name}_down_pool")(x)',
        ),
        blocks=(1, 3),
    ),
    backward(
        "layer that clips its gradient left on a branch",
        "block$_clip block$_conv2_bn block$_add",
        after("import keras", "import tensorflow as tf"),
        before("def conv_bn(", CLIP_GRADIENT),
        after(
            'y = conv_bn(y, filters, 3, 1, f"{name}_conv2")',
            'if name == "block$":',
            '    y = layers.Lambda(lambda z: clip_gradient(z), name=f"{name}_clip")(y)',
        ),
        also="gradient-clipping",
    ),
]

LOOP = [
    update(
        "rate inside the velocity",
        "momentum-rate",
        swap(VELOCITY, "self.momentum * velocity + learning_rate * gradient"),
        swap("variable, learning_rate * velocity", "variable, velocity"),
    ),
    update(
        "Nesterov",
        "nesterov",
        swap("learning_rate * velocity", "learning_rate * (gradient + self.momentum * velocity)"),
    ),
    update(
        "Keras's weight_decay for L2",
        "decoupled-decay",
        delete("gradient = gradient + 5e-3 * variable"),
        swap("schedule, momentum=0.9", "schedule, weight_decay=5e-3, momentum=0.9"),
    ),
    update(
        "twice the decay",
        "decay-strength",
        swap("5e-3 * variable", "2 * 5e-3 * variable"),
        also="l2-strength",
    ),
    update(
        "clipnorm added",
        "gradient-clipping",
        swap("TorchSGD(schedule,", "TorchSGD(schedule, clipnorm=1.0,"),
    ),
    update("cosine with a floor", "schedule", swap("0.02, STEPS", "0.02, STEPS, alpha=0.1")),
    update("half the rate", "learning-rate", swap("(0.02,", "(0.01,"), also="schedule"),
    update(
        "one convolution frozen",
        "frozen-parameter",
        before("model.compile(", 'model.get_layer("block$_conv1").trainable = False'),
    ),
    forward(
        "default norm momentum",
        "stem_bn",
        swap("BatchNorm(momentum=0.9, ", "BatchNorm("),
        cause="norm-momentum",
    ),
    forward(
        "biased running variance",
        "stem_bn",
        swap("return BatchNorm(", "return layers.BatchNormalization("),
        cause="norm-variance",
    ),
    forward(
        "running mean logged",
        "",
        delete("self.model.reset_metrics()  # or the next loss is a running mean"),
        cause="loss-logging",
    ),
    forward(
        "dropout added",
        "dropout",
        before("return keras.Model(", 'x = layers.Dropout(0.2, seed=0, name="dropout")(x)'),
        cause="dropout-rate",
    ),
    data(
        "shuffled by fit",
        swap("shuffle=False, ", ""),
        before(FIT, "keras.utils.set_random_seed(0)"),
    ),
    update(
        "velocity as a moving average",
        "momentum-average",
        swap(VELOCITY, "self.momentum * velocity + (1 - self.momentum) * gradient"),
    ),
    update(
        "decay steps counted in images",
        "schedule",
        swap("CosineDecay(0.02, STEPS)", "CosineDecay(0.02, STEPS * BATCH)"),
    ),
    forward(
        "one norm made untrainable, so it infers",
        "block$_conv2_bn",
        before("model.compile(", 'model.get_layer("block$_conv2_bn").trainable = False'),
        cause="eval-mode",
        also="frozen-parameter",
        calls="return BatchNorm(",
    ),
    update(
        "only kernels decayed",
        "decay-strength",
        swap(
            "gradient = gradient + 5e-3 * variable",
            "if len(variable.shape) > 1:\n    gradient = gradient + 5e-3 * variable",
        ),
        also="l2-strength l2-on-bias",
    ),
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
    forward(
        "norm momentum in PyTorch's sense",
        "stem_bn",
        swap("BatchNorm(momentum=0.9", "BatchNorm(momentum=0.1"),
        cause="norm-momentum",
    ),
    forward(
        "regulariser on top of the optimizer's decay",
        "stem ",  # the last is the model itself
        swap("use_bias=False", "use_bias=False, kernel_regularizer=keras.regularizers.L2(5e-3)"),
        cause="decay-strength",
        also="l2-strength",
    ),
]
