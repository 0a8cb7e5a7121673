"""Timing whole processes, with the peak memory of all that they start."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

# The first two can only slow NumPy's BLAS. Under the third, a clone is compiled anew at every
# start, which no installed package is.
HANDICAPS = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in HANDICAPS}


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cpu_seconds: float


def python(
    *arguments: object, statuses: tuple[int, ...] = (0,), watch: bool = False, pause: float = 0.02
) -> Cost:
    """Run Python once. With `watch`, sample memory, counting shared pages once."""
    line, peak, began = [sys.executable, *map(str, arguments)], 0, time.perf_counter()
    used_before = _cpu_of_children()
    with subprocess.Popen(
        line, env=ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while watch and process.poll() is None:
            with suppress(psutil.Error):
                family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(pause)
    assert process.returncode in statuses, (line, process.returncode)
    return Cost(time.perf_counter() - began, peak / 1e6, _cpu_of_children() - used_before)


def _cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def side_by_side(
    commands: dict[str, list[object]], rounds: int = 5, watch: bool = False
) -> dict[str, float]:
    """The median seconds of each command, taken in turns. Status 1, a mismatch, is allowed.

    With `watch`, each runs once more for its peak memory.
    """
    times = [
        [
            python(*line, statuses=(0, 1) if "check" in line else (0,)).seconds
            for line in commands.values()
        ]
        for _ in range(rounds)
    ]
    medians = {
        name: sorted(own)[rounds // 2]
        for name, own in zip(commands, zip(*times, strict=True), strict=True)
    }
    for name, seconds in medians.items():
        peak = f" {python(*commands[name], watch=True).megabytes:,.0f} MB |" if watch else ""
        print(f"| {name} | {seconds:.2f} s |{peak}", flush=True)
    return medians
