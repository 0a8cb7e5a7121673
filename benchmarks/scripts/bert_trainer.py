"""The training of bert_torch.py handed to the Trainer of transformers, from the same seed."""

import argparse

import torch
from bert_torch import build_model, examples
from transformers import Trainer, TrainingArguments

CORRECT = ["default", "accumulate"]
FAULTY = ["cosine", "no-decay"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--variant", choices=CORRECT + FAULTY, default="default")
    args = parser.parse_args()

    torch.manual_seed(4)
    model = build_model()
    # BERT takes **kwargs but ignores num_items_in_batch, so the Trainer must average the parts.
    model.accepts_loss_kwargs = False
    parts = 2 if args.variant == "accumulate" else 1
    settings = TrainingArguments(
        output_dir="bert-output",
        num_train_epochs=args.epochs,
        per_device_train_batch_size=8 // parts,
        gradient_accumulation_steps=parts,
        train_sampling_strategy="sequential",
        learning_rate=3e-3,
        adam_epsilon=1e-6,
        weight_decay=0.0 if args.variant == "no-decay" else 0.05,
        lr_scheduler_type="cosine" if args.variant == "cosine" else "linear",
        warmup_steps=2,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    Trainer(model, settings, train_dataset=examples(32), eval_dataset=examples(16, seed=1)).train()


if __name__ == "__main__":
    main()
