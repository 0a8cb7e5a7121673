"""Held-out faults for the hand-written LSTM in PyTorch."""

from benchmarks.planted.edits import before, swap
from benchmarks.planted.fault import backward, data, forward
from benchmarks.planted.faults.recurrent_torch import only
from benchmarks.planted.faults.torch_loop import ZERO

FAST_TANH = """class FastTanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = torch.tanh(x)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (1 - torch.tanh(ctx.saved_tensors[0]) ** 2)

"""

PLACE = [
    data("rare words made unknown, as by num_words", before(ZERO, "ids[ids >= 32] = 2")),
    forward(
        "new state never fed back",
        "layers.$",
        swap("h = torch.sigmoid(o)", "new_h = torch.sigmoid(o)"),
        swap("outputs.append(h)", "outputs.append(new_h)\nh = h if self.index == $ else new_h"),
        also="frozen-parameter",
    ),
    forward(
        "sigmoid left from a classifier",
        "head ",  # the last is the model itself
        swap("self.head(x)", "torch.sigmoid(self.head(x))"),
    ),
    backward(
        "custom tanh differentiated at its output",
        "layers.$",
        only("torch.tanh(g)", "FastTanh.apply(g)"),
        before("class Recurrent(nn.Module):", FAST_TANH),
    ),
]

LOOP = [
    forward(
        "autocast left on",
        "layers.0 ",  # the last is the model itself
        swap(
            "predictions = model(ids)",
            'with torch.autocast("cpu"):\n    predictions = model(ids).float()',
        ),
        cause="lower-precision",
    ),
    forward(
        "mean over micro-batches of four rows and two",
        "",
        swap(
            "loss = (predictions.squeeze(-1) - ratings).pow(2).mean()",
            "parts = zip(predictions.squeeze(-1).split(4), ratings.split(4))\n"
            "loss = torch.stack([nn.functional.mse_loss(*part) for part in parts]).mean()",
        ),
        cause="mean-of-means",
    ),
]
