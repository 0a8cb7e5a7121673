"""Held-out faults for the transformer's second spelling in PyTorch."""

from benchmarks.planted.edits import after, before, delete, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.torch_loop import SCHEDULE, ZERO
from benchmarks.planted.faults.transformer_torch import ATTENTION

PLACE = [
    data("labels shifted twice", before(ZERO, "labels = F.pad(labels[:, 1:], (0, 1))")),
    forward(
        "positions along the rows, as in a time-major model",
        "positions ",  # the last is the model itself
        swap("torch.arange(LENGTH)", "torch.arange(x.size(0)).unsqueeze(1)"),
    ),
    forward(
        "queries scaled by hand and by the fused attention",
        ATTENTION,
        before("y = F.scaled_dot", "if self.index == $:", "    q = q * q.size(-1) ** -0.5"),
    ),
    backward(
        "embeddings' gradient shrunk, as in GLM",
        "tokens ",  # the last is the model itself
        after("x = self.tokens(ids)", "x = 0.1 * x + 0.9 * x.detach()"),
    ),
]

LOOP = [
    update(
        "warm-up by hand reaches only the first group",
        "schedule",
        delete(SCHEDULE),
        delete(
            "scheduler = torch.optim.lr_scheduler."
            "LinearLR(optimizer, 1 / WARMUP, total_iters=WARMUP - 1)"
        ),
        before(ZERO, 'optimizer.param_groups[0]["lr"] = 3e-3 * min(1, (step + 1) / WARMUP)'),
        also="learning-rate",
    ),
    data(
        "still sharded for two workers",
        before(
            "ids, labels = torch.tensor(", "rank, workers = 0, 2", "batch = batch[rank::workers]"
        ),
        also="unsynchronised",
    ),
]
