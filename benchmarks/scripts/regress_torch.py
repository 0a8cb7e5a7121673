"""A gated residual regressor in PyTorch, with its own initialisers, Adam and a Huber loss."""

import argparse

import data
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class GatedBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(16, eps=1e-6)
        self.gate = nn.Linear(16, 24)
        self.up = nn.Linear(16, 24)
        self.down = nn.Linear(24, 16)

    def forward(self, x):
        h = self.norm(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    torch.manual_seed(1)
    loader = DataLoader(TensorDataset(*map(torch.from_numpy, data.prices(80))), batch_size=20)
    x_val, y_val = map(torch.from_numpy, data.prices(40, seed=1))
    model = nn.Sequential(nn.Linear(6, 16), GatedBlock(), GatedBlock(), nn.Linear(16, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3, weight_decay=1e-3)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, milestones=[2], gamma=0.5)

    for epoch in range(args.epochs):
        for x, y in loader:
            optimizer.zero_grad()
            F.huber_loss(model(x), y).backward()
            optimizer.step()
        scheduler.step()
        with torch.inference_mode():
            print(f"epoch {epoch + 1} val_loss {F.huber_loss(model(x_val), y_val):.6f}")


if __name__ == "__main__":
    main()
