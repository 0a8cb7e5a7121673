"""Fine-tune MiniLM's first three layers to classify sentences, with SDPA."""

import torch
from text_data import VOCABULARY, batches
from torch import nn
from transformers import AutoModel

STEPS = 8


class MeanPooling(nn.Module):
    def forward(self, hidden, mask):
        weights = mask.unsqueeze(-1).to(hidden.dtype)
        return (hidden * weights).sum(dim=1) / weights.sum(dim=1)


class SentenceClassifier(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone
        self.pool = MeanPooling()
        self.head = nn.Sequential(
            nn.Linear(backbone.config.hidden_size, 32),
            nn.Tanh(),
            nn.Dropout(0.1),
            nn.Linear(32, 3),
        )

    def forward(self, ids, mask):
        hidden = self.backbone(input_ids=ids, attention_mask=mask).last_hidden_state
        pooled = self.pool(hidden, mask)
        return self.head(pooled)


backbone = AutoModel.from_pretrained(
    "sentence-transformers/all-MiniLM-L6-v2",
    attn_implementation="sdpa",
    num_hidden_layers=3,
    add_pooling_layer=False,
    hidden_dropout_prob=0.0,
    attention_probs_dropout_prob=0.0,
)
backbone.resize_token_embeddings(VOCABULARY)
torch.manual_seed(0)
model = SentenceClassifier(backbone)
model.train()
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.01)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: 1 - t / (2 * STEPS))

for step, batch in enumerate(batches(STEPS)):
    ids, mask, labels = (torch.tensor(array) for array in batch)
    optimizer.zero_grad()
    logits = model(ids, mask)
    loss = criterion(logits, labels)
    loss.backward()
    optimizer.step()
    scheduler.step()
    print(f"step {step} loss {loss.item():.7f}")
