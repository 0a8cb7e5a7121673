"""Held-out faults for the transformer's second spelling in PyTorch."""

from benchmarks.planted.edits import after, before, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.transformer_torch import only

PLACE = [
    data(
        "time-major batch reshaped, not transposed",
        before("ids, labels = torch.tensor(", "batch = batch.T.reshape(batch.shape)"),
    ),
    forward(
        "attention and MLP in parallel",
        "blocks.$ blocks.$.norm2",
        before("y = self.norm1(x)", "inputs = x"),
        only("self.norm2(x)", "self.norm2(inputs)"),
    ),
    forward(
        "head tied to the embeddings",
        "head ",  # the last is the model itself
        swap("self.head(x)", "F.linear(x, self.tokens.weight)"),
        also="frozen-parameter",
    ),
    backward(
        "norm written out with detached statistics",
        "blocks.$ blocks.$.norm1",
        after(
            "y = self.norm1(x)",
            "if self.index == $:",
            "    var, mean = torch.var_mean(x.detach(), -1, correction=0, keepdim=True)",
            "    y = (x - mean) * (var + 1e-5).rsqrt() * self.norm1.weight + self.norm1.bias",
        ),
    ),
]

LOOP = [
    update(
        "LambdaLR given the rate for the factor",
        "learning-rate",
        swap(
            "LinearLR(optimizer, 1 / WARMUP, total_iters=WARMUP - 1)",
            "LambdaLR(optimizer, lambda t: 3e-3 * min(1, (t + 1) / WARMUP))",
        ),
        also="schedule",
    ),
    forward(
        "tokens' losses summed",
        "",
        swap("ignore_index=0", 'ignore_index=0, reduction="sum"'),
        cause="sum-not-mean",
        calls="criterion(logits",
    ),
]
