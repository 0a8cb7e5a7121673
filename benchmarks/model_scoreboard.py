"""Score `check --reference` on TensorFlow ports of four PyTorch model families.

python -m benchmarks.model_scoreboard [--seed 0] [--correct 200] [--faulty 200]
"""

import argparse
from collections import Counter
from dataclasses import replace
from functools import partial

from benchmarks import fixed
from benchmarks.models import problems, tf_side, torch_side
from lockstep.commands.check_model import judge_model
from lockstep.running.launcher import launching
from lockstep.running.targets import describe_function


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in ("seed", 0), ("correct", 200), ("faulty", 200):
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    runs: Counter[str] = Counter()
    rejected: dict[str, Counter[str]] = {"correct": Counter(), "faulty": Counter()}
    most_used = 0.0

    with launching({}, {}, 120) as launch:
        reference = launch.port("reference", describe_function(torch_side.train))
        side = launch.port("port")
        for number in range(arguments.correct + arguments.faulty):
            family = list(problems.FAMILIES)[number % len(problems.FAMILIES)]
            problem, recipe = problems.draw(family, 10_000 * arguments.seed + number)
            faults = problems.faults(problem, recipe)
            fault = None
            if number >= arguments.correct:  # the one that has been tried least
                runs[fault := min(faults, key=runs.__getitem__)] += 1
            port = partial(tf_side.train, fault=fault)
            candidate = replace(side, target=describe_function(port))
            result, _ = judge_model(candidate, reference, problem, recipe, None)
            where, kind = result.first_divergence, "faulty" if fault else "correct"
            if (
                where.step != faults.get(fault or "")
                if where
                else fault or result.verdict != "match"
            ):
                print(
                    f"{result.verdict}: run {number}, {family}, {recipe.dtype}, {fault}, "
                    f"{where}, {result.tolerance_used}",
                    flush=True,
                )
            if result.verdict in ("inconclusive", "error"):
                runs[result.verdict] += 1
                continue
            runs.update({kind: 1, "at once": bool(fault and where and where.step == faults[fault])})
            most_used = max(most_used, 0 if fault else result.tolerance_used or 0)
            actual, expected = (
                fixed.trajectory(t, problem, recipe) for t in (port, torch_side.train)
            )
            rejected[kind] += fixed.rejections(actual, expected, recipe.dtype)
            rejected[kind]["Lockstep"] += result.verdict == "mismatch"

    print("", fixed.HEADER, sep="\n")
    print(fixed.row("Correct runs rejected", rejected["correct"], runs["correct"]))
    print(fixed.row("Faulty runs caught", rejected["faulty"], runs["faulty"]))
    print(f"Caught at the first step at which they act: {runs['at once']} of {runs['faulty']}")
    print(f"Inconclusive: {runs['inconclusive']}, errors: {runs['error']}")
    print(f"Largest share of a budget that a correct run used: {most_used:.0%}")


if __name__ == "__main__":
    main()
