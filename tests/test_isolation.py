"""A worker that is missing, raises, dies or hangs is an error: never a match, and never a hang."""

import os
import pkgutil
import re
import signal
import subprocess
import sys
import time
import venv
from pathlib import Path

import numpy as np
import psutil
import pytest

import lockstep

pytestmark = pytest.mark.slow

HEAD = (
    "import os, subprocess, sys, time\ndef train(problem, recipe):\n    print('hello from the "
    "port')\n"
)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def gone(processes):
    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return wait_until(lambda: not any(map(running, processes)), 10)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("raise KeyError('oops')", 'port.py", line 4, in train'),
        ("os.kill(os.getpid(), 9)", "killed by SIGKILL"),
        ("os._exit(0)", "exited with status 0"),
        ("sys.exit(0)", "SystemExit"),
        ("time.sleep(600)", "timed out"),
        ("input()", "EOFError"),
    ],
)
def test_failing_port(run, write, body, said):
    done = run("check", write("port.py", f"{HEAD}    {body}\n    yield"), "--json", "--timeout", 3)
    assert (done.returncode, done.json["verdict"]) == (2, "error")
    assert said in done.json["message"]
    assert "hello from the port" in done.json["message"]
    assert "lockstep/r" not in done.json["message"]


@pytest.mark.parametrize(
    "body", ["return 3", "yield 0.5", "yield None, {'weights': 1}", "yield 'a', {'weights': 1}"]
)
def test_broken_contract_is_explained(write, body):
    result = lockstep.check(write("port.py", f"{HEAD}    {body}"))
    assert result.verdict == "error"
    assert "Traceback" not in result.message


def test_printing_does_not_disturb_json(run, write):
    lines = "os.write(1, b'{')", "import impl_numpy", "yield from impl_numpy.train(problem, recipe)"
    port = HEAD + "".join(f"    {line}\n" for line in lines)
    assert run("check", write("port.py", port), "--json").json["verdict"] == "match"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_no_process_stays_behind(write, tmp_path, number):
    port = write("port.py", f"{HEAD}    subprocess.run(['sleep', '600'])\n    yield")
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-m", "lockstep", "check", port], env=environment, stderr=subprocess.PIPE
    ) as command:
        family = wait_until(
            lambda: len(found := psutil.Process(command.pid).children(True)) == 2 and found
        )
        command.send_signal(number)
        assert b"Traceback" not in command.communicate(timeout=20)[1]
    assert gone(family)
    assert number == signal.SIGKILL or not list(tmp_path.glob("lockstep-*"))


@pytest.mark.parametrize(
    ("number", "ranks", "said"),
    [
        (signal.SIGKILL, [1], "worker 1 was killed"),
        (signal.SIGSTOP, [1], "worker 1 (hangs|timed out)"),
        (signal.SIGSTOP, [0, 1], "worker 0 and torch worker 1 timed out"),
    ],
)
def test_lost_data_parallel_worker_is_named(table_file, tmp_path, number, ranks, said):
    model = tmp_path / "model.json"
    line = (
        f"-m lockstep train {table_file} -o {model} --backend torch --workers 2 --device cpu "
        "--epochs 9000000 --timeout 15"
    )
    with subprocess.Popen(
        [sys.executable, *line.split()], stderr=subprocess.PIPE, text=True
    ) as command:

        def connected():
            workers = psutil.Process(command.pid).children()
            linked = [
                w for w in workers if any(s.status == "ESTABLISHED" for s in w.net_connections())
            ]
            return len(linked) == 2 and sorted(linked, key=lambda worker: worker.environ()["RANK"])

        workers = wait_until(connected)
        for rank in ranks:
            workers[rank].send_signal(number)
        assert re.search(f"torch {said}", command.communicate(timeout=60)[1])
    assert (command.returncode, model.exists()) == (2, False)
    assert gone(workers)


@pytest.fixture(scope="module")
def numpy_only(tmp_path_factory):
    """An interpreter that has NumPy, but no framework and no Lockstep."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    for installed in Path(np.__file__).parents[1].glob("numpy*"):
        next(folder.glob("lib/*/site-packages")).joinpath(installed.name).symlink_to(installed)
    return folder / "bin/python"


def test_another_environment_needs_only_numpy(numpy_only):
    assert lockstep.compare(backends="numpy", python={"numpy": numpy_only}).verdict == "match"


def test_missing_backend_is_an_error(run, numpy_only):
    done = run("compare", "--backends", "numpy,torch", "--python", f"torch={numpy_only}")
    assert done.returncode == 2
    assert "torch is not installed" in done.stderr


def test_missing_gpu_is_an_error(run, root, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = run("compare", "--device", "gpu")
    assert done.returncode == 2
    assert "pip install 'tensorflow[and-cuda]'" in done.stderr
    assert "pip uninstall torch" in done.stderr
    assert run("compare", "--backends", "numpy", "--device", "gpu").returncode == 2
    assert run("check", root / "examples/numpy_folded_bias.py", "--device", "gpu").returncode == 2


def test_missing_compiler_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    result = lockstep.compare(backends="torch", mode="compiled", device="cpu")
    assert (result.verdict, "Traceback" in result.message) == ("error", False)
    assert "C++ compiler" in result.message


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import lockstep.pytest_plugin", "numpy rich typer"),
        ("import lockstep.cli.main", "numpy"),
        ("import lockstep.running.worker", "rich typer polars"),
        ("import lockstep; lockstep.diff, lockstep.record", "polars plotly numba jax keras"),
        ("import lockstep; lockstep.compare(backends='numpy,torch')", "polars plotly numba"),
    ],
)
def test_imports_stay_light(code, unwanted):
    shown = subprocess.check_output(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True
    )
    assert {"torch", "tensorflow", *unwanted.split()}.isdisjoint(shown.split())


def test_no_module_hides_a_public_function():
    modules = {module.name for module in pkgutil.iter_modules(lockstep.__path__)}
    assert "results" in modules
    assert modules.isdisjoint(lockstep.__all__)


def test_a_port_in_a_package_may_use_relative_imports(tmp_path, write):
    (tmp_path / "mine/loops").mkdir(parents=True)
    write("mine/__init__.py", "from impl_numpy import train")
    write("mine/loops/__init__.py", "")
    assert lockstep.check(write("mine/loops/port.py", "from .. import train")).verdict == "match"


def test_workers_meet_in_a_temporary_folder_with_a_space(run, tmp_path):
    (folder := tmp_path / "my files").mkdir()
    line = ["compare", "--backends", "torch", "--workers", 2, "--device", "cpu", "--timeout", 60]
    assert run(*line, env=os.environ | {"TMPDIR": str(folder)}).returncode == 0


def test_compiling_needs_no_folder_to_write_to():
    no_cache = "import numba.core.caching as c; c.CacheImpl._locator_classes = []"
    subprocess.run([sys.executable, "-c", f"{no_cache}; import impl_numpy.kernel"], check=True)
