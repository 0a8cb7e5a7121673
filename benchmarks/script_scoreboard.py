"""`lockstep diff` on the pairs in scripts/, which a model wrote without sight of the harness.

python -m benchmarks.script_scoreboard [WORD]    # only the rows that have this word
"""

import csv
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lockstep
from benchmarks.tally import VERDICTS, Tally

FOLDER = Path(__file__).with_name("scripts")
ELSEWHEN = "mismatch, at another step"


def score(case: dict[str, str]) -> tuple[str, str]:
    """Its row and its column."""
    wrong_step = int(case["first_wrong_step"] or 0)
    result = lockstep.diff(case["reference"], case["port"])
    row, column = "Faulty ports" if wrong_step else "Correct ports", result.verdict
    if wrong_step and column == "mismatch" and result.first_divergence.step != wrong_step:
        column = ELSEWHEN
    print(row, column, case["port"], *result.causes, sep=" | ", flush=True)
    return row, column


def main() -> None:
    os.chdir(FOLDER)
    os.environ["OMP_NUM_THREADS"] = "1"
    with Path("cases.csv").open() as file:
        cases = [case for case in csv.DictReader(file) if "".join(sys.argv[1:]) in str(case)]
    tally = Tally([], [*VERDICTS, ELSEWHEN])
    with ThreadPoolExecutor(2) as pool:
        for scored in pool.map(score, cases):
            tally.add(*scored)
    print(f"\n{tally}")


if __name__ == "__main__":
    main()
