"""Held-out faults for the hand-written LSTM in PyTorch."""

from benchmarks.planted.edits import after, before, swap
from benchmarks.planted.fault import backward, forward, update

PLACE = [
    forward(
        "the gates are in TensorFlow 1's order",
        "layers.$",
        after(
            "i, f, g, o = gates.chunk(4, dim=-1)",
            "if self.index == $:",
            "    i, g, f, o = gates.chunk(4, dim=-1)",
        ),
    ),
    forward(
        "the last position stands for the review, padded or not",
        " pool",
        swap("self.pool(x, ids != 0)", "x[:, -1]"),
    ),
    forward(
        "(n, 1) predictions meet (n,) ratings",
        "",
        swap("predictions.squeeze(-1)", "predictions"),
        cause="broadcast",
    ),
    backward(
        "the state is detached at every token",
        "layers.$",
        before(
            "gates = x @ self.weight_x.T",
            "if self.index == $:",
            "    h, c = h.detach(), c.detach()",
        ),
    ),
]
LOOP = [
    update("RMSprop keeps its default alpha", "rmsprop-decay", swap("alpha=0.9, ", "")),
    update(
        "the squared errors are summed",
        "sum-not-mean",
        swap(".pow(2).mean()", ".pow(2).sum()"),
        also="loss-scale",
    ),
]
