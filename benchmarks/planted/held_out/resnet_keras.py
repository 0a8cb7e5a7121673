"""Held-out faults for the ResNet in Keras."""

from benchmarks.planted.edits import after, before, delete, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.resnet_keras import ADD, only

GUIDED_RELU = """@tf.custom_gradient
def guided_relu(z):
    def backward(gradient):
        return tf.nn.relu(gradient) * tf.cast(z > 0, z.dtype)

    return tf.nn.relu(z), backward

"""

PLACE = [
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
]

LOOP = [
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
]
