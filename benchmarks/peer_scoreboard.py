"""Score `diff`, pytest-torch and TrainParity on the jobs that they share.

python -m benchmarks.peer_scoreboard PYTHON

PYTHON is an environment with both peers, in which Lockstep's sides run too. TrainParity needs
Python 3.11 and a PyTorch before 2.14.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import lockstep
from benchmarks.shared_jobs import job
from benchmarks.tally import VERDICTS, Tally

TOOLS = "Lockstep", "pytest-torch", "TrainParity"
UNCHANGED = {"accumulate": 1, "resume": 0}
TASKS = {"accumulate": "Accumulation", "resume": "Resuming"}


def ports(task: str) -> list[str]:
    """The correct ones first, as the peers list their verdicts."""
    faulty = [f"{job.FAULTY[task]} {fault}" for fault in job.FAULTS[task]]
    return [*map(str, job.CORRECT[task]), *faulty]


def verdicts(python: str, run: tuple[str, str, str]) -> list[str]:
    task, tool, model = run
    if tool != "Lockstep":
        line = [python, "-m", "benchmarks.shared_jobs.peers", tool, model, task]
        answer = json.loads(subprocess.check_output(line).splitlines()[-1])
        print(f"{tool}, {task}, {model}: rtol and atol {answer['tolerance']}", flush=True)
        return answer["verdicts"]
    script, pythons = f"{job.__file__} {model} {task}", {"reference": python, "port": python}
    reference = f"{script} {UNCHANGED[task]}"
    return [
        lockstep.diff(reference, f"{script} {port}", python=pythons).verdict for port in ports(task)
    ]


def main(python: str) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    runs = list(product(TASKS, TOOLS, job.MODELS))
    tally = Tally([], [*VERDICTS, "cannot be run"])
    with ThreadPoolExecutor(2) as pool:
        scored = zip(runs, pool.map(partial(verdicts, python), runs), strict=True)
        for (task, tool, model), found in scored:
            for port, verdict in zip(ports(task), found, strict=True):
                is_faulty = " " in port
                tally.add(f"{TASKS[task]}, {'faulty' if is_faulty else 'correct'}: {tool}", verdict)
                if verdict != ("mismatch" if is_faulty else "match"):
                    print(f"{verdict}: {tool}, {model} {task} {port}", flush=True)
    print(f"\n{tally}")


if __name__ == "__main__":
    main(*sys.argv[1:])
