"""What `lockstep diff` costs in time and memory, against one plain run of each side.

python -m benchmarks.script_cost [small] [long] [minilm] [distilgpt2] [bert-base]
"""

import sys
import tempfile
from functools import partial
from itertools import cycle
from pathlib import Path

from benchmarks.processes import ENVIRONMENT, python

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
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, BertConfig
name, *words = sys.argv[1:]
options = {"attn_implementation": "sdpa" if "sdpa" in words else "eager"}
if "other-gelu" in words:
    options |= {"activation_function": "gelu"} if "gpt" in name else {"hidden_act": "gelu_new"}
if "gpt" in name:
    model = AutoModelForCausalLM.from_pretrained(name, **options)
elif name == "bert-base":
    model = AutoModelForSequenceClassification.from_config(BertConfig(**options)).eval()
else:
    model = AutoModelForSequenceClassification.from_pretrained(name, **options)
model = model.double() if "float64" in words else model
optimizer = torch.optim.AdamW(model.parameters(), 5e-5, weight_decay=0.01 + ("decay" in words))
steps = 0 if "no-steps" in words else 3 if name == "bert-base" else 10
for step in range(steps):
    if "late" in words and step == steps // 2:
        optimizer.param_groups[0]["lr"] *= 0.9
    tokens = torch.randint(1000, 20000, (8, 32))
    optimizer.zero_grad()
    model(tokens, labels=tokens if "gpt" in name else tokens[:, 0] % 2).loss.backward()
    optimizer.step()
"""
MODELS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "distilgpt2": "distilbert/distilgpt2",
    "bert-base": "bert-base",  # 110 million parameters, drawn at random
}
PORTS = {
    "sdpa": "match",
    "sdpa decay": "another decay",
    "sdpa other-gelu": "another GELU",
    "sdpa late": "another rate from halfway",
}
WATCH_SECONDS = 0.25  # reading a large process's memory takes time from it

run = partial(python, watch=True, pause=WATCH_SECONDS)


def rows(name: str, source: str, reference: str, ports: dict[str, str], steps: int) -> None:
    """`ports` are further arguments, each with its title. The first is a correct port's."""
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "train.py")).write_text(source)
        idle = [reference, "no-steps"] if source is PRETRAINED else reference.split()
        run(script, *idle)  # a first run reads its libraries from the disk
        # The machine's speed drifts, so each row lies between a plain run of each side.
        lines = cycle(f"{reference} {own}".split() for own in ("", next(iter(ports))))
        plain = [run(script, *next(lines))]

        def both_sides() -> float:
            plain.append(run(script, *next(lines)))
            return plain[-2].cpu_seconds + plain[-1].cpu_seconds

        def show(title: str, cpu_seconds: float, megabytes: float, both: float) -> None:
            ratios = f"{cpu_seconds / both:.1f} | {megabytes / plain[0].megabytes:.1f}"
            costs = f"{cpu_seconds:.0f} | {both:.0f} | {megabytes:,.0f}"
            print(f"| {name}: {title} | {costs} | {ratios} |", flush=True)

        if source is PRETRAINED:
            wide, setting_up = run(script, reference, "float64"), run(script, *idle).cpu_seconds
            both = both_sides()
            least = both + 2 * wide.cpu_seconds - 3 * setting_up
            show("the four runs alone", least, wide.megabytes, both)
        for number, (port, title) in enumerate(ports.items()):
            sides = f"{script} {reference}", f"{script} {reference} {port}"
            judged = run("-m", "lockstep", "diff", *sides, "--steps", steps, statuses=(number > 0,))
            show(title, judged.cpu_seconds, judged.megabytes, both_sides())


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["small", "long", *MODELS]
    ENVIRONMENT["OMP_NUM_THREADS"] = "1"  # or threads that only wait would count as work
    print("| | CPU seconds | Plain runs | Peak MB | Time, as a ratio | Memory, as a ratio |")
    print("|---|---:|---:|---:|---:|---:|")
    if "small" in chosen:
        rows("1,600 parameters", NETWORK, "30 10", {"": "match"}, 10)
    if "long" in chosen:
        rows("A million parameters, 1,000 steps", NETWORK, "1000 1000", {"": "match"}, 1000)
    for name in (name for name in MODELS if name in chosen):
        rows(name, PRETRAINED, MODELS[name], PORTS, 10)
