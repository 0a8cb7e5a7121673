"""Milliseconds per epoch: Lockstep's compiled paths beside their peers, on equal terms.

    python -m benchmarks.epochs [ROWSxFEATURES[/BATCH] ...] [--only CONTENDER ...]

Each contender runs alone in a fresh process, with all cores and the same data and recipe.
"""

import argparse
import os
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from statistics import geometric_mean

from benchmarks.peers import PEERS, Run, seconds
from lockstep.cases import generated
from lockstep.running.bandwidth import seconds_to_read
from lockstep_spec import Problem, Recipe

SHAPES = ["2000000x8", "1000000x100", "50000x2000"]
DTYPES = ("float32", "float64")
EPOCHS = 10


def ours(name: str, problem: Problem, recipe: Recipe) -> Run:
    """Like the peers, it is timed with its data already in place."""
    backend, recipe = import_module(f"impl_{name}"), replace(recipe, mode="compiled")
    if name == "numpy":
        return lambda: float(deque(backend.train(problem, recipe), 1)[0][0])
    sum_rows, n_rows = backend.bind(problem, recipe), len(problem.labels)
    return lambda: float(
        deque(backend.training.descend(sum_rows, n_rows, problem.start, recipe), 1)[0][0]
    )


CONTENDERS = PEERS | {f"Lockstep {name}": partial(ours, name) for name in ("numpy", "tf", "torch")}


def measure(name: str, columns: list[tuple[str, str]]) -> list[tuple[float, float]]:
    """The milliseconds per epoch and the final loss, for each shape and dtype."""
    results = []
    for shape, dtype in columns:
        size, _, batch = shape.partition("/")
        n_rows, n_features = map(int, size.split("x"))
        epochs = 2 if batch else EPOCHS if n_rows > 1000 else 500
        recipe = Recipe(0.1, epochs, dtype, batch_size=int(batch) if batch else None)  # type: ignore[arg-type]
        problem = generated(n_rows, n_features, dtype)
        if name == "One pass":
            results.append((1e3 * seconds_to_read(problem.features), 0.0))
        else:
            run = CONTENDERS[name](problem, recipe)
            results.append((1e3 * seconds(run) / epochs, run()))
    return results


def main() -> None:
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":  # they can only slow NumPy's peers
        os.environ.pop(name, None)
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    asked = parser.parse_args()
    columns = [(shape, dtype) for shape in asked.shapes for dtype in DTYPES]
    print("| | " + " | ".join(f"{shape} {dtype}" for shape, dtype in columns) + " |")
    print("|---|" + "---:|" * len(columns))
    times: dict[str, list[float]] = {}
    first_losses: list[float] = []
    for name in "One pass", *asked.only:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            milliseconds, losses = zip(*pool.submit(measure, name, columns).result(), strict=True)
        times[name] = list(milliseconds)
        print(f"| {name} | " + " | ".join(f"{t:.3g}" for t in times[name]) + " |", flush=True)
        if not name.startswith(("One pass", "Keras")):  # Keras logs an epoch's mean loss
            first_losses = first_losses or list(losses)
            assert all(abs(a - b) < 1e-3 for a, b in zip(losses, first_losses, strict=True)), name

    def fastest(names: list[str]) -> list[float]:
        rows = (times[name] for name in names if name in times)
        return [min(column) for column in zip(*rows, strict=True)]

    for title, slower, faster in [
        ("Fastest peer / Lockstep numpy", list(PEERS), ["Lockstep numpy"]),
        ("TensorFlow eager / Lockstep tf", ["TensorFlow eager"], ["Lockstep tf"]),
        ("PyTorch eager / Lockstep torch", ["PyTorch eager"], ["Lockstep torch"]),
        ("Keras fit, arrays / Lockstep numpy", ["Keras fit, arrays"], ["Lockstep numpy"]),
        ("Keras fit, cached / Lockstep numpy", ["Keras fit, cached dataset"], ["Lockstep numpy"]),
        ("Lockstep numpy / one pass", ["Lockstep numpy"], ["One pass"]),
    ]:
        if not (fastest(slower) and fastest(faster)):
            continue
        ratios = [a / b for a, b in zip(fastest(slower), fastest(faster), strict=True)]
        cells = " | ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"| **{title}** (geometric mean {geometric_mean(ratios):.2f}) | {cells} |")


if __name__ == "__main__":
    main()
