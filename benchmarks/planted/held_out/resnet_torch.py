"""Held-out faults for the ResNet's second spelling in PyTorch."""

from benchmarks.planted.edits import before, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.resnet_torch import NORM, only
from benchmarks.planted.faults.torch_loop import STEP

PLACE = [
    data(
        "CIFAR's constants for ImageNet's",
        swap(
            "(images / 255 - MEAN) / STD",
            '((images / 255 - (0.4914, 0.4822, 0.4465)) / (0.247, 0.243, 0.261)).astype("float32")',
        ),
    ),
    forward(
        "stem strided as for ImageNet",
        "stem stem.0",
        swap("nn.Conv2d(3, 8, 3,", "nn.Conv2d(3, 8, 3, stride=2,"),
        calls="self.stem(images)",
    ),
    forward(
        "instance norm for batch norm",
        "blocks.$.norm1",
        only(
            NORM,
            "nn.InstanceNorm2d(outputs, affine=True, track_running_stats=True)",
            on="self.norm1 =",
        ),
        calls="self.norm1(y)",
    ),
    backward(
        "functional convolution takes its kernel from state_dict",
        "blocks.$ blocks.$.conv2",
        only("self.conv2(y)", 'F.conv2d(y, self.conv2.state_dict()["weight"], padding=1)'),
        also="frozen-parameter",
    ),
]

LOOP = [
    forward(
        "second pass for the accuracy moves the statistics again",
        "stem.1 ",  # the last is the model itself
        before(
            STEP,
            "with torch.no_grad():",
            "    accuracy = (model(images).argmax(1) == labels).float().mean()",
        ),
        cause="norm-momentum",
    ),
    update("decay left out", "decay-strength", swap(", weight_decay=5e-3", ""), also="l2-strength"),
]
