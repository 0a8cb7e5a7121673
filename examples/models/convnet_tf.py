"""A small convolutional network with momentum in TensorFlow: a port of convnet_torch.py.

From this folder:

    lockstep check convnet_tf.py --reference convnet_torch.py
"""

import tensorflow as tf

EPSILON = 1e-5  # PyTorch's default. Keras's is 1e-3.
DECAY = 0.9  # PyTorch's momentum=0.1 weighs the new value, Keras's momentum=0.99 the old one.


def batch_norm(state, maps):
    mean, variance = tf.nn.moments(maps, axes=[0, 1, 2])
    # PyTorch's running variance is the unbiased one. Keras's is not.
    count = maps.shape[:3].num_elements()
    for name, value in {"mean": mean, "var": variance * count / (count - 1)}.items():
        running = state[f"norm.running_{name}"]
        running.assign(DECAY * running + (1 - DECAY) * value)
    offset, scale = state["norm.bias"], state["norm.weight"]
    return tf.nn.batch_normalization(maps, mean, variance, offset, scale, EPSILON)


def objective(state, images, labels):
    # PyTorch's kernels are (outputs, inputs, height, width); these are (height, width, in, out).
    kernel = tf.transpose(state["conv.weight"], [2, 3, 1, 0])
    # "SAME" equals PyTorch's padding=1 here. With a stride of 2 it would pad unevenly.
    maps = tf.nn.conv2d(images, kernel, strides=1, padding="SAME")
    maps = tf.nn.max_pool2d(tf.nn.relu(batch_norm(state, maps)), 2, strides=2, padding="VALID")
    # The dense weights expect PyTorch's order of flattening, with the channels first.
    flat = tf.reshape(tf.transpose(maps, [0, 3, 1, 2]), [len(labels), -1])
    logits = tf.matmul(flat, state["output.weight"], transpose_b=True) + state["output.bias"]
    # PyTorch's cross-entropy takes the mean; this one returns a loss per row.
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


def train(problem, recipe):
    # PyTorch puts the channels first, TensorFlow last.
    images = problem.features.transpose(0, 2, 3, 1).astype(recipe.dtype)
    # TensorFlow takes a GPU if there is one; PyTorch stays on the CPU.
    with tf.device("/CPU:0"):
        state = {name: tf.Variable(x.astype(recipe.dtype)) for name, x in problem.start.items()}
    params = {name: value for name, value in state.items() if "running" not in name}
    velocities = dict.fromkeys(params, 0.0)

    for rows in recipe.batches(len(images)):
        with tf.device("/CPU:0"):
            with tf.GradientTape() as tape:
                loss = objective(state, images[rows], problem.labels[rows])
            # Keras's SGD would round the rate and the momentum to float32, even in float64.
            for name, gradient in tape.gradient(loss, params).items():
                velocities[name] = 0.9 * velocities[name] + gradient
                params[name].assign_sub(recipe.learning_rate * velocities[name])
        yield loss, state
