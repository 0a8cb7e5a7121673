"""Held-out faults for the ResNet's second spelling in PyTorch."""

from benchmarks.planted.edits import after, delete, swap, swap_if
from benchmarks.planted.fault import data, forward, update

PLACE = [
    data(
        "channels are in OpenCV's order",
        swap("(images / 255 - MEAN)", "(images[..., ::-1] / 255 - MEAN)"),
    ),
    forward(
        "the last ReLU comes before the addition",
        "blocks.$",
        swap_if("F.relu(y + skip)", "F.relu(y) + skip", when="self.index == $"),
    ),
    forward(
        "the model ends in a softmax before CrossEntropyLoss",
        " head",
        swap("return self.head(x)", "return F.softmax(self.head(x), dim=1)"),
        also="double-sigmoid",
    ),
    forward(
        "autocast is left on",
        " stem stem.0",
        swap(
            "logits = model(images)",
            'with torch.autocast("cpu", dtype=torch.bfloat16):\n    logits = model(images).float()',
        ),
        cause="lower-precision",
        calls="x = self.stem(images)",
    ),
]
LOOP = [
    update(
        "the scheduler steps before the optimizer",
        "schedule",
        delete("scheduler.step()"),
        after("optimizer.zero_grad()", "scheduler.step()"),
    ),
    update(
        "zero_grad is named but not called",
        "stale-gradient",
        swap("optimizer.zero_grad()", "optimizer.zero_grad"),
        late=True,
    ),
]
