"""`lockstep diff` on the pairs in scripts/, which a model wrote without sight of the harness.

python -m benchmarks.script_scoreboard [WORD]    # only the rows that have this word
"""

import csv
import os
import sys
import time
from collections import Counter
from pathlib import Path

import lockstep

FOLDER = Path(__file__).with_name("scripts")


def outcome_of(result, wrong_step: int | None) -> str:
    if result.verdict != "mismatch" or wrong_step is None:
        return result.verdict
    step = result.first_divergence.step
    when = "at its step" if step == wrong_step else "later" if step > wrong_step else "too early"
    return f"mismatch {when}"


def main() -> None:
    os.chdir(FOLDER)
    with Path("cases.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if "".join(sys.argv[1:]) in str(row)]
    counts = Counter()
    for row in rows:
        wrong_step, began = int(row["first_wrong_step"] or 0) or None, time.perf_counter()
        result = lockstep.diff(row["reference"], row["port"])
        key = "faulty" if wrong_step else "correct", outcome_of(result, wrong_step)
        counts[key] += 1
        seconds = time.perf_counter() - began
        print(*key, row["port"], *result.causes, f"{seconds:.0f} s", sep=" | ", flush=True)
    for (kind, outcome), count in sorted(counts.items()):
        print(f"{kind}: {outcome}: {count}")


if __name__ == "__main__":
    main()
