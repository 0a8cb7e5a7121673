"""What the harness itself costs on large runs, and what a second worker gains.

python -m benchmarks.harness
"""

import os
import tempfile
from collections import deque
from pathlib import Path

import numpy as np

import impl_numpy
import lockstep
from benchmarks.peers import seconds
from benchmarks.processes import ENVIRONMENT, python
from lockstep.cases import Case, generated
from lockstep.checking.logistic.examination import audit_all, sum_up
from lockstep.checking.logistic.replay import Trial
from lockstep.recording.values import Recording, tensors_of
from lockstep_spec import Recipe

SLOW_WATCH_SECONDS = 1.0  # so that watching the memory takes no core from the timed run
COMPARE = (
    "import lockstep, lockstep.cases as c; assert lockstep.compare(c.generated({}, 100, "
    "'float64')).verdict == 'match'"
)
MODEL = """
import os, numpy as np, torch
from lockstep_spec import Problem, Recipe

def setup():
    random, width = np.random.default_rng(0), int(os.environ["WIDTH"])
    shapes = {"a": (width, width), "b": (width, 10)}
    start = {k: random.standard_normal(s, "float32") / width**0.5 for k, s in shapes.items()}
    x, y = random.normal(size=(256, width)).astype("float32"), random.integers(10, size=256)
    return Problem(x, y, start), Recipe(0.01, 1000, "float32")

def train(problem, recipe):
    p = {name: torch.tensor(value, requires_grad=True) for name, value in problem.start.items()}
    x, y = torch.tensor(problem.features), torch.tensor(problem.labels)
    optimizer = torch.optim.SGD(p.values(), recipe.learning_rate)
    for _ in range(recipe.epochs):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(torch.tanh(x @ p["a"]) @ p["b"], y)
        loss.backward()
        optimizer.step()
        yield loss, p

if __name__ == "__main__":
    for _ in train(*setup()):
        pass
"""


def judging(dtype: str) -> None:
    case = Case("data", generated(1_000_000, 100, dtype), Recipe(0.03, dtype=dtype))  # type: ignore[arg-type]
    steps = impl_numpy.train(case.problem, case.recipe)
    trace = Recording(
        tensors_of(case.shapes),
        np.array([np.hstack([loss, *values.values()]) for loss, values in steps], float),
    )
    trained = seconds(lambda: deque(impl_numpy.train(case.problem, case.recipe), 0))
    judged = seconds(lambda: sum_up(audit_all([Trial(case, trace)], dtype)))
    print(f"1,000,000 × 100, {dtype}: eager run {trained:.2f} s, judging it {judged:.2f} s")


def memory_of_compare() -> None:
    small, large = (
        python("-c", COMPARE.format(rows), watch=True).megabytes for rows in (100, 1_000_000)
    )
    print(
        f"compare on 800 MB: {large - small:,.0f} MB above the frameworks' {small:,.0f}, "
        f"{(large - small) / 800:.1f} times the data"
    )


def other_model() -> None:
    with tempfile.TemporaryDirectory() as folder:
        (model := Path(folder, "model.py")).write_text(MODEL)
        check = "-m", "lockstep", "check", model, "--reference", model
        peaks = []
        for width in 16, 1000:
            ENVIRONMENT["WIDTH"] = str(width)
            once = python(model).seconds
            checked, peak, _ = python(*check, watch=True, pause=SLOW_WATCH_SECONDS)
            peaks.append(peak)
            print(
                f"{width * (width + 10):,} parameters, 1,000 steps: one run {once:.1f} s, "
                f"check {checked:.1f} s, {checked / (2 * once):.1f} times a run of each side"
            )
        print(f"The larger check takes {peaks[1] - peaks[0]:,.0f} MB more memory")


def two_workers() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    problem = generated(2_000_000, 100, "float64")
    for workers in 1, 2:
        how = {
            "mode": "eager",
            "dtype": "float64",
            "device": "cpu",
            "epochs": 10,
            "workers": workers,
        }
        (run,) = lockstep.bench(problem, backends="torch", **how).runs
        print(
            f"2,000,000 × 100 (1,600 MB), {workers} PyTorch worker(s): "
            f"{1e3 * run.seconds_per_epoch:.0f} ms per epoch, {run.peak_bytes / 1e6:,.0f} MB "
            "each"
        )


if __name__ == "__main__":
    judging("float64")
    judging("float32")
    memory_of_compare()
    other_model()
    two_workers()
