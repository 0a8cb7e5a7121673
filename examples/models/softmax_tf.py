"""Softmax regression with plain SGD in TensorFlow: a port of softmax_torch.py.

From this folder:

    lockstep check softmax_tf.py --reference softmax_torch.py
"""

import tensorflow as tf


def objective(params, features, labels):
    # PyTorch stores a dense layer as (outputs, inputs), Keras as (inputs, outputs).
    logits = tf.matmul(features, params["weight"], transpose_b=True) + params["bias"]
    # PyTorch's cross-entropy takes the mean; this one returns a loss per row.
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


def train(problem, recipe):
    features = problem.features.astype(recipe.dtype)
    # TensorFlow takes a GPU if there is one; PyTorch stays on the CPU.
    with tf.device("/CPU:0"):
        params = {name: tf.Variable(x.astype(recipe.dtype)) for name, x in problem.start.items()}

    for rows in recipe.batches(len(features)):
        with tf.device("/CPU:0"):
            with tf.GradientTape() as tape:
                loss = objective(params, features[rows], problem.labels[rows])
            # Keras's SGD would round the rate to float32, even for float64 variables.
            for name, gradient in tape.gradient(loss, params).items():
                params[name].assign_sub(recipe.learning_rate * gradient)
        yield loss, params
