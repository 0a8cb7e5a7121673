"""A head trained on a frozen BatchNorm backbone, from seeded weights, with clipping and an EMA."""

import argparse

import data
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, TensorDataset


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    loader = DataLoader(TensorDataset(*map(torch.from_numpy, data.table(64))), batch_size=16)
    x_val, y_val = map(torch.from_numpy, data.table(32, seed=1))
    backbone = nn.Sequential(nn.Linear(10, 20), nn.BatchNorm1d(20), nn.ReLU())
    head = nn.Sequential(nn.Linear(20, 14), nn.Tanh(), nn.Linear(14, 4))
    for name, layer in {"features": backbone[0], "neck": head[0], "classes": head[2]}.items():
        kernel = data.weight(name, layer.in_features, layer.out_features)
        bias = data.weight(f"{name} bias", layer.out_features)
        layer.load_state_dict({"weight": torch.tensor(kernel.T), "bias": torch.tensor(bias)})
    backbone.requires_grad_(False)
    model = nn.Sequential(backbone, head)
    ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9)).eval()
    ema.update_parameters(model)
    optimizer = torch.optim.SGD(head.parameters(), lr=0.1, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs * len(loader))

    for epoch in range(args.epochs):
        model.train()
        backbone.eval()
        for x, y in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            nn.utils.clip_grad_norm_(head.parameters(), 0.5)
            optimizer.step()
            scheduler.step()
            ema.update_parameters(model)
        with torch.no_grad():
            print(f"epoch {epoch + 1} ema_val_loss {F.cross_entropy(ema(x_val), y_val):.6f}")


if __name__ == "__main__":
    main()
