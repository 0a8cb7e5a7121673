"""A tabular classifier in PyTorch, with its own initialisers and Nesterov momentum."""

import argparse

import data
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=0.05)
    args = parser.parse_args()

    torch.manual_seed(0)
    loader = DataLoader(TensorDataset(*map(torch.from_numpy, data.table(72))), batch_size=16)
    x_val, y_val = map(torch.from_numpy, data.table(32, seed=1))
    model = nn.Sequential(
        nn.Linear(10, 24),
        nn.LayerNorm(24),
        nn.GELU(),
        nn.Linear(24, 12),
        nn.LeakyReLU(),
        nn.Linear(12, 4),
    )
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1)
    optimizer = torch.optim.SGD(model.parameters(), lr=args.lr, momentum=0.9, nesterov=True)

    for epoch in range(args.epochs):
        model.train()
        for x, y in loader:
            optimizer.zero_grad()
            loss = criterion(model(x), y)
            loss.backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            print(f"epoch {epoch + 1} val_loss {criterion(model(x_val), y_val):.6f}")
    torch.save(model.state_dict(), "mlp.pt")


if __name__ == "__main__":
    main()
