"""Faults for the ResNet's second spelling in PyTorch."""

from functools import partial

from benchmarks.planted.edits import after, before, swap, swap_if
from benchmarks.planted.fault import backward, data, forward, update
from benchmarks.planted.faults import torch_loop
from benchmarks.planted.faults.torch_loop import STEP, ZERO, from_step, frozen, setup

only = partial(swap_if, when="self.index == $")
NORM = "nn.BatchNorm2d(outputs)"
STRAIGHT_THROUGH = """class FastReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x.clamp(min=0)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (ctx.saved_tensors[0] >= 0)

"""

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
    forward("leaky ReLU", "blocks.$", only("F.relu(y)", "F.leaky_relu(y)")),
    forward("residual missing", "blocks.$", only("y + skip", "y"), blocks=(0, 2)),
    forward("ReLU before the sum", "blocks.$", only("F.relu(y + skip)", "F.relu(y) + skip")),
    forward(
        "Keras's epsilon",
        "blocks.$.norm2",
        only(NORM, "nn.BatchNorm2d(outputs, eps=1e-3)", on="self.norm2 ="),
        calls="self.norm2(y)",
    ),
    forward(
        "reflected padding",
        "blocks.$.conv2",
        swap(
            "bias=False",
            'bias=False, padding_mode="reflect" if index == $ else "zeros"',
            on="self.conv2 =",
        ),
        calls="self.conv2(y)",
    ),
    forward(
        "dilated convolution",
        "blocks.$.conv2",
        swap("bias=False", "bias=False, dilation=2 if index == $ else 1", on="self.conv2 ="),
        calls="self.conv2(y)",
    ),
    forward(
        "average pool in the stem",
        "stem.3",
        swap("MaxPool2d", "AvgPool2d"),
        calls="self.stem(images)",
    ),
    forward(
        "pool rounds up and does not pad",
        "stem.3",
        swap("padding=1", "ceil_mode=True", on="MaxPool2d"),
        calls="self.stem(images)",
    ),
    forward("global max for the mean", "", swap("x.mean(dim", "x.amax(dim")),
    forward(
        "softmax before the loss",
        "",
        swap("criterion(logits,", "criterion(logits.softmax(-1),"),
        also="double-sigmoid",
    ),
    forward(
        "epsilon changed at step 5",
        "blocks.$.norm1",
        from_step(4, "model.blocks[$].norm1.eps = 1e-2"),
        calls="self.norm1(y)",
        late=True,
    ),
    backward(
        "shortcut detached", "blocks.$", only("self.shortcut(x)", "self.shortcut(x.detach())")
    ),
    backward(
        "custom ReLU passes every gradient",
        "blocks.$",
        before("class Block(nn.Module):", STRAIGHT_THROUGH),
        only("F.relu(y)", "FastReLU.apply(y)"),
    ),
    backward(
        "hook scales a kernel's gradient",
        "blocks.$.conv1",
        setup("model.blocks[$].conv1.weight.register_hook(lambda g: 0.5 * g)"),
        calls="self.conv1(x)",
        also="learning-rate",
    ),
    data(
        "reshape for transpose",
        swap("images.transpose(0, 3, 1, 2)", "images.reshape(-1, 3, 16, 16)"),
    ),
    data("BGR", after("images = (images / 255 - MEAN) / STD", "images = images[..., ::-1]")),
    data("divided by 256", swap("/ 255", "/ 256")),
    data("mean and deviation swapped", swap("- MEAN) / STD", "- STD) / MEAN")),
    forward(
        "ReLU before the norm",
        "blocks.$ blocks.$.norm1",
        only("self.norm1(y)", "self.norm1(F.relu(y))"),
        swap("y = F.relu(y)", "y = y if self.index == $ else F.relu(y)"),
    ),
    forward(
        "first norm used twice",
        "blocks.$ blocks.$.norm1 blocks.$.norm2",
        only("self.norm2(y)", "self.norm1(y)"),
        also="frozen-parameter",
    ),
    forward(
        "stride on the second convolution",
        "blocks.$.conv1 blocks.$.conv2",
        swap("stride=stride", "stride=1 if index == $ else stride", on="self.conv1 ="),
        swap('padding="same"', "stride=stride if index == $ else 1, padding=1"),
        calls="self.conv1(x)",
        blocks=(1, 3),
    ),
    backward(
        "reentrant checkpoint on the stem",
        "stem stem.0 stem.1 stem.3 ",  # the last is the model itself
        after("from torch import nn", "from torch.utils.checkpoint import checkpoint"),
        swap("self.stem(images)", "checkpoint(self.stem, images, use_reentrant=True)"),
        also="frozen-parameter",
    ),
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
    *torch_loop.ANY,
    *torch_loop.SCHEDULED,
    *torch_loop.UNCLIPPED,
    torch_loop.RUNNING_MEAN,
    update("Nesterov", "nesterov", swap("momentum=0.9", "momentum=0.9, nesterov=True")),
    update(
        "dampened momentum", "momentum-average", swap("momentum=0.9", "momentum=0.9, dampening=0.9")
    ),
    update("a tenth of the decay", "decay-strength", swap("5e-3", "5e-4"), also="l2-strength"),
    update("rate of 0.025", "learning-rate", swap("lr=0.02", "lr=0.025"), also="schedule"),
    update("cosine one step short", "schedule", swap("step / STEPS", "step / (STEPS - 1)")),
    update(
        "head left out of the optimizer",
        "frozen-parameter",
        swap(
            "model.parameters()",
            "[*model.stem.parameters(), *model.blocks.parameters()]",
            on="optim.SGD",
        ),
    ),
    frozen("one norm's scale frozen", "model.blocks[$].norm2.weight"),
    forward(
        "summed loss",
        "",
        swap("CrossEntropyLoss()", 'CrossEntropyLoss(reduction="sum")'),
        cause="sum-not-mean",
        also="learning-rate",
        calls="criterion(logits",
    ),
    forward(
        "Keras's norm momentum",
        "blocks.$.norm1",
        only(NORM, "nn.BatchNorm2d(outputs, momentum=0.9)", on="self.norm1 ="),
        cause="norm-momentum",
        calls="self.norm1(y)",
    ),
    forward("left in evaluation mode", "stem.1", from_step(4, "model.eval()"), cause="eval-mode"),
    forward(
        "dropout added",
        "",
        swap("self.head(x)", "self.head(F.dropout(x, 0.2, self.training))"),
        setup("torch.manual_seed(0)"),
        cause="dropout-rate",
    ),
    data(
        "shuffled",
        swap(
            "batch_size=BATCH",
            "batch_size=BATCH, shuffle=True, generator=torch.Generator().manual_seed(0)",
        ),
    ),
    data("flipped from step 4", before(ZERO, "if step >= 3:", "    images = images.flip(3)")),
    update(
        "norms and biases not decayed",
        "decay-strength",
        swap("model.parameters()", "groups", on="optim.SGD"),
        before(
            "optimizer = torch.optim",
            "kernels = [p for p in model.parameters() if p.ndim > 1]",
            "others = [p for p in model.parameters() if p.ndim == 1]",
            'groups = [{"params": kernels}, {"params": others, "weight_decay": 0.0}]',
        ),
        also="l2-strength l2-on-bias",
    ),
    forward(
        "one block left in evaluation mode",
        "blocks.$ blocks.$.norm1 blocks.$.shortcut.1",
        setup("model.blocks[$].eval()"),
        cause="eval-mode",
        calls="self.norm1(y)",
    ),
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
