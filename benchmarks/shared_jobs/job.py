"""Two small taggers, each with ways to accumulate and to resume. Every tool checks this code.

python job.py MODEL accumulate MICRO_BATCHES [FAULT]
python job.py MODEL resume AFTER_STEP [FAULT]    # after step 0, it never stops
"""

import io
import sys
from dataclasses import dataclass

import torch
from torch import nn

MODELS = "lstm", "transformer"
STEPS, ROWS, LENGTH, WORDS, TAGS, WIDTH = 8, 16, 10, 40, 5, 16
CLIP = 0.05
PADDING = -100
CORRECT = {"accumulate": [2, 4, 8], "resume": [3, 6]}
FAULTS = {
    "accumulate": [
        "not-divided",
        "mean-of-means",
        "scheduler-per-micro-batch",
        "clip-per-micro-batch",
        "step-per-micro-batch",
        "last-micro-batch-lost",
        "cleared-per-micro-batch",
        "never-cleared",
    ],
    "resume": ["no-optimizer", "no-scheduler", "no-random-state", "data-restarts", "eval-mode"],
}
FAULTY = {"accumulate": 4, "resume": 4}
"""The micro-batches, or the step, with which a fault is run."""


class Tagger(nn.Module):
    def __init__(self, model, dropout):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH)
        if model == "lstm":
            self.body = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        else:
            self.body = nn.TransformerEncoderLayer(WIDTH, 2, 32, dropout, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(WIDTH, TAGS))

    def forward(self, tokens):
        hidden = self.body(self.embedding(tokens))
        return self.head(hidden[0] if isinstance(hidden, tuple) else hidden)


@dataclass
class Run:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    scheduler: torch.optim.lr_scheduler.LRScheduler
    step: int = 0
    scaler: None = None


def build(model, task):
    """Micro-batches would draw other masks, so only the run that resumes has dropout."""
    torch.manual_seed(0)
    tagger = Tagger(model, 0.1 if task == "resume" else 0.0)
    if model == "lstm":
        optimizer = torch.optim.SGD(tagger.parameters(), 0.1, momentum=0.9)
    else:
        optimizer = torch.optim.AdamW(tagger.parameters(), 1e-3)
    return Run(tagger, optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: 0.95**t))


def batch(step):
    """Tokens, their tags, and for each row the number of tags in the whole batch."""
    random = torch.Generator().manual_seed(step)
    tokens = torch.randint(WORDS, (ROWS, LENGTH), generator=random)
    lengths = torch.randint(2, LENGTH + 1, (ROWS, 1), generator=random)
    tags = (tokens % TAGS).masked_fill(torch.arange(LENGTH) >= lengths, PADDING)
    return tokens, tags, lengths.sum().repeat(ROWS)


def summed_loss(model, tokens, tags):
    return nn.functional.cross_entropy(model(tokens).transpose(1, 2), tags, reduction="sum")


def micro_step(run, micro_batch, number, count, fault=None):
    """The work on one of `count` micro-batches, which are numbered from 0."""
    tokens, tags, totals = micro_batch
    own, is_last = (tags != PADDING).sum(), number == count - 1
    divisor = {"not-divided": own, "mean-of-means": own * count}.get(fault, totals[0])
    if fault == "cleared-per-micro-batch":
        run.optimizer.zero_grad()
    if not (is_last and fault == "last-micro-batch-lost"):
        (summed_loss(run.model, tokens, tags) / divisor).backward()
    if is_last or fault == "clip-per-micro-batch":
        nn.utils.clip_grad_norm_(run.model.parameters(), CLIP)
    if is_last or fault == "step-per-micro-batch":
        run.optimizer.step()
        if fault != "never-cleared":
            run.optimizer.zero_grad()
    if is_last or fault == "scheduler-per-micro-batch":
        run.scheduler.step()


def train_step(run, count=1, fault=None):
    micro_batches = zip(*(own.chunk(count) for own in batch(run.step)), strict=True)
    for number, micro_batch in enumerate(micro_batches):
        micro_step(run, micro_batch, number, count, fault)
    run.step += 1


def save(run, file):
    states = {name: getattr(run, name).state_dict() for name in ("model", "optimizer", "scheduler")}
    torch.save(states | {"step": run.step, "random": torch.get_rng_state()}, file)


def load(run, file, fault=None):
    saved = torch.load(file)
    for name in "model", "optimizer", "scheduler":
        if fault != f"no-{name}":
            getattr(run, name).load_state_dict(saved[name])
    if fault != "no-random-state":
        torch.set_rng_state(saved["random"])
    run.step = 0 if fault == "data-restarts" else saved["step"]
    run.model.train(fault != "eval-mode")


def main(model, task, number, fault=None):
    run = build(model, task)
    for step in range(1, STEPS + 1):
        train_step(run, int(number) if task == "accumulate" else 1, fault)
        if task == "resume" and step == int(number):
            save(run, file := io.BytesIO())
            file.seek(0)
            load(run := build(model, task), file, fault)


if __name__ == "__main__":
    main(*sys.argv[1:])
