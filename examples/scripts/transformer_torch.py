"""A transformer that classifies sentences: the reference for the Flax and FSDP2 scripts."""

import argparse

import torch
from data import LENGTH, VOCABULARY, sentences
from torch import nn


class Classifier(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Embedding(LENGTH, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 64, 0.0, "gelu", batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Linear(width, 3)

    def forward(self, tokens):
        x = self.tokens(tokens) + self.positions(torch.arange(LENGTH, device=tokens.device))
        for block in self.blocks:
            x = block(x)
        return self.head(x.mean(dim=1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--bf16", action="store_true")
    is_mixed = parser.parse_args().bf16
    device = "cuda" if torch.cuda.is_available() else "cpu"

    torch.manual_seed(1)
    model = Classifier().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.1)
    tokens, labels = (torch.tensor(array, device=device) for array in sentences())
    for x, y in zip(tokens.split(16), labels.split(16), strict=True):
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=is_mixed):
            loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
