"""TensorFlow 1: placeholders, a graph and a Session.

lockstep check examples/tf1_session.py
"""

import tensorflow.compat.v1 as tf


def train(problem, recipe):
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(recipe.dtype, [None, problem.features.shape[1]])
        y = tf.placeholder(recipe.dtype, [None])
        w, b = tf.Variable(problem.start["weights"]), tf.Variable(problem.start["bias"])
        logits = tf.linalg.matvec(x, w) + b
        loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels=y, logits=logits))
        # A Python float would pass through float32 on its way into the optimizer.
        rate = tf.constant(recipe.learning_rate, recipe.dtype)
        update = tf.train.GradientDescentOptimizer(rate).minimize(loss)
        initialize = tf.global_variables_initializer()

    session = tf.Session(graph=graph)
    session.run(initialize)
    for rows in recipe.batches(len(problem.labels)):
        batch = {x: problem.features[rows], y: problem.labels[rows]}
        before = session.run(loss, batch)  # fetched beside the update, it could race with it
        session.run(update, batch)
        yield before, session.run({"weights": w, "bias": b})
    session.close()
