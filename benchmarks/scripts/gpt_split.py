"""The GPT of gpt_torch.py refactored: new names, split q/k/v and attention written out."""

import argparse

import data
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import lr_scheduler

CORRECT = ["default", "checkpointed", "micro-batches"]
FAULTY = ["detached-head", "score-scale", "cosine-floor"]
WIDTH, HEADS, LENGTH, DEPTH, WARMUP = 16, 2, 10, 2, 4


def linear(name, inputs, outputs, bias=False):
    layer = nn.Linear(inputs, outputs, bias=bias)
    with torch.no_grad():
        layer.weight.copy_(torch.from_numpy(data.weight(name, inputs, outputs).T))
        if bias:
            layer.bias.zero_()
    return layer


class DecoderLayer(nn.Module):
    def __init__(self, i, scale):
        super().__init__()
        self.scale = scale
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.key = linear(f"k{i}", WIDTH, WIDTH)
        self.value = linear(f"v{i}", WIDTH, WIDTH)
        self.query = linear(f"q{i}", WIDTH, WIDTH)
        self.output = linear(f"o{i}", WIDTH, WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH),
            linear(f"up{i}", WIDTH, 2 * WIDTH, bias=True),
            nn.GELU(),
            linear(f"down{i}", 2 * WIDTH, WIDTH, bias=True),
        )
        self.register_buffer("future", torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1))

    def forward(self, x):
        h = self.attention_norm(x)
        k, v, q = (f(h).unflatten(-1, (HEADS, -1)) for f in (self.key, self.value, self.query))
        scores = torch.einsum("bqhd,bkhd->bhqk", q, k) * self.scale
        attention = scores.masked_fill(self.future, float("-inf")).softmax(-1)
        x = x + self.output(torch.einsum("bhqk,bkhd->bqhd", attention, v).flatten(2))
        return x + self.feed_forward(x)


class Decoder(nn.Module):
    def __init__(self, variant):
        super().__init__()
        self.variant = variant
        table = torch.from_numpy(data.weight("tokens", data.VOCAB, WIDTH))
        self.embedding = nn.Embedding.from_pretrained(table, freeze=False)
        self.positions = nn.Parameter(torch.from_numpy(data.weight("positions", LENGTH, WIDTH)))
        scale = (WIDTH if variant == "score-scale" else WIDTH // HEADS) ** -0.5
        self.layers = nn.ModuleList(DecoderLayer(i, scale) for i in range(DEPTH))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, tokens):
        x = self.embedding(tokens) + self.positions
        for layer in self.layers:
            if self.variant == "checkpointed":
                x = torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)
            else:
                x = layer(x)
        head = self.embedding.weight
        return F.linear(self.norm(x), head.data if self.variant == "detached-head" else head)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=14)
    parser.add_argument("--variant", choices=CORRECT + FAULTY, default="default")
    args = parser.parse_args()

    corpus = torch.from_numpy(data.text(8 * args.steps, LENGTH + 1))
    model = Decoder(args.variant)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
        {"params": [p for p in model.parameters() if p.ndim > 1]},
    ]
    optimizer = torch.optim.AdamW(groups, lr=5e-3, betas=(0.9, 0.95), weight_decay=0.1)
    floor = 5e-4 if args.variant == "cosine-floor" else 0.0
    phases = [
        lr_scheduler.LinearLR(optimizer, 1 / (WARMUP + 1), total_iters=WARMUP),
        lr_scheduler.CosineAnnealingLR(optimizer, args.steps - WARMUP, eta_min=floor),
    ]
    scheduler = lr_scheduler.SequentialLR(optimizer, phases, [WARMUP])
    parts = 2 if args.variant == "micro-batches" else 1

    for step, batch in enumerate(corpus.split(8), 1):
        optimizer.zero_grad()
        total = 0.0
        for tokens in batch.chunk(parts):
            loss = F.cross_entropy(model(tokens[:, :-1]).transpose(1, 2), tokens[:, 1:]) / parts
            loss.backward()
            total += loss.item()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        print(f"step {step} loss {total:.6f}")


if __name__ == "__main__":
    main()
