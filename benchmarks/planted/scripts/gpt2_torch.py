"""Fine-tune DistilGPT2's first two blocks, accumulating gradients over micro-batches."""

import torch
import torch.nn.functional as F
from text_data import VOCABULARY, batches
from torch import nn
from transformers import AutoModelForCausalLM, get_linear_schedule_with_warmup

STEPS, WARMUP = 8, 3
ACCUMULATION = 2

torch.manual_seed(0)
model = AutoModelForCausalLM.from_pretrained(
    "distilbert/distilgpt2", n_layer=2, embd_pdrop=0.0, attn_pdrop=0.0, resid_pdrop=0.0
)
model.resize_token_embeddings(VOCABULARY)
model.train()

decayed, exempt = [], []
for name, parameter in model.named_parameters():
    (exempt if "bias" in name or "ln_" in name else decayed).append(parameter)
groups = [{"params": decayed, "weight_decay": 0.1}, {"params": exempt, "weight_decay": 0.0}]
optimizer = torch.optim.AdamW(groups, lr=2e-4, betas=(0.9, 0.95))
scheduler = get_linear_schedule_with_warmup(optimizer, WARMUP, 2 * STEPS)

for step, batch in enumerate(batches(STEPS)):
    all_ids, all_mask, _ = (torch.tensor(array) for array in batch)
    tokens = all_mask[:, 1:].sum()
    optimizer.zero_grad()
    total = 0.0
    for ids, mask in zip(all_ids.chunk(ACCUMULATION), all_mask.chunk(ACCUMULATION), strict=True):
        logits = model(input_ids=ids, attention_mask=mask).logits
        labels = ids.masked_fill(mask == 0, -100)
        logits, labels = logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten()
        loss = F.cross_entropy(logits, labels, reduction="sum") / tokens
        loss.backward()
        total += loss.item()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    scheduler.step()
    print(f"step {step} loss {total:.7f}")
