"""The training of bert_torch.py as a Lightning module, initialised from another seed."""

import argparse

import lightning
import torch
from bert_torch import build_model, examples
from torch.utils.data import DataLoader
from transformers import get_linear_schedule_with_warmup

CORRECT = ["default"]
FAULTY = ["epoch-interval", "no-attention-mask"]


class Classifier(lightning.LightningModule):
    def __init__(self, variant):
        super().__init__()
        self.variant = variant
        self.network = build_model()

    def training_step(self, batch, index):
        mask = None if self.variant == "no-attention-mask" else batch["attention_mask"]
        logits = self.network(batch["input_ids"], attention_mask=mask).logits
        return torch.nn.functional.cross_entropy(logits, batch["labels"])

    def validation_step(self, batch, index):
        self.log("val_loss", self.network(**batch).loss)

    def configure_optimizers(self):
        groups = [
            {"params": [p for p in self.parameters() if p.ndim > 1], "weight_decay": 0.05},
            {"params": [p for p in self.parameters() if p.ndim == 1], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(groups, lr=3e-3, eps=1e-6)
        steps = self.trainer.estimated_stepping_batches
        scheduler = get_linear_schedule_with_warmup(optimizer, 2, steps)
        interval = "epoch" if self.variant == "epoch-interval" else "step"
        return [optimizer], [{"scheduler": scheduler, "interval": interval}]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--variant", choices=CORRECT + FAULTY, default="default")
    args = parser.parse_args()

    lightning.seed_everything(7)
    trainer = lightning.Trainer(
        max_epochs=args.epochs,
        accelerator="cpu",
        gradient_clip_val=1.0,
        logger=False,
        enable_progress_bar=False,
    )
    train = DataLoader(examples(32), batch_size=8)
    validation = DataLoader(examples(16, seed=1), batch_size=16)
    trainer.fit(Classifier(args.variant), train, validation)
    print(f"val_loss {trainer.callback_metrics['val_loss']:.6f}")


if __name__ == "__main__":
    main()
