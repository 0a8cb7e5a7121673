"""The towers of towers_torch.py as separate modules, built item first and from another seed."""

import argparse

import data
import torch
import torch.nn.functional as F
from torch import nn

CORRECT = ["default", "item-first", "one-optimizer"]
FAULTY = ["decayed-temperature", "one-direction", "forgotten-scheduler", "stale-gradient"]


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(12, 20)
        self.projection = nn.Linear(20, 8)

    def forward(self, x):
        x = self.projection(self.hidden(x).relu())
        return x / x.norm(dim=-1, keepdim=True)


class ContrastiveLoss(nn.Module):
    def __init__(self, symmetric):
        super().__init__()
        self.symmetric = symmetric
        self.log_scale = nn.Parameter(torch.tensor(1.5))

    def forward(self, queries, items):
        logits = queries @ items.T * self.log_scale.exp()
        loss = -F.log_softmax(logits, dim=1).diagonal().mean()
        if self.symmetric:
            return 0.5 * (loss - F.log_softmax(logits, dim=0).diagonal().mean())
        return loss


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--variant", choices=CORRECT + FAULTY, default="default")
    args = parser.parse_args()
    variant = args.variant

    torch.manual_seed(42)
    train = [torch.from_numpy(view) for view in data.pairs(64)]
    item_encoder, query_encoder = Encoder(), Encoder()
    criterion = ContrastiveLoss(symmetric=variant != "one-direction")
    scale_decay = 0.01 if variant == "decayed-temperature" else 0.0
    groups = [
        {"params": list(item_encoder.parameters()), "lr": 2e-3, "weight_decay": 0.05},
        {"params": list(query_encoder.parameters()), "lr": 5e-3, "weight_decay": 0.05},
        {"params": list(criterion.parameters()), "lr": 5e-3, "weight_decay": scale_decay},
    ]
    if variant == "one-optimizer":
        optimizers = [torch.optim.AdamW(groups, fused=True)]
    else:
        optimizers = [torch.optim.AdamW(**group) for group in groups]
    scheduled = optimizers[:2] if variant == "forgotten-scheduler" else optimizers
    cleared = optimizers[:2] if variant == "stale-gradient" else optimizers
    schedulers = [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8) for optimizer in scheduled]

    for epoch in range(args.epochs):
        for queries, items in data.batches(train, 16):
            if variant == "item-first":
                loss = criterion(items=item_encoder(items), queries=query_encoder(queries))
            else:
                loss = criterion(query_encoder(queries), item_encoder(items))
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
            for optimizer in cleared:
                optimizer.zero_grad()
        for scheduler in schedulers:
            scheduler.step()
        print(f"epoch {epoch + 1} loss {loss.item():.6f}")


if __name__ == "__main__":
    main()
