"""Held-out faults for the ResNet's second spelling in PyTorch."""

from benchmarks.planted.edits import before, swap
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults.resnet_torch import NORM, only

FUSED_MEAN = """class SpatialMean(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.shape = x.shape
        return x.mean((2, 3))

    @staticmethod
    def backward(ctx, gradient):
        return gradient[:, :, None, None].expand(ctx.shape)

"""

CAFFE_SGD = """class SGD(torch.optim.SGD):
    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                velocity = self.state[p].setdefault("momentum_buffer", torch.zeros_like(p))
                gradient = p.grad + group["weight_decay"] * p
                p.sub_(velocity.mul_(group["momentum"]).add_(gradient, alpha=group["lr"]))

"""

PLACE = [
    data(
        "normalised twice", before("images = images.transpose(", "images = (images - MEAN) / STD")
    ),
    forward(
        "second convolution fed the block's input",
        "blocks.$ blocks.$.conv2",
        only("self.conv2(y)", "self.conv2(x)"),
        also="frozen-parameter",
        blocks=(0, 2),
    ),
    forward(
        "stem without its pool, as for CIFAR",
        "stem stem.3",
        swap("nn.MaxPool2d(3, stride=2, padding=1)", "nn.Identity()"),
        calls="self.stem(images)",
    ),
    backward(
        "custom mean does not divide its gradient",
        "",
        swap("x.mean(dim=(2, 3))", "SpatialMean.apply(x)"),
        before("class Net(nn.Module):", FUSED_MEAN),
        also="learning-rate",
    ),
]

LOOP = [
    update(
        "SGD written as Caffe's",
        "momentum-rate",
        swap("= torch.optim.SGD(", "= SGD("),
        before("class Net(nn.Module):", CAFFE_SGD),
    ),
    forward(
        "momentum of None, so a cumulative average",
        "blocks.$.norm2",
        only(NORM, "nn.BatchNorm2d(outputs, momentum=None)", on="self.norm2 ="),
        cause="norm-momentum",
        calls="self.norm2(y)",
    ),
]
