"""Held-out faults for the hand-written LSTM in PyTorch."""

from benchmarks.planted.edits import before, delete
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.recurrent_torch import only
from benchmarks.planted.faults.torch_loop import STEP, ZERO, setup

PLACE = [
    data("truncated from the left, as by pad_sequences", before(ZERO, "ids = ids[:, -7:]")),
    forward(
        "recurs over the rows, as without batch_first",
        "layers.$",
        before(
            "h = inputs.new_zeros(",
            "inputs = inputs.transpose(0, 1) if self.index == $ else inputs",
        ),
        only("torch.stack(outputs, dim=1)", "torch.stack(outputs)"),
    ),
    forward(
        "bias added to both products",
        "layers.$",
        only("x @ self.weight_x.T", "nn.functional.linear(x, self.weight_x, self.bias)"),
    ),
    backward(
        "gates' gradient clamped at each token",
        "layers.$",
        before(
            "i, f, g, o = ",
            "if self.index == $:",
            "    gates.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))",
        ),
        also="gradient-clipping",
    ),
]

LOOP = [
    update(
        "gradients cleared just before the step",
        "frozen-parameter",
        delete(ZERO),
        before(STEP, ZERO),
        also="frozen-bias learning-rate",
    ),
    forward(
        "dropout between the layers",
        "layers.1 ",  # the last is the model itself
        before(
            "x = layer(x)",
            "if layer.index > 0:",
            "    x = nn.functional.dropout(x, 0.2, self.training)",
        ),
        setup("torch.manual_seed(0)"),
        cause="dropout-rate",
    ),
]
