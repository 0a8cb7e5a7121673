"""Score the places and causes that `diff` gives, on the faults that planted/ draws.

python -m benchmarks.location_scoreboard [--seed 0] [--place 0] [--loop 0] [--two 15]

Each held-out fault is planted once. The numbers are of further draws, from the faults that
Lockstep was tuned on. A draw of two has one fault of each kind.

Every planted fault is in its row's denominator, whatever its verdict.
"""

import argparse
import os
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import lockstep
from benchmarks.planted import Planted, each_held_out, plant
from lockstep.results import Result

COUNTS = {"place": 0, "loop": 0, "two": 15}
ROWS = {
    "mismatch": "Planted faults that got `mismatch`",
    "layer": "Faults in the data or a pass, placed in the right layer",
    "line": "Of those in the script's own code, on the right line",
    "cause": "Faults in the loop or optimizer, given the right cause",
    "both": "Two faults at once, both named or placed",
    "wrong cause": "Runs with a cause that the port does not have",
    "wrong place": "Places that were given, and lie in another layer and line",
}


def is_in_layer(result: Result, planted: Planted) -> bool:
    """A fault outside every layer must be placed outside them too."""
    if not (result.location and result.location.port and result.fault_in != "update"):
        return False
    path = f"/{result.location.port.module.replace('.', '/')}/"
    return any(f"/{layer.replace('.', '/')}/" in path for layer in planted.layers)


def is_on_line(result: Result, planted: Planted) -> bool:
    place = result.location and result.location.port
    return bool(place) and (Path(place.file).name, place.line) in planted.lines


def scores(group: str, planted: Planted, result: Result) -> dict[str, bool]:
    named = set(planted.causes) <= set(result.causes)
    is_placed = is_in_layer(result, planted) or is_on_line(result, planted)
    found = {
        "mismatch": result.verdict == "mismatch",
        "wrong cause": bool(set(result.causes) - {*planted.causes, *planted.also_true}),
    }
    if group == "place":
        found["layer"] = is_in_layer(result, planted)
        found |= {"line": is_on_line(result, planted)} if planted.lines else {}
        found |= {"wrong place": not is_placed} if result.location else {}
    elif group == "loop":
        found["cause"] = named
    else:
        found["both"] = named and (is_placed or len(planted.causes) > 1)
    return found


def score(group: str, write: Callable[[Path], Planted]) -> dict[str, bool]:
    with tempfile.TemporaryDirectory() as folder:
        planted = write(Path(folder))
        result = lockstep.diff(planted.reference, planted.port)
        found = scores(group, planted, result)
    if missed := [row for row, counts in found.items() if counts == row.startswith("wrong")]:
        said = str(result).rpartition("\n\n")[2]
        print(f"{', '.join(missed)}: {group}: {planted}\n{said}\n", flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (COUNTS | {"seed": 0, "processes": 2}).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    asked = parser.parse_args()
    draws = [
        (group, partial(plant, asked.seed * 10_000 + number, group))
        for group in COUNTS
        for number in range(vars(asked)[group])
    ]
    groups, writers = zip(*each_held_out(asked.seed), *draws, strict=True)
    os.environ["OMP_NUM_THREADS"] = "1"
    counted: Counter[str] = Counter()
    runs: Counter[str] = Counter()
    with ThreadPoolExecutor(asked.processes) as pool:
        for found in pool.map(score, groups, writers):
            counted.update(row for row, counts in found.items() if counts)
            runs.update(found.keys())
    print("| | Count | Of |\n|---|---:|---:|")
    for row, words in ROWS.items():
        print(f"| {words} | {counted[row]} | {runs[row]} |")


if __name__ == "__main__":
    main()
