"""Held-out faults for the ResNet's second spelling in PyTorch."""

from benchmarks.planted.edits import after, before, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.resnet_torch import only
from benchmarks.planted.faults.torch_loop import STEP

PLACE = [
    data("not divided by 255", swap("images / 255", "images")),
    forward("no ReLU after the sum", "blocks.$", only("F.relu(y + skip)", "y + skip")),
    forward(
        "second norm after the sum",
        "blocks.$ blocks.$.norm2",
        before(
            "y = self.norm2(y)", "if self.index == $:", "    return F.relu(self.norm2(y + skip))"
        ),
    ),
    backward(
        "features detached to be kept, and passed on",
        "blocks.1 blocks.2 ",  # the last is the model itself
        after("x = block(x)", "if block.index == $:", "    x = self.features = x.detach()"),
        also="frozen-parameter",
        blocks=(1,),
    ),
]

LOOP = [
    update(
        "weights decayed outside the optimizer",
        "decoupled-decay",
        swap(", weight_decay=5e-3", ""),
        before(
            STEP,
            "for p in model.parameters():",
            "    p.data.mul_(1 - 5e-3 * scheduler.get_last_lr()[0])",
        ),
    ),
    update(
        "cosine with warm restarts",
        "schedule",
        swap("LambdaLR(optimizer, cosine)", "CosineAnnealingWarmRestarts(optimizer, STEPS // 2)"),
    ),
]
