"""A convolutional network with BatchNorm in PyTorch, from seeded weights, with a step schedule."""

import argparse

import data
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 6, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(6)
        self.conv2 = nn.Conv2d(6, 8, 3, stride=2, padding=1)
        self.fc = nn.Linear(32, 5)

    def forward(self, x):
        x = F.relu(self.bn1(self.conv1(x)))
        x = F.max_pool2d(F.relu(self.conv2(x)), 2)
        return self.fc(x.flatten(1))


def load_weights(model):
    state = {
        "conv1.weight": data.weight("conv1", 3, 3, 3, 6).transpose(3, 2, 0, 1),
        "conv2.weight": data.weight("conv2", 3, 3, 6, 8).transpose(3, 2, 0, 1),
        "conv2.bias": data.weight("conv2 bias", 8),
        "fc.weight": data.weight("fc", 2, 2, 8, 5).transpose(3, 2, 0, 1).reshape(5, 32),
        "fc.bias": data.weight("fc bias", 5),
    }
    model.load_state_dict({k: torch.tensor(v) for k, v in state.items()}, strict=False)


def dataset(rows, seed):
    x, y = map(torch.from_numpy, data.images(rows, seed))
    return TensorDataset(x.permute(0, 3, 1, 2).contiguous(), y)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    loader = DataLoader(dataset(64, seed=0), batch_size=16)
    x_val, y_val = dataset(32, seed=1).tensors
    model = Net()
    load_weights(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9, weight_decay=5e-3)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.3)

    for epoch in range(args.epochs):
        model.train()
        for x, y in loader:
            loss = F.cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        scheduler.step()
        model.eval()
        with torch.no_grad():
            print(f"epoch {epoch + 1} val_loss {F.cross_entropy(model(x_val), y_val):.6f}")


if __name__ == "__main__":
    main()
