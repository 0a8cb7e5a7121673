"""What `lockstep diff` costs in time and memory, against one plain run of each side.

python -m benchmarks.script_cost [small] [long] [pretrained]
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.processes import python

NETWORK = """import sys
import torch
from torch import nn
width, steps = map(int, sys.argv[1:])
hidden = nn.Linear(20, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()
model = nn.Sequential(*hidden, nn.Linear(width, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
for _ in range(steps):
    x = torch.randn(32, 20)
    optimizer.zero_grad()
    nn.functional.mse_loss(model(x), x.sum(1, keepdim=True).sin()).backward()
    optimizer.step()
"""
PRETRAINED = """import sys
import torch
from transformers import AutoModelForSequenceClassification
model = AutoModelForSequenceClassification.from_pretrained(
    "sentence-transformers/all-MiniLM-L6-v2", attn_implementation=sys.argv[1]
)
optimizer = torch.optim.AdamW(model.parameters(), 5e-5)
for _ in range(10):
    tokens = torch.randint(1000, 20000, (8, 32))
    optimizer.zero_grad()
    model(tokens, labels=tokens[:, 0] % 2).loss.backward()
    optimizer.step()
"""
WATCH_SECONDS = 0.25  # reading a large process's memory takes time from it


def row(name: str, source: str, reference: str, port: str, steps: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "train.py")).write_text(source)
        plain = [
            python(script, *own.split(), watch=True, pause=WATCH_SECONDS)
            for own in (reference, port)
        ]
        line = (
            "-m",
            "lockstep",
            "diff",
            f"{script} {reference}",
            f"{script} {port}",
            "--steps",
            steps,
        )
        judged = python(*line, watch=True, pause=WATCH_SECONDS)
    seconds = sum(run.seconds for run in plain)
    print(
        f"| {name} | {steps:,} | {judged.seconds:.0f} s | {judged.seconds / seconds:.1f} | "
        f"{judged.megabytes:,.0f} | {plain[0].megabytes:,.0f} |",
        flush=True,
    )


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["small", "long", "pretrained"]
    print("| Model | Steps | diff | Over a run of each side | Peak MB | Of one plain run |")
    if "small" in chosen:
        row("1,600 parameters", NETWORK, "30 10", "30 10", 10)
    for steps in (10, 1000) if "long" in chosen else ():
        row("A million parameters", NETWORK, f"1000 {steps}", f"1000 {steps}", steps)
    if "pretrained" in chosen:
        row("MiniLM, eager against SDPA", PRETRAINED, "eager", "sdpa", 10)
