"""Faults for the hand-written LSTM in PyTorch."""

from functools import partial

from benchmarks.planted.edits import before, delete, swap, swap_if
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults import torch_loop
from benchmarks.planted.faults.torch_loop import STEP, ZERO, frozen, setup

only = partial(swap_if, when="self.index == $")

TF_RMSPROP = """class RMSprop(torch.optim.RMSprop):
    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                average = self.state[p].setdefault("square_avg", torch.zeros_like(p))
                average.lerp_(p.grad.square(), 1 - group["alpha"])
                p.addcdiv_(p.grad, (average + group["eps"]).sqrt(), value=-group["lr"])

"""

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
    forward(
        "gates in another order",
        "layers.$",
        only("gates.chunk(4, dim=-1)", "[gates.chunk(4, dim=-1)[k] for k in (0, 2, 1, 3)]"),
    ),
    forward("forget bias of one", "layers.$", only("torch.sigmoid(f)", "torch.sigmoid(f + 1)")),
    forward("no tanh on the cell", "layers.$", only("torch.tanh(c)", "c")),
    forward("hard sigmoid", "layers.$", only("torch.sigmoid(o)", "nn.functional.hardsigmoid(o)")),
    forward(
        "cell returned for the state",
        "layers.$",
        swap("append(h)", "append(c if self.index == $ else h)"),
    ),
    forward(
        "view for stack's axis",
        "layers.$",
        only("torch.stack(outputs, dim=1)", "torch.stack(outputs).view(inputs.shape)"),
    ),
    forward("pooling counts padding", "pool", swap("/ weights.sum(dim=1)", "/ x.size(1)")),
    forward("embeddings scaled", "", swap("self.embed(ids)", "self.embed(ids) * WIDTH**0.5")),
    forward(
        "Huber loss",
        "",
        swap(
            "(predictions.squeeze(-1) - ratings).pow(2).mean()",
            "nn.functional.huber_loss(predictions.squeeze(-1), ratings)",
        ),
    ),
    backward(
        "state detached at each token",
        "layers.$",
        swap("h @", "(h.detach() if self.index == $ else h) @"),
    ),
    backward(
        "cell detached from step 4",
        "layers.$",
        swap("* c +", "* (c.detach() if self.index == $ and step >= 3 else c) +"),
        late=True,
    ),
    backward(
        "gradient scaled by frequency",
        "embed",
        swap("Embedding(VOCABULARY, WIDTH", "Embedding(VOCABULARY, WIDTH, scale_grad_by_freq=True"),
        calls="self.embed(ids)",
    ),
    data("ratings centred by batch", before(ZERO, "ratings = ratings - ratings.mean()")),
    data(
        "ratings cast to integers with the ids",
        swap("torch.tensor(array)", "torch.tensor(array, dtype=torch.long)"),
    ),
    forward(
        "state kept between batches",
        "layers.$",
        before("outputs = []", 'h, c = getattr(self, "state", (h, c))'),
        before(
            "return torch.stack(", "if self.index == $:", "    self.state = h.detach(), c.detach()"
        ),
        late=True,
    ),
    forward("sigmoid on the candidate", "layers.$", only("torch.tanh(g)", "torch.sigmoid(g)")),
    forward(
        "padding summed into the mean", "pool", swap("(x * weights).sum(dim=1)", "x.sum(dim=1)")
    ),
    backward(
        "recurrent weights read through .data",
        "layers.$",
        only("self.weight_h.T", "self.weight_h.data.T"),
        also="frozen-parameter",
    ),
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
    *torch_loop.ANY,
    *torch_loop.UNCLIPPED,
    torch_loop.RUNNING_MEAN,
    torch_loop.REPEATED_BATCHES,
    forward(
        "labels broadcast", "", swap("predictions.squeeze(-1)", "predictions"), cause="broadcast"
    ),
    forward("summed loss", "", swap(".pow(2).mean()", ".pow(2).sum()"), cause="sum-not-mean"),
    update("default epsilon", "rmsprop-epsilon", swap(", eps=1e-6", "")),
    update("epsilon of 1e-3", "rmsprop-epsilon", swap("eps=1e-6", "eps=1e-3")),
    update("default rate", "learning-rate", swap("lr=2e-3, ", "")),
    update(
        "decay added",
        "decay-strength",
        swap("alpha=0.9", "alpha=0.9, weight_decay=1e-4"),
        also="l2-strength",
    ),
    update(
        "loss maximised",
        "gradient-sign",
        swap("alpha=0.9", "alpha=0.9, maximize=True"),
        also="learning-rate",
    ),
    update(
        "clipping by value",
        "gradient-clipping",
        before(STEP, "nn.utils.clip_grad_value_(model.parameters(), 0.1)"),
    ),
    update(
        "rate halved at step 5",
        "schedule",
        torch_loop.from_step(4, 'optimizer.param_groups[0]["lr"] /= 2'),
    ),
    frozen("one bias frozen", "model.layers[$].bias", also="frozen-bias"),
    update(
        "optimizer built inside the loop",
        "optimizer-state-reset",
        before(
            ZERO,
            "optimizer = torch.optim.RMSprop(model.parameters(), lr=2e-3, alpha=0.9, eps=1e-6)",
        ),
    ),
    forward(
        "L2 penalty added to the loss",
        "",
        before(
            "loss.backward()",
            "loss = loss + 1e-4 * sum(p.square().sum() for p in model.parameters())",
        ),
        cause="decay-strength",
        also="l2-strength l2-on-bias",
    ),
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
