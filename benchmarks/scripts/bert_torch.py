"""A tiny BERT classifier in a plain PyTorch loop, from the initialisers of transformers."""

import argparse

import data
import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForSequenceClassification, get_linear_schedule_with_warmup


def build_model():
    config = BertConfig(
        vocab_size=data.VOCAB,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=12,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        initializer_range=0.2,
        num_labels=3,
    )
    return BertForSequenceClassification(config)


def examples(rows, seed=0):
    tokens, labels = map(torch.from_numpy, data.reviews(rows, seed))
    return [
        {"input_ids": row, "attention_mask": (row != 0).long(), "labels": label}
        for row, label in zip(tokens, labels, strict=True)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    torch.manual_seed(4)
    model = build_model()
    loader = DataLoader(examples(32), batch_size=8)
    validation = next(iter(DataLoader(examples(16, seed=1), batch_size=16)))
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.05},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=3e-3, eps=1e-6)
    scheduler = get_linear_schedule_with_warmup(optimizer, 2, args.epochs * len(loader))

    for epoch in range(args.epochs):
        model.train()
        for batch in loader:
            model(**batch).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
        model.eval()
        with torch.no_grad():
            print(f"epoch {epoch + 1} val_loss {model(**validation).loss:.6f}")


if __name__ == "__main__":
    main()
