import json
import os
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import lockstep
import lockstep.reporting  # so that a result prints as it does for a user
from lockstep.checking.logistic.examination import judge_port
from lockstep.checking.measured.generators import judge_model
from lockstep.checking.measured.trials import as_reference
from lockstep.running.launcher import launching
from lockstep.running.subjects import Generator
from lockstep.running.targets import describe

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture
def run(tmp_path):
    """Run the command in a scratch folder. With --json, the parsed output is in `.json`."""

    def command(*arguments, **how):
        line = [sys.executable, "-m", "lockstep", *map(str, arguments)]
        done = subprocess.run(
            line, cwd=tmp_path, capture_output=True, text=True, timeout=300, **how
        )
        done.json = json.loads(done.stdout) if "--json" in arguments else None
        return done

    return command


@pytest.fixture
def write(tmp_path):
    def file(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return file


@pytest.fixture(scope="session")
def judged():
    """`check`'s outcome and diagnoses for a port on some cases, with one worker for all tests."""
    with launching({}, {}, timeout=120) as launch:
        side = launch.port("port")

        def judge(port, cases, dtype=None):
            own = replace(side, target=describe(port))
            finding = judge_port(own, cases, dtype, cases[0].name == "data")[1]
            return finding, finding.diagnoses

        yield judge


@pytest.fixture(scope="session")
def checked():
    """The result of `check --reference`, with one pair of workers for all tests."""
    with launching({}, {}, timeout=120) as launch:
        sides = launch.port("port"), launch.port("reference")

        def check(port, reference, problem, recipe, dtype=None):
            own, known = (
                replace(s, target=describe(f))
                for s, f in zip(sides, (port, reference), strict=True)
            )
            return judge_model(own, as_reference(Generator(known, problem, recipe), None), dtype)[0]

        yield check


@pytest.fixture(scope="session")
def table():
    """Unscaled features and labels that no plane separates."""
    random = np.random.default_rng(5)
    standard = random.normal(size=(300, 3))
    labels = standard @ [1.0, -0.7, 0.3] + random.logistic(size=300) > 0
    return standard * [1000, 1, 0.001] + [5000, 0, 0], labels.astype(float)


@pytest.fixture
def table_file(table, tmp_path):
    path = tmp_path / "table.csv"
    np.savetxt(path, np.column_stack(table), "%.17g", ",", header="a,b,c,y", comments="")
    return path


@pytest.fixture(scope="session")
def private_shell():
    """The start of a command line that runs a shell script where only loopback exists."""
    line = [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        'ip link set lo up && exec sh -c "$0"',
    ]
    if subprocess.run(shlex.join([*line, "true"]), shell=True, capture_output=True).returncode == 0:
        return line
    if not os.environ.get("LOCKSTEP_TEST_OPEN_PORTS"):
        pytest.skip("no private network namespace can be made; LOCKSTEP_TEST_OPEN_PORTS=1 opts in")
    return ["sh", "-c"]


@pytest.fixture
def run_privately(private_shell, tmp_path):
    """Run a shell script there, in a scratch folder. It must succeed."""

    def run(script):
        done = subprocess.run(
            [*private_shell, script], cwd=tmp_path, capture_output=True, text=True, timeout=200
        )
        assert done.returncode == 0, done.stderr

    return run


@pytest.fixture
def record_under_torchrun(run_privately, tmp_path):
    """Record a script with two workers, and give the recording's folder."""

    def record(script):
        launcher = "torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1"
        line = f"GLOO_SOCKET_IFNAME=lo {sys.executable} -m {launcher} -m lockstep record"
        run_privately(f"{line} {shlex.quote(script)} -o workers")
        return tmp_path / "workers"

    return record


@pytest.fixture(scope="session")
def job_scripts():
    return ROOT / "tests/scripts"


@pytest.fixture(scope="session")
def job_recording(job_scripts, tmp_path_factory):
    """The small job in plain PyTorch, recorded once as the reference for many ports."""
    folder = tmp_path_factory.mktemp("job") / "recording"
    lockstep.record(job_scripts / "in_torch.py", folder)
    return folder
