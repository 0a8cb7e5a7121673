"""Which of Keras's and Flax's stock layers and optimizers train as PyTorch's do.

python -m benchmarks.stock_scoreboard [CHOICE ...]

No port has a planted fault. A mismatch is a difference between the frameworks themselves.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lockstep

FOLDER = Path(__file__).with_name("stock")
CHOICES = {
    "long-run": "Dense, GELU and SGD with momentum, 500 steps",
    "layer-norms": "Layer norm, SiLU and RMS norm",
    "convolution": "Convolution and dropout",
    "attention": "Multi-head attention",
    "batch-norm": "Batch norm",
    "lstm": "LSTM",
    "nesterov": "Nesterov momentum",
    "schedule": "Momentum under a schedule",
    "adam": "Adam",
    "adamw": "AdamW",
    "amsgrad": "AMSGrad",
    "rmsprop": "RMSprop",
    "adagrad": "Adagrad",
    "adadelta": "Adadelta",
}


def cell(choice: str, port: str) -> str:
    sides = (f"{FOLDER / script} {choice}" for script in ("in_torch.py", port))
    result = lockstep.diff(*sides, steps=500 if choice == "long-run" else 10)
    if result.verdict != "mismatch":
        return result.verdict
    gap = max((tensor.update_gap or 0 for tensor in result.tensors), default=0)
    size = f"by {gap:.1e} of an update" if gap else result.message.partition("\n")[0]
    return ", ".join([f"mismatch at step {result.first_divergence.step}", size, *result.causes])


def row(choice: str) -> str:
    return f"| {CHOICES[choice]} | {cell(choice, 'in_keras.py')} | {cell(choice, 'in_flax.py')} |"


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    print("| Against PyTorch | Keras | Flax and Optax |\n|---|---|---|")
    with ThreadPoolExecutor(2) as pool:
        for line in pool.map(row, sys.argv[1:] or CHOICES):
            print(line, flush=True)
