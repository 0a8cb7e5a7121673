"""The two LSTM layers in PyTorch again, with the cell written out."""

import torch
from recurrent_data import VOCABULARY, WIDTH, batches, initial_weights
from torch import nn


class Recurrent(nn.Module):
    def __init__(self, index):
        super().__init__()
        self.index = index
        self.weight_x = nn.Parameter(torch.empty(4 * WIDTH, WIDTH))
        self.weight_h = nn.Parameter(torch.empty(4 * WIDTH, WIDTH))
        self.bias = nn.Parameter(torch.empty(4 * WIDTH))

    def forward(self, inputs):
        h = inputs.new_zeros(len(inputs), WIDTH)
        c = inputs.new_zeros(len(inputs), WIDTH)
        outputs = []
        for x in inputs.unbind(dim=1):
            gates = x @ self.weight_x.T + h @ self.weight_h.T + self.bias
            i, f, g, o = gates.chunk(4, dim=-1)
            c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
            h = torch.sigmoid(o) * torch.tanh(c)
            outputs.append(h)
        return torch.stack(outputs, dim=1)


class MaskedMean(nn.Module):
    def forward(self, x, mask):
        weights = mask.unsqueeze(-1).float()
        return (x * weights).sum(dim=1) / weights.sum(dim=1)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(Recurrent(index) for index in range(2))
        self.pool = MaskedMean()
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, ids):
        x = self.embed(ids)
        for layer in self.layers:
            x = layer(x)
        x = self.pool(x, ids != 0)
        return self.head(x)


model = Model()
for parameter, value in zip(model.parameters(), initial_weights().values(), strict=True):
    parameter.data.copy_(torch.tensor(value))
model.train()
optimizer = torch.optim.RMSprop(model.parameters(), lr=2e-3, alpha=0.9, eps=1e-6)

for step, batch in enumerate(batches()):
    ids, ratings = (torch.tensor(array) for array in batch)
    optimizer.zero_grad()
    predictions = model(ids)
    loss = (predictions.squeeze(-1) - ratings).pow(2).mean()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.7f}")
