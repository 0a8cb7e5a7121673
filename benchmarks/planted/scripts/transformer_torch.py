"""The small language model in PyTorch again, with fused attention."""

import torch
import torch.nn.functional as F
from torch import nn
from transformer_data import (
    DEPTH,
    HEADS,
    LENGTH,
    VOCABULARY,
    WARMUP,
    WIDTH,
    batches,
    initial_weights,
)


class Attention(nn.Module):
    def __init__(self, index):
        super().__init__()
        self.index = index
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.proj = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        rows, length, _ = x.shape
        packed = self.qkv(x).reshape(rows, length, 3, HEADS, -1)
        q, k, v = packed.permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        y = y.transpose(1, 2).reshape(rows, length, WIDTH)
        return self.proj(y)


class Block(nn.Module):
    def __init__(self, index):
        super().__init__()
        self.index = index
        self.norm1 = nn.LayerNorm(WIDTH)
        self.attention = Attention(index)
        self.norm2 = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 2 * WIDTH)
        self.activation = nn.GELU()
        self.down = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        y = self.norm1(x)
        x = x + self.attention(y)
        y = self.norm2(x)
        y = self.activation(self.up(y))
        return x + self.down(y)


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.ModuleList(Block(index) for index in range(DEPTH))
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, ids):
        x = self.tokens(ids)
        x = x + self.positions(torch.arange(LENGTH))
        for block in self.blocks:
            x = block(x)
        x = self.norm(x)
        return self.head(x)


model = LanguageModel()
weighted = [m for m in model.modules() if isinstance(m, nn.Embedding | nn.Linear)]
for module, value in zip(weighted, initial_weights().values(), strict=True):
    module.weight.data.copy_(torch.tensor(value))
    if getattr(module, "bias", None) is not None:
        nn.init.zeros_(module.bias)
model.train()

decayed, exempt = [], []
for name, parameter in model.named_parameters():
    (exempt if "bias" in name or "norm" in name else decayed).append(parameter)
groups = [{"params": decayed, "weight_decay": 0.1}, {"params": exempt, "weight_decay": 0.0}]
criterion = nn.CrossEntropyLoss(ignore_index=0)
optimizer = torch.optim.AdamW(groups, lr=3e-3, betas=(0.9, 0.95))
scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1 / WARMUP, total_iters=WARMUP - 1)

for step, batch in enumerate(batches()):
    ids, labels = torch.tensor(batch[:, :-1]), torch.tensor(batch[:, 1:])
    optimizer.zero_grad()
    logits = model(ids)
    loss = criterion(logits.transpose(1, 2), labels)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    scheduler.step()
    print(f"step {step} loss {loss.item():.7f}")
