"""A small GPT in PyTorch, from seeded weights: fused q/k/v, tied head, AdamW, warm-up, cosine."""

import argparse
import math

import data
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

WIDTH, HEADS, LENGTH, DEPTH, WARMUP = 16, 2, 10, 2, 4


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln1 = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.proj = nn.Linear(WIDTH, WIDTH, bias=False)
        self.ln2 = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 2 * WIDTH)
        self.down = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(self.ln1(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.proj(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.ln2(x))))


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.wte = nn.Embedding(data.VOCAB, WIDTH)
        self.wpe = nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.Sequential(*[Block() for _ in range(DEPTH)])
        self.ln_f = nn.LayerNorm(WIDTH)
        self.lm_head = nn.Linear(WIDTH, data.VOCAB, bias=False)
        self.lm_head.weight = self.wte.weight

    def forward(self, tokens):
        x = self.wte(tokens) + self.wpe(torch.arange(tokens.shape[1]))
        return self.lm_head(self.ln_f(self.blocks(x)))


@torch.no_grad()
def load_weights(model):
    def seeded(name, *shape):
        return torch.from_numpy(data.weight(name, *shape))

    model.wte.weight.copy_(seeded("tokens", data.VOCAB, WIDTH))
    model.wpe.weight.copy_(seeded("positions", LENGTH, WIDTH))
    for i, block in enumerate(model.blocks):
        block.qkv.weight.copy_(torch.cat([seeded(f"{n}{i}", WIDTH, WIDTH).T for n in "qkv"]))
        block.proj.weight.copy_(seeded(f"o{i}", WIDTH, WIDTH).T)
        block.up.weight.copy_(seeded(f"up{i}", WIDTH, 2 * WIDTH).T)
        block.down.weight.copy_(seeded(f"down{i}", 2 * WIDTH, WIDTH).T)
        block.up.bias.zero_()
        block.down.bias.zero_()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=14)
    args = parser.parse_args()

    loader = DataLoader(torch.from_numpy(data.text(8 * args.steps, LENGTH + 1)), batch_size=8)
    model = GPT()
    load_weights(model)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=5e-3, betas=(0.9, 0.95))

    def factor(step):
        if step < WARMUP:
            return (step + 1) / (WARMUP + 1)
        return 0.5 * (1 + math.cos(math.pi * (step - WARMUP) / (args.steps - WARMUP)))

    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    for step, tokens in enumerate(loader, 1):
        loss = F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        print(f"step {step} loss {loss.item():.6f}")


if __name__ == "__main__":
    main()
