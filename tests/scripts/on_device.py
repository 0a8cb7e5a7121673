"""Models as people move them to a GPU. Each argument names a model, a way or a fault."""

import sys

import torch
from torch import nn

WAYS = set(sys.argv[1:])
DEVICE = "cuda" if "cuda" in WAYS else "cpu"
NARROW = next((getattr(torch, name) for name in WAYS & {"bfloat16", "float16"}), None)
ROWS, LENGTH, WIDTH, WORDS, CLASSES = 32, 16, 64, 100, 4
EPSILON = 1e-6 if "other-epsilon" in WAYS else 1e-5


def convolution(inputs):
    norm = nn.BatchNorm2d(WIDTH, EPSILON)
    return nn.Sequential(nn.Conv2d(inputs, WIDTH, 3, padding=1, bias=False), norm, nn.ReLU())


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


def build():
    if "convnet" in WAYS:
        blocks = convolution(3), nn.MaxPool2d(2), convolution(WIDTH), nn.AdaptiveAvgPool2d(2)
        return nn.Sequential(*blocks, nn.Flatten(), nn.Dropout(0.2), nn.Linear(4 * WIDTH, CLASSES))
    if "recurrent" in WAYS:
        middle = Recurrent(WIDTH, WIDTH, 2, batch_first=True, dropout=0.1)
    else:
        middle = nn.TransformerEncoderLayer(WIDTH, 4, 128, 0.1, "gelu", batch_first=True)
    head = nn.LayerNorm(WIDTH, EPSILON), nn.Flatten(), nn.Linear(LENGTH * WIDTH, CLASSES)
    return nn.Sequential(nn.Embedding(WORDS, WIDTH), middle, *head)


if "tf32" in WAYS:
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.allow_tf32 = True
torch.backends.cudnn.benchmark = "benchmark" in WAYS

with torch.device(DEVICE if "made-there" in WAYS else "cpu"):
    model = build().to(DEVICE)
optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused="fused" in WAYS or None)
scaler = torch.amp.GradScaler(DEVICE, enabled=NARROW is torch.float16)
mode = "reduce-overhead" if "graphs" in WAYS else None
forward = torch.compile(model, mode=mode) if "compiled" in WAYS else model

data = torch.Generator().manual_seed(1)
for step in range(1, 9):
    images = torch.randn(ROWS, 3, LENGTH, LENGTH, generator=data)
    words = torch.randint(WORDS, (ROWS, LENGTH), generator=data)
    x, y = (images if "convnet" in WAYS else words).to(DEVICE), (words[:, 0] % CLASSES).to(DEVICE)
    optimizer.zero_grad()
    with torch.autocast(DEVICE, NARROW, enabled=NARROW is not None):
        loss = nn.functional.cross_entropy(forward(x), y)
    scaler.scale(loss).backward()
    if "late-fault" in WAYS and step == 7:
        model[-1].bias.grad *= 1.01
    scaler.step(optimizer)
    scaler.update()
