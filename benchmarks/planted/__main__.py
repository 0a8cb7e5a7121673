"""Plant every fault in every block where it fits, and compile it. With --run, train it too."""

import argparse
import contextlib
import io
import math
import re
import runpy
import sys
import tempfile
from pathlib import Path
from random import Random

from benchmarks.planted.pairs import HELD_OUT, PAIRS, SCRIPTS, Pair
from benchmarks.planted.planter import write

ROUNDING = 1e-6  # relative; the correct pairs' losses agree to about 3e-7


def losses(script: Path | str) -> list[float]:
    """Run the script in this process, so that each framework is imported once."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(script), run_name="__main__")
    return [float(loss) for loss in re.findall(r"loss (\S+)", output.getvalue())]


def gap(expected: list[float], actual: list[float]) -> float:
    gaps = [abs(b / a - 1) for a, b in zip(expected, actual, strict=True)]
    return max(gaps) if all(map(math.isfinite, gaps)) else math.inf


def compile_all(pair: Pair, folder: Path) -> None:
    for fault in pair.place + pair.loop:
        for block in fault.blocks or range(pair.depth):
            port = Path(write(pair, [fault.in_block(block)], folder).port)
            compile(port.read_text(encoding="utf-8"), f"{pair.family}: {fault.name}", "exec")


def run_all(pair: Pair, folder: Path, pattern: str) -> bool:
    """Return whether the correct port agrees with its reference, and no faulty one does."""
    faults = [f for f in pair.place + pair.loop if re.search(pattern, f"{pair.family}: {f.name}")]
    if not faults:
        return True
    correct = losses(pair.port)
    difference = gap(losses(pair.reference), correct)
    print(f"  {difference:8.1e}  no fault")
    passed = difference < ROUNDING
    for fault in faults:
        block = Random(fault.name).choice(fault.blocks or range(pair.depth))
        difference = gap(correct, losses(write(pair, [fault.in_block(block)], folder).port))
        print(f"  {difference:8.1e}  {fault.name}", "" if difference > ROUNDING else "(NO EFFECT)")
        passed &= difference > ROUNDING
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--run", nargs="?", const=".", metavar="REGEX", help='of "family: fault"; all by default'
    )
    pattern = parser.parse_args().run
    sys.path.insert(0, str(SCRIPTS))
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        for pair in PAIRS + HELD_OUT:
            compile_all(pair, Path(folder))
            print(f"{pair.family}: {len(pair.place)} place faults, {len(pair.loop)} loop faults")
            if pattern:
                passed &= run_all(pair, Path(folder), pattern)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
