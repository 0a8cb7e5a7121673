"""The training of finetune_torch.py with accumulation, loss scaling and a restart on request."""

import argparse
import copy

import data
import torch
import torch.nn.functional as F
from torch import nn

CORRECT = ["default", "accumulate", "scaler", "resume"]
FAULTY = ["live-batchnorm", "clip-scaled", "resume-no-momentum", "resume-no-schedule"]


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Linear(10, 20).requires_grad_(False)
        self.norm = nn.BatchNorm1d(20).requires_grad_(False)
        self.neck = nn.Linear(20, 14)
        self.classes = nn.Linear(14, 4)
        for name in ["features", "neck", "classes"]:
            layer = getattr(self, name)
            kernel = data.weight(name, layer.in_features, layer.out_features)
            bias = data.weight(f"{name} bias", layer.out_features)
            layer.load_state_dict({"weight": torch.tensor(kernel.T), "bias": torch.tensor(bias)})

    def forward(self, x):
        with torch.no_grad():
            x = self.norm(self.features(x)).relu()
        return self.classes(self.neck(x).tanh())


class Run:
    def __init__(self, steps, variant):
        self.variant = variant
        self.model = Classifier()
        self.ema = copy.deepcopy(self.model).requires_grad_(False).eval()
        self.trained = [p for p in self.model.parameters() if p.requires_grad]
        self.optimizer = torch.optim.SGD(self.trained, lr=0.1, momentum=0.9)
        self.scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, steps)
        self.scaler = torch.amp.GradScaler(
            "cpu", growth_interval=5, enabled=variant in ("scaler", "clip-scaled")
        )

    def step(self, x, y):
        self.model.train()
        if self.variant != "live-batchnorm":
            self.model.norm.eval()
        parts = 4 if self.variant == "accumulate" else 1
        for inputs, labels in zip(x.chunk(parts), y.chunk(parts), strict=True):
            loss = F.cross_entropy(self.model(inputs), labels) / parts
            self.scaler.scale(loss).backward()
        if self.variant != "clip-scaled":
            self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.trained, 0.5)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.scheduler.step()
        for average, weight in zip(self.ema.parameters(), self.model.parameters(), strict=True):
            average.lerp_(weight.detach(), 0.1)

    def save(self, path):
        names = ["model", "ema", "optimizer", "scheduler"]
        torch.save({name: getattr(self, name).state_dict() for name in names}, path)

    def load(self, path):
        checkpoint = torch.load(path)
        if self.variant == "resume-no-momentum":
            checkpoint["optimizer"]["state"] = {}
        if self.variant == "resume-no-schedule":
            del checkpoint["scheduler"]
        for name, state in checkpoint.items():
            getattr(self, name).load_state_dict(state)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--restart-after", type=int, default=2, help="epoch, for resume variants")
    parser.add_argument("--variant", choices=CORRECT + FAULTY, default="default")
    args = parser.parse_args()

    train = [torch.from_numpy(array) for array in data.table(64)]
    x_val, y_val = map(torch.from_numpy, data.table(32, seed=1))
    run = Run(4 * args.epochs, args.variant)
    for epoch in range(1, args.epochs + 1):
        for x, y in data.batches(train, 16):
            run.step(x, y)
        print(f"epoch {epoch} ema_val_loss {F.cross_entropy(run.ema(x_val), y_val):.6f}")
        run.save("finetune.pt")
        if args.variant.startswith("resume") and epoch == args.restart_after:
            run = Run(4 * args.epochs, args.variant)
            run.load("finetune.pt")


if __name__ == "__main__":
    main()
