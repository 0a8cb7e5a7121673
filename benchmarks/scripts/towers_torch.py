"""Two towers with a contrastive loss and a learned temperature, from PyTorch's initialisers."""

import argparse

import data
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Sequential(nn.Linear(12, 20), nn.ReLU(), nn.Linear(20, 8))
        self.item = nn.Sequential(nn.Linear(12, 20), nn.ReLU(), nn.Linear(20, 8))
        self.logit_scale = nn.Parameter(torch.tensor(1.5))

    def forward(self, queries, items):
        queries, items = F.normalize(self.query(queries)), F.normalize(self.item(items))
        return self.logit_scale.exp() * queries @ items.T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    torch.manual_seed(3)
    loader = DataLoader(TensorDataset(*map(torch.from_numpy, data.pairs(64))), batch_size=16)
    model = TwoTowers()
    groups = [
        {"params": model.query.parameters()},
        {"params": model.item.parameters(), "lr": 2e-3},
        {"params": [model.logit_scale], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=5e-3, weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)

    for epoch in range(args.epochs):
        for queries, items in loader:
            logits = model(queries, items)
            labels = torch.arange(len(logits))
            loss = (F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)) / 2
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        scheduler.step()
        print(f"epoch {epoch + 1} loss {loss.item():.6f}")


if __name__ == "__main__":
    main()
