"""The small ResNet in PyTorch again, with functional activations and a DataLoader."""

import math

import torch
import torch.nn.functional as F
from resnet_data import BATCH, BLOCKS, CLASSES, MEAN, STD, STEPS, initial_weights, load
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Block(nn.Module):
    def __init__(self, index):
        super().__init__()
        self.index = index
        inputs, outputs, stride = BLOCKS[index]
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride=stride, padding=1, bias=False)
        self.norm1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding="same", bias=False)
        self.norm2 = nn.BatchNorm2d(outputs)
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.append(nn.Conv2d(inputs, outputs, 1, stride=stride, bias=False))
            self.shortcut.append(nn.BatchNorm2d(outputs))

    def forward(self, x):
        skip = self.shortcut(x)
        y = self.conv1(x)
        y = self.norm1(y)
        y = F.relu(y)
        y = self.conv2(y)
        y = self.norm2(y)
        return F.relu(y + skip)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            nn.MaxPool2d(3, stride=2, padding=1),
        )
        self.blocks = nn.ModuleList(Block(index) for index in range(len(BLOCKS)))
        self.head = nn.Linear(24, CLASSES)

    def forward(self, images):
        x = self.stem(images)
        for block in self.blocks:
            x = block(x)
        x = x.mean(dim=(2, 3))
        return self.head(x)


def dataset(images, labels):
    images = (images / 255 - MEAN) / STD
    images = images.transpose(0, 3, 1, 2)
    return TensorDataset(torch.tensor(images.copy()), torch.tensor(labels))


def cosine(step):
    return 0.5 * (1 + math.cos(math.pi * step / STEPS))


model = Net()
weighted = [m for m in model.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
for module, value in zip(weighted, initial_weights().values(), strict=True):
    module.weight.data.copy_(torch.tensor(value))
nn.init.zeros_(model.head.bias)
model.train()
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9, weight_decay=5e-3)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, cosine)

loader = DataLoader(dataset(*load(STEPS * BATCH, seed=0)), batch_size=BATCH)
for step, (images, labels) in enumerate(loader):
    optimizer.zero_grad()
    logits = model(images)
    loss = criterion(logits, labels)
    loss.backward()
    optimizer.step()
    scheduler.step()
    print(f"step {step} loss {loss.item():.7f}")

model.eval()
held_images, held_labels = dataset(*load(BATCH, seed=1)).tensors
with torch.no_grad():
    print(f"validation loss {criterion(model(held_images), held_labels).item():.7f}")
