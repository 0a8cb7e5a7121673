"""A tiny GPT-2 in a plain loop: the reference for the Trainer and Lightning scripts. Also:

lockstep diff "gpt_loop.py --attention eager" "gpt_loop.py --attention sdpa"
"""

import argparse

import torch
from data import LENGTH, VOCABULARY, sentences
from transformers import GPT2Config, GPT2LMHeadModel, get_linear_schedule_with_warmup


def build(attention="eager"):
    torch.manual_seed(1)
    sizes = {"n_positions": LENGTH, "n_embd": 32, "n_layer": 2, "n_head": 4}
    no_dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    tokens = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 0}
    config = GPT2Config(**sizes, **no_dropout, **tokens, attn_implementation=attention)
    return GPT2LMHeadModel(config)


def examples():
    """No token comes before the first, so it is no label."""
    tokens = torch.tensor(sentences()[0])
    labels = tokens.index_fill(1, torch.tensor(0), -100)
    return [{"input_ids": x, "labels": y} for x, y in zip(tokens, labels, strict=True)]


def optimizer_and_schedule(model):
    matrices, vectors = ([p for p in model.parameters() if p.ndim == ndim] for ndim in (2, 1))
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, lr=1e-3)
    return optimizer, get_linear_schedule_with_warmup(optimizer, 3, 12)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--attention", default="eager")
    model = build(parser.parse_args().attention)
    optimizer, schedule = optimizer_and_schedule(model)
    for batch in torch.utils.data.DataLoader(examples(), batch_size=16):
        model(**batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
