"""A small network under PyTorch's Adam: the reference for mlp_keras.py."""

import torch
from data import images
from torch import nn

model = nn.Sequential(nn.Flatten(), nn.Linear(12 * 12 * 3, 32), nn.Tanh(), nn.Linear(32, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

pictures, labels = map(torch.tensor, images())
for x, y in zip(pictures.split(32), labels.split(32), strict=True):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
