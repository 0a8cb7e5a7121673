"""A small ResNet in PyTorch: SGD with momentum, weight decay and a cosine schedule."""

import torch
import torch.nn.functional as F
from resnet_data import BATCH, BLOCKS, CLASSES, MEAN, STD, STEPS, initial_weights, load
from torch import nn


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.downsample = None
        if stride > 1:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
            )

    def forward(self, x):
        out = self.relu(self.bn1(self.conv1(x)))
        out = self.bn2(self.conv2(out))
        out += x if self.downsample is None else self.downsample(x)
        return self.relu(out)


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 8, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(8)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layers = nn.Sequential(*(BasicBlock(*block) for block in BLOCKS))
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(24, CLASSES)

    def forward(self, x):
        x = self.maxpool(F.relu(self.bn1(self.conv1(x))))
        return self.fc(torch.flatten(self.avgpool(self.layers(x)), 1))


def tensors(images, labels):
    images = torch.from_numpy((images / 255 - MEAN) / STD)
    return images.permute(0, 3, 1, 2).contiguous(), torch.from_numpy(labels)


model = ResNet()
kernels = [p for p in model.parameters() if p.ndim > 1]
with torch.no_grad():
    for kernel, value in zip(kernels, initial_weights().values(), strict=True):
        kernel.copy_(torch.from_numpy(value))
    model.fc.bias.zero_()
optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9, weight_decay=5e-3)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)

images, labels = tensors(*load(STEPS * BATCH, seed=0))
for step in range(STEPS):
    rows = slice(step * BATCH, (step + 1) * BATCH)
    loss = F.cross_entropy(model(images[rows]), labels[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
    print(f"step {step} loss {loss.item():.7f}")

model.eval()
images, labels = tensors(*load(BATCH, seed=1))
with torch.no_grad():
    print(f"validation loss {F.cross_entropy(model(images), labels).item():.7f}")
