"""Score `check --reference` on TensorFlow ports of four PyTorch model families.

python -m benchmarks.model_scoreboard [--seed 0] [--correct 200] [--faulty 60]

Each drawn run lands in one row. Every second correct port that matches is run again with a fault in
one tensor, from a drawn step on, of twice the power that the match stated for that tensor.
"""

import argparse
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context

import numpy as np

from benchmarks import fixed
from benchmarks.models import problems
from benchmarks.models.problems import Loop, Slip
from benchmarks.models.sides import port_run, reference_run
from benchmarks.tally import VERDICTS, Tally
from lockstep.checking.measured.generators import judge_model
from lockstep.checking.measured.trials import as_reference
from lockstep.results import Result
from lockstep.running.launcher import launching
from lockstep.running.side import Side
from lockstep.running.subjects import Generator
from lockstep.running.targets import describe_function

ROWS = {
    "correct": "Correct ports",
    "mistake": "Ports with a common mistake",
    "twice": "One tensor, wrong by twice its stated power",
    "drawn": "One tensor, wrong by 0.01% to 100%",
}
SHARE_OF_DRAWN = 3  # one in so many faulty runs has a fault of a drawn size


@dataclass(frozen=True)
class Scored:
    row: str
    about: str
    result: Result
    fixed_rules: list[str]
    slip: Slip | None

    @property
    def breaks_promise(self) -> bool:
        """Whether a fault passed that is twice the power which its match states."""
        if self.slip is None or self.result.verdict != "match":
            return False
        (tensor,) = (own for own in self.result.tensors if own.name == self.slip.tensor)
        moving = tensor.power is not None and self.slip.step < (tensor.still_from or np.inf)
        return self.row == "twice" or (moving and abs(self.slip.share) >= 2 * (tensor.power or 0))


def score_one(sides: list[Side], seed: int, number: int, faulty: bool) -> Iterator[Scored]:
    family = problems.FAMILIES[number % len(problems.FAMILIES)]
    random = np.random.default_rng([seed, number, faulty])
    problem, recipe = problems.draw(family, int(random.integers(2**31)))
    loop, steps = Loop.draw(random), recipe.steps(len(problem.labels))
    train = partial(reference_run, loop=loop)
    known = as_reference(
        Generator(replace(sides[0], target=describe_function(train)), problem, recipe), None
    )
    expected = fixed.trajectory(train, problem, recipe)

    def scored(row: str, fault: str | None = None, slip: Slip | None = None) -> Scored:
        port = partial(port_run, loop=loop, fault=fault, slip=slip)
        result, _ = judge_model(replace(sides[1], target=describe_function(port)), known, None)
        rules = fixed.rejections(fixed.trajectory(port, problem, recipe), expected, recipe.dtype)
        about = (
            f"run {number}, {family}, {recipe.optimizer}, {recipe.dtype}, {steps} steps, "
            f"{loop.schedule}, {result.method}, {fault or slip or 'no fault'}"
        )
        return Scored(row, about, replace(result, runs={}, cases=[]), rules, slip)

    sign = random.choice([-1, 1]).item()
    if faulty and number % SHARE_OF_DRAWN:
        yield scored("mistake", fault=str(random.choice(list(problems.faults(problem, recipe)))))
    elif faulty:
        name, step = str(random.choice(list(problem.start))), problems.between(random, 1, steps)
        yield scored("drawn", slip=Slip(name, step, sign * problems.log_uniform(random, 1e-4, 1)))
    else:
        yield (correct := scored("correct"))
        moving = [tensor for tensor in correct.result.tensors if tensor.power]
        if correct.result.verdict == "match" and number // len(problems.FAMILIES) % 2:
            tensor = moving[random.integers(len(moving))]
            last = (tensor.still_from or steps + 1) - 1
            # The last steps are the hardest, so a third of the faults begin there.
            step = last if random.random() < 1 / 3 else problems.between(random, 1, last)
            yield scored("twice", slip=Slip(tensor.name, step, 2 * sign * (tensor.power or 0)))


def score_some(seed: int, draws: list[tuple[int, bool]]) -> list[Scored]:
    found = []
    with launching({}, {}, 120) as launch:
        sides = [launch.port("reference"), launch.port("port")]
        for own in (own for draw in draws for own in score_one(sides, seed, *draw)):
            result = own.result
            if result.verdict != ("match" if own.row == "correct" else "mismatch"):
                said = f"power {result.power:.1e}" if result.power else result.message
                print(f"{result.verdict}: {own.row} {own.about}: {said}", flush=True)
            found.append(own)
    return found


def show(found: list[Scored]) -> None:
    tally = Tally(ROWS.values(), [*VERDICTS, *fixed.RULES])
    for own in found:
        tally.add(ROWS[own.row], own.result.verdict, *own.fixed_rules)
    print(f"\n{tally}")
    print(f"Matches on a fault of twice their power: {sum(own.breaks_promise for own in found)}")
    matches = [own.result for own in found if own.row == "correct" and own.result.power]
    used = max(result.tolerance_used or 0 for result in matches)
    print(f"Largest share of a budget that a correct run used: {used:.0%}")
    for kind in sorted({(str(result.judged_as), str(result.method)) for result in matches}):
        alike = [result for result in matches if (result.judged_as, result.method) == kind]
        power, from_start = np.median([(own.power, own.power_from_start) for own in alike], axis=0)
        print(f"{len(alike)} {kind}: median power {power:.1e}, and {from_start:.1e} from the start")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in ("seed", 0), ("correct", 200), ("faulty", 60), ("processes", 2):
        parser.add_argument(f"--{name}", type=int, default=default)
    asked = parser.parse_args()
    draws = [(n, False) for n in range(asked.correct)] + [(n, True) for n in range(asked.faulty)]
    np.random.default_rng(0).shuffle(draws)  # so that each process gets its share of every family
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(asked.processes, get_context("spawn")) as pool:
        parts = (draws[first :: asked.processes] for first in range(asked.processes))
        scores = pool.map(partial(score_some, asked.seed), parts)
        show([own for part in scores for own in part])


if __name__ == "__main__":
    main()
