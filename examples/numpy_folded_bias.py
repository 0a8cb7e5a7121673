"""A NumPy loop with the bias folded into the weights.

lockstep check examples/numpy_folded_bias.py
"""

import numpy as np


def train(problem, recipe):
    x = np.column_stack([problem.features, np.ones_like(problem.labels)])
    y = problem.labels
    theta = np.append(problem.start["weights"], problem.start["bias"])
    for _ in range(recipe.epochs):
        z = x @ theta
        loss = np.mean(np.logaddexp(0, z) - y * z)
        p = 0.5 + 0.5 * np.tanh(z / 2)  # the sigmoid, without an exp that could overflow
        theta -= recipe.learning_rate * x.T @ (p - y) / len(y)
        yield loss, {"weights": theta[:-1], "bias": theta[-1]}
