"""Fine-tune DistilGPT2's first two blocks, a whole batch at a time."""

import torch
from text_data import VOCABULARY, batches
from transformers import AutoModelForCausalLM, get_linear_schedule_with_warmup

STEPS, WARMUP = 8, 3

torch.manual_seed(0)
model = AutoModelForCausalLM.from_pretrained(
    "distilbert/distilgpt2", n_layer=2, embd_pdrop=0.0, attn_pdrop=0.0, resid_pdrop=0.0
)
model.resize_token_embeddings(VOCABULARY)
optimizer = torch.optim.AdamW(
    [
        {"params": [p for p in model.parameters() if p.ndim >= 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.ndim < 2], "weight_decay": 0.0},
    ],
    lr=2e-4,
    betas=(0.9, 0.95),
)
scheduler = get_linear_schedule_with_warmup(optimizer, WARMUP, 2 * STEPS)

model.train()
for step, batch in enumerate(batches(STEPS)):
    ids, mask, _ = map(torch.from_numpy, batch)
    labels = ids.masked_fill(mask == 0, -100)
    loss = model(input_ids=ids, attention_mask=mask, labels=labels).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    scheduler.step()
    optimizer.zero_grad()
    print(f"step {step} loss {loss.item():.7f}")
