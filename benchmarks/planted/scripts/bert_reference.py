"""Fine-tune MiniLM's first three layers to classify sentences, with eager attention."""

import torch
import torch.nn.functional as F
from text_data import VOCABULARY, batches
from torch import nn
from transformers import AutoModel, get_linear_schedule_with_warmup

STEPS = 8


class Classifier(nn.Module):
    def __init__(self, bert):
        super().__init__()
        self.bert = bert
        self.dense = nn.Linear(bert.config.hidden_size, 32)
        self.dropout = nn.Dropout(0.1)
        self.out = nn.Linear(32, 3)

    def forward(self, ids, mask):
        hidden = self.bert(input_ids=ids, attention_mask=mask).last_hidden_state
        pooled = (hidden * mask[:, :, None]).sum(1) / mask.sum(1, keepdim=True)
        return self.out(self.dropout(torch.tanh(self.dense(pooled))))


bert = AutoModel.from_pretrained(
    "sentence-transformers/all-MiniLM-L6-v2",
    attn_implementation="eager",
    num_hidden_layers=3,
    add_pooling_layer=False,
    hidden_dropout_prob=0.0,
    attention_probs_dropout_prob=0.0,
)
bert.resize_token_embeddings(VOCABULARY)
torch.manual_seed(0)
model = Classifier(bert)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.01)
scheduler = get_linear_schedule_with_warmup(optimizer, 0, 2 * STEPS)

model.train()
for step, batch in enumerate(batches(STEPS)):
    ids, mask, labels = map(torch.from_numpy, batch)
    loss = F.cross_entropy(model(ids, mask), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
    print(f"step {step} loss {loss.item():.7f}")
