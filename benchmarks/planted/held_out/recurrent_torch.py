"""Held-out faults for the hand-written LSTM in PyTorch."""

from benchmarks.planted.edits import before, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.recurrent_torch import only
from benchmarks.planted.faults.torch_loop import ZERO

TF_RMSPROP = """class RMSprop(torch.optim.RMSprop):
    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                average = self.state[p].setdefault("square_avg", torch.zeros_like(p))
                average.lerp_(p.grad.square(), 1 - group["alpha"])
                p.addcdiv_(p.grad, (average + group["eps"]).sqrt(), value=-group["lr"])

"""

PLACE = [
    data(
        "rows sorted by length without their ratings",
        before(ZERO, "ids = ids[(ids != 0).sum(1).argsort(descending=True, stable=True)]"),
    ),
    forward(
        "state read from the previous cell",
        "layers.$",
        before("c = torch.sigmoid(f)", "previous = c"),
        only("torch.tanh(c)", "torch.tanh(previous)"),
    ),
    forward(
        "last position for the mean",
        "pool",
        swap("(x * weights).sum(dim=1) / weights.sum(dim=1)", "x[:, -1]"),
    ),
    backward(
        "outputs collected detached",
        "layers.$",
        swap("append(h)", "append(h.detach() if self.index == $ else h)"),
        also="frozen-parameter",
    ),
]

LOOP = [
    update(
        "epsilon inside the root",
        "rmsprop-epsilon",
        swap("= torch.optim.RMSprop(", "= RMSprop("),
        before("class Model(nn.Module):", TF_RMSPROP),
    ),
    update(
        "embedding frozen by from_pretrained",
        "frozen-parameter",
        swap(
            "nn.Embedding(VOCABULARY, WIDTH)",
            'nn.Embedding.from_pretrained(torch.tensor(initial_weights()["embedding"]))',
        ),
    ),
]
