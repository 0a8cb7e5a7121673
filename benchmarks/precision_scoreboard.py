"""Score both gates on mixed-precision training, with the ports and the faults in precision/.

python -m benchmarks.precision_scoreboard [--seed 0] [--correct 200] [--logic 200] [--precision 100]

Each drawn run lands in one row. `assert_close` gets the same two runs, with their real dropout.
With `--device gpu` both sides run there, and no port is in Keras.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context

import numpy as np

from benchmarks import fixed
from benchmarks.precision import jobs, sides
from benchmarks.tally import VERDICTS, Tally
from lockstep.checking.measured.generators import judge_model
from lockstep.checking.measured.trials import as_reference
from lockstep.recording.tensors import to_array
from lockstep.results import Result
from lockstep.running.devices import SHARED_GPU
from lockstep.running.launcher import launching
from lockstep.running.side import Side
from lockstep.running.subjects import Generator
from lockstep.running.targets import describe_function
from lockstep_spec import Problem, Recipe

KINDS_OF_PORT = {
    "other kernels": {"sdpa", "channels-last", "handwritten-norms", "checkpointing"},
    "accumulation": {"accumulation"},
    "fused optimizers": {"foreach", "fused"},
    "torch.compile": {"compile"},
    "another framework": {"keras", "jax"},
}
FAULTS = {"logic": jobs.logic_faults, "precision": jobs.precision_faults}
COUNTS = {"correct": 200, "narrower": 40, "logic": 200, "precision": 100}
RULES = "assert_close, by the weights' dtype", "assert_close, by the narrowest dtype"

Score = tuple[str, list[str], float]


@dataclass(frozen=True)
class Drawn:
    group: str
    job: jobs.Job
    problem: Problem
    recipe: Recipe
    variant: str
    fault: str | None

    @property
    def row(self) -> str:
        if self.group == "correct":
            kind = next(k for k, variants in KINDS_OF_PORT.items() if self.variant in variants)
            return f"Correct: {kind}"
        if self.group == "narrower":
            return "Correct: under autocast against float32, with --dtype"
        return f"Faults of {self.group}"

    @property
    def references_job(self) -> jobs.Job:
        return replace(self.job, precision="float32") if self.group == "narrower" else self.job

    @property
    def narrowest(self) -> str:
        return self.job.precision.partition("-")[0]


def draw(seed: int, group: str, number: int, device: str = "cpu") -> Drawn:
    """A job is drawn again until it has a port of the group's kind."""
    left_out = {"keras"} if device == "gpu" else set()  # TensorFlow cannot share PyTorch's CUDA
    random = np.random.default_rng([seed, list(COUNTS).index(group), number])
    while True:
        job, problem, recipe = jobs.draw(int(random.integers(2**31)))
        recipe, variants = replace(recipe, device=device), set(jobs.variants(job)) - left_out
        kinds = [sorted(own & variants) for own in KINDS_OF_PORT.values()]
        kinds = list(filter(None, kinds))
        variant = str(random.choice(kinds[random.integers(len(kinds))]))
        faults = FAULTS[group](job, variant) if group in FAULTS else [None]
        if faults and (group != "narrower" or "autocast" in job.precision):
            return Drawn(group, job, problem, recipe, variant, faults[random.integers(len(faults))])


def judged(workers: list[Side], drawn: Drawn) -> Result:
    reference = partial(sides.reference, job=drawn.references_job)
    port = partial(sides.port, job=drawn.job, variant=drawn.variant, fault=drawn.fault)
    known, own = (
        replace(worker, target=describe_function(train))
        for worker, train in zip(workers, (reference, port), strict=True)
    )
    standard = as_reference(Generator(known, drawn.problem, drawn.recipe), None)
    return judge_model(own, standard, drawn.narrowest if drawn.group == "narrower" else None)[0]


def rejected_by(drawn: Drawn) -> list[str]:
    def trajectory(steps, variant):
        rows = []
        for loss, tensors in steps:
            named = sides.as_reference(drawn.job, variant, tensors)
            rows.append(np.hstack([to_array(loss), *(named[k].ravel() for k in sorted(named))]))
        return np.array(rows)

    given = drawn.problem, drawn.recipe
    expected = trajectory(sides.reference(*given, drawn.references_job), None)
    actual = trajectory(sides.port(*given, drawn.job, drawn.variant, drawn.fault), drawn.variant)
    dtypes = drawn.narrowest if "weights" in drawn.job.precision else "float32", drawn.narrowest
    pairs = zip(RULES, dtypes, strict=True)
    return [rule for rule, dtype in pairs if not fixed.is_close(actual, expected, dtype)]


def score_some(seed: int, device: str, draws: list[tuple[str, int]]) -> list[Score]:
    """For each run: its row, the columns that it counts in, and the share of a budget it used."""
    scores = []
    with launching({}, {}, 300) as launch:
        workers = [launch.port("reference"), launch.port("port")]
        for group, number in draws:
            drawn = draw(seed, group, number, device)
            result, job = judged(workers, drawn), drawn.job
            if result.verdict != ("mismatch" if drawn.fault else "match"):
                about = job.family, job.precision, job.optimizer, drawn.variant, drawn.fault
                print(f"{result.verdict}: {group} {number}", *about, result.message, flush=True)
            used = result.tolerance_used if result.verdict == "match" and not drawn.fault else 0
            scores.append((drawn.row, [result.verdict, *rejected_by(drawn)], used))
    return scores


def show(scores: list[Score]) -> None:
    tally = Tally(sorted({row for row, _, _ in scores}), [*VERDICTS, *RULES])
    for row, columns, _ in scores:
        tally.add(row, *columns)
    print(f"\n{tally}")
    print(f"Largest share of a budget that a correct run used: {max(s[2] for s in scores):.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (COUNTS | {"seed": 0, "processes": 2}).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    asked = parser.parse_args()
    draws = [(group, number) for group in COUNTS for number in range(vars(asked)[group])]
    os.environ.update(SHARED_GPU, OMP_NUM_THREADS="1")
    with ProcessPoolExecutor(asked.processes, get_context("spawn")) as pool:
        parts = (draws[first :: asked.processes] for first in range(asked.processes))
        scored = pool.map(partial(score_some, asked.seed, asked.device), parts)
        show([own for part in scored for own in part])


if __name__ == "__main__":
    main()
