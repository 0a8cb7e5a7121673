"""Two LSTM layers that predict a rating, in PyTorch with RMSprop."""

import torch
import torch.nn.functional as F
from recurrent_data import VOCABULARY, WIDTH, batches, initial_weights
from torch import nn


class Rater(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.lstm1 = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.lstm2 = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.fc = nn.Linear(WIDTH, 1)
        for lstm in (self.lstm1, self.lstm2):  # one bias is enough; two would learn twice as fast
            nn.init.zeros_(lstm.bias_hh_l0).requires_grad_(False)

    def forward(self, ids):
        x, _ = self.lstm1(self.embedding(ids))
        x, _ = self.lstm2(x)
        mask = (ids != 0).unsqueeze(-1)
        return self.fc((x * mask).sum(1) / mask.sum(1)).squeeze(-1)


model = Rater()
trained = [p for p in model.parameters() if p.requires_grad]
with torch.no_grad():
    for parameter, value in zip(trained, initial_weights().values(), strict=True):
        parameter.copy_(torch.from_numpy(value))
optimizer = torch.optim.RMSprop(trained, lr=2e-3, alpha=0.9, eps=1e-6)

for step, (ids, ratings) in enumerate(batches()):
    loss = F.mse_loss(model(torch.from_numpy(ids)), torch.from_numpy(ratings))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.7f}")
