"""The reference: PyTorch's layers and optimizers, at their defaults."""

import torch
from data import CHOICE, CLASSES, FEATURES, LSTM_HIDDEN, LSTM_INPUT, WIDTH, batches
from torch import nn, optim


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(FEATURES, WIDTH)
        match CHOICE:
            case "layer-norms":
                self.layer = nn.Sequential(nn.LayerNorm(WIDTH), nn.SiLU(), nn.RMSNorm(WIDTH, 1e-6))
            case "batch-norm":
                self.layer = nn.BatchNorm1d(WIDTH)
            case "convolution":
                self.layer = nn.Sequential(nn.Conv1d(WIDTH, WIDTH, 3, padding=1), nn.Dropout(0.1))
            case "attention":
                self.layer = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
            case "lstm":
                self.layer = nn.LSTM(WIDTH, WIDTH, batch_first=True)
                values = LSTM_INPUT.T, LSTM_HIDDEN.T, 0.0, 0.0
                for parameter, own in zip(self.layer.parameters(), values, strict=True):
                    parameter.data.copy_(torch.tensor(own))
        self.last = nn.Linear(WIDTH, CLASSES)

    def forward(self, x):
        x = nn.functional.gelu(self.first(x))
        match CHOICE:
            case "layer-norms":
                x = self.layer(x)
            case "batch-norm" | "convolution":
                x = self.layer(x.transpose(1, 2)).transpose(1, 2)
            case "attention":
                x = x + self.layer(x, x, x)[0]
            case "lstm":
                x = self.layer(x)[0]
        return self.last(x.mean(dim=1))


OPTIMIZERS = {
    "nesterov": lambda own: optim.SGD(own, 0.05, momentum=0.9, nesterov=True),
    "adam": lambda own: optim.Adam(own, 1e-3),
    "adamw": lambda own: optim.AdamW(own, 1e-3),
    "amsgrad": lambda own: optim.Adam(own, 1e-3, amsgrad=True),
    "rmsprop": lambda own: optim.RMSprop(own, 1e-3),
    "adagrad": lambda own: optim.Adagrad(own, 0.01),
    "adadelta": lambda own: optim.Adadelta(own),
}

model = Model()
make = OPTIMIZERS.get(CHOICE, lambda own: optim.SGD(own, 0.05, momentum=0.9))
optimizer = make(model.parameters())
schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.9 if CHOICE == "schedule" else 1)
for x, y in batches():
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(torch.from_numpy(x)), torch.from_numpy(y)).backward()
    optimizer.step()
    schedule.step()
