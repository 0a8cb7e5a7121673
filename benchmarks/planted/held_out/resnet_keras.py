"""Held-out faults for the ResNet in Keras."""

from benchmarks.planted.edits import after, before, swap, swap_if
from benchmarks.planted.fault import backward, data, forward

CLIP_GRADIENT = """@tf.custom_gradient
def clip_gradient(y):
    return tf.identity(y), lambda gradient: tf.clip_by_norm(gradient, 0.1)

"""

PLACE = [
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
