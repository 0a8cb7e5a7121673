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
NAMED, MISNAMED = "Named by a true cause", "Given a cause that it does not have"
CORRECT, CATALOGUED, OTHER = "Correct ports", "Faults that have a known cause", "Other faults"


def score(case: dict[str, str]) -> list[str]:
    """Its row, and then its columns."""
    wrong_step, true_causes = int(case["first_wrong_step"] or 0), case["true_causes"].split()
    result = lockstep.diff(case["reference"], case["port"])
    row = CATALOGUED if true_causes else OTHER if wrong_step else CORRECT
    where = result.first_divergence
    columns = [ELSEWHEN if wrong_step and where and where.step != wrong_step else result.verdict]
    columns += {NAMED if cause in true_causes else MISNAMED for cause in result.causes}
    print(row, *columns, case["port"], *result.causes, sep=" | ", flush=True)
    return [row, *columns]


def main() -> None:
    os.chdir(FOLDER)
    os.environ["OMP_NUM_THREADS"] = "1"
    with Path("cases.csv").open() as file:
        cases = [case for case in csv.DictReader(file) if "".join(sys.argv[1:]) in str(case)]
    tally = Tally([CORRECT, CATALOGUED, OTHER], [*VERDICTS, ELSEWHEN, NAMED, MISNAMED])
    with ThreadPoolExecutor(2) as pool:
        for scored in pool.map(score, cases):
            tally.add(*scored)
    print(f"\n{tally}")


if __name__ == "__main__":
    main()
