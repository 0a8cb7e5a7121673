"""A two-layer ReLU network with Adam in TensorFlow: a port of mlp_torch.py.

From this folder:

    lockstep check mlp_tf.py --reference mlp_torch.py
"""

import tensorflow as tf

BETA1, BETA2 = 0.9, 0.999
EPSILON = 1e-8  # PyTorch's default. Keras's is 1e-7.


def dense(params, name, inputs):
    # PyTorch stores a dense layer as (outputs, inputs), Keras as (inputs, outputs).
    return tf.matmul(inputs, params[f"{name}.weight"], transpose_b=True) + params[f"{name}.bias"]


def objective(params, features, labels):
    logits = dense(params, "output", tf.nn.relu(dense(params, "hidden", features)))
    # PyTorch's cross-entropy takes the mean; this one returns a loss per row.
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


def train(problem, recipe):
    features = problem.features.astype(recipe.dtype)
    # TensorFlow takes a GPU if there is one; PyTorch stays on the CPU.
    with tf.device("/CPU:0"):
        params = {name: tf.Variable(x.astype(recipe.dtype)) for name, x in problem.start.items()}
    means, squares = dict.fromkeys(params, 0.0), dict.fromkeys(params, 0.0)

    for step, rows in enumerate(recipe.batches(len(features)), start=1):
        with tf.device("/CPU:0"):
            with tf.GradientTape() as tape:
                loss = objective(params, features[rows], problem.labels[rows])
            # Keras's Adam adds epsilon before the bias correction, PyTorch's after it. No
            # setting makes them equal, so the update is written out.
            for name, gradient in tape.gradient(loss, params).items():
                means[name] = BETA1 * means[name] + (1 - BETA1) * gradient
                squares[name] = BETA2 * squares[name] + (1 - BETA2) * tf.square(gradient)
                mean = means[name] / (1 - BETA1**step)
                square = squares[name] / (1 - BETA2**step)
                params[name].assign_sub(recipe.learning_rate * mean / (tf.sqrt(square) + EPSILON))
        yield loss, params
