"""How scripts are named and run, and what one gets that cannot be judged."""

import json
import shutil

import pytest

import lockstep
from lockstep import InputError
from lockstep.running.scripts import Script

pytestmark = pytest.mark.slow

OPENING = "import os, sys, time\nimport torch\nweights = torch.ones(3, requires_grad=True)\n"
LOOP = """optimizer = torch.optim.SGD([weights], 0.1)
for step in range(1, 4):
    weights.sin().sum().backward()
    optimizer.step()
"""


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("raise KeyError('oops')", 'script.py", line 4, in <module>'),
        ("sys.exit(3)", "SystemExit: 3"),
        ("os.kill(os.getpid(), 9)", "killed by SIGKILL"),
        ("os._exit(0)", "exited with status 0"),
        ("time.sleep(600)", "timed out"),
        ("", "without an update that Lockstep can see"),
        ("weights.sum().backward()\nweights.data -= weights.grad", "written by hand"),
        (f"{LOOP}    assert step < 2", "AssertionError"),
        ("torch.optim.SGD([torch.zeros(()).expand(10**5, 10**5)])", "10,000,000,000 values"),
    ],
    ids=["raises", "exits", "dies", "vanishes", "hangs", "idle", "by-hand", "raises-late", "huge"],
)
def test_a_script_that_cannot_be_judged(write, body, said):
    result = lockstep.diff(write("script.py", OPENING + body), timeout=8 if "sleep" in body else 60)
    assert (result.verdict, said in result.message) == ("error", True), result
    assert "lockstep/r" not in result.message
    assert "runpy" not in result.message


@pytest.mark.parametrize(
    ("reference", "port"), [("", "ends-early"), ("ends-early", "")], ids=["port", "reference"]
)
def test_a_script_that_ends_before_the_other(job_scripts, job_recording, reference, port):
    own, other = (
        f"{job_scripts}/in_torch.py {way}" if way else job_recording for way in (reference, port)
    )
    result = lockstep.diff(own, other)
    assert (result.verdict, result.first_divergence.step) == ("mismatch", 5)


def test_a_module_runs_with_its_arguments_its_settings_and_fresh_imports(run, write, tmp_path):
    (tmp_path / "mine").mkdir()
    write("mine/__init__.py", "import os\nos.environ['OMP_NUM_THREADS'] = '1'\nruns = []")
    checks = """from . import runs
runs.append(1)
assert (__name__, sys.argv[1:], runs) == ("__main__", ["--name", "two words"], [1])
assert torch.get_num_threads() == 1
"""
    stubborn = f"try:\n    exec({LOOP!r})\nexcept BaseException:\n    time.sleep(600)"
    write("mine/train.py", OPENING + checks + stubborn)
    done = run(
        "diff", "-m mine.train --name 'two words'", "--steps", 2, "--json", "--report", "page.html"
    )
    assert (done.returncode, done.json["power_through_step"]) == (0, 2), done.stderr
    assert "match through step 2" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_match_says_where_the_scripts_were_stopped(write):
    loop = OPENING + LOOP.replace("(1, 4)", "(1, 13)") + "    optimizer.zero_grad()\n"
    script = write("script.py", loop)
    late = write("late.py", loop + "    optimizer.param_groups[0]['lr'] += step == 11\n")
    stopped = lockstep.diff(script, late)
    assert (stopped.verdict, stopped.stopped_at_step) == ("match", 10)
    assert "match through step 10" in str(stopped)
    assert "not judged: Any step after 10" in str(stopped)
    assert lockstep.diff(script, late, steps=20).first_divergence.step == 12
    whole = lockstep.diff(script, steps=20)
    assert (whole.verdict, whole.stopped_at_step) == ("match", None)
    assert "not judged" not in str(whole)


def test_a_script_whose_imports_start_threads_gets_a_new_process_for_each_run(
    write, tmp_path, monkeypatch
):
    (tmp_path / "site-packages").mkdir()
    pool = "from concurrent import futures\npool = futures.ThreadPoolExecutor(1)\n"
    write("site-packages/threaded.py", f"{pool}pool.submit(int).result()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    script = write(
        "script.py", f"import threaded\n{OPENING}threaded.pool.submit(int).result()\n{LOOP}"
    )
    lockstep.record(write("plain.py", OPENING + LOOP), "plain")
    assert lockstep.diff("plain", script, timeout=60).verdict == "match"


def test_a_gpu_that_is_asked_for_must_be_used(write, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = lockstep.diff(write("script.py", OPENING + LOOP), device={"port": "gpu"})
    assert (result.verdict, "port: A GPU was asked for" in result.message) == ("error", True)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("missing.py --lr 1", "Cannot read missing.py"),
        ("train.py 'open", "No closing quotation"),
        ("torchrun train.py", "lockstep record"),
        (".venv/bin/python train.py", "--python"),
        ("", "A side is a script"),
        (".", "no recording"),
    ],
)
def test_a_side_that_is_no_script(line, said):
    with pytest.raises(InputError, match=said):
        lockstep.diff(line)


def test_a_line_may_begin_with_python_and_a_path_may_have_spaces(write):
    write("my train.py", "")
    assert Script.of("python3 'my train.py' -x") == Script("my train.py", ["-x"])
    assert Script.of("my train.py") == Script("my train.py", [])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"lr": 0.1}, "--lr does not apply"),
        ({"steps": 10**7}, "--steps"),
        ({"report": "b.py"}, "is a Python file"),
    ],
)
def test_a_bad_option(write, options, said):
    with pytest.raises(InputError, match=said):
        lockstep.diff(write("a.py", ""), **options)


def test_recordings_are_compared_with_no_framework(job_recording, run, write, monkeypatch):
    write("torch.py", "raise ImportError")
    monkeypatch.setenv("PYTHONPATH", ".")
    done = run("diff", job_recording, job_recording, "--json")
    found = done.returncode, done.json["method"], done.json["power_through_step"]
    assert found == (0, "widened", 6)


def test_the_first_format_still_opens(root, job_scripts):
    stored, script = root / "tests/fixtures/recording-v1", job_scripts / "in_torch.py"
    assert lockstep.diff(stored, script).power_through_step == 5
    assert lockstep.diff(stored, f"{script} late-fault").first_divergence.step == 5
    with pytest.raises(InputError, match="--steps 6 is past the end"):
        lockstep.diff(stored, script, steps=6)


@pytest.mark.parametrize(
    ("file", "damage", "said"),
    [
        ("values.bin", lambda old: old[:-4], "values.bin is cut short"),
        ("gradients.bin", lambda old: old[::-1], "gradients.bin has changed"),
        ("widened/values.bin", lambda old: old[:-8], "values.bin is cut short"),
        ("tables.npz", None, "tables.npz is missing"),
        ("recording.json", lambda old: old[:-40], "not a usable lockstep-recording"),
        ("recording.json", lambda old: old.replace(b'_version": 1', b'_version": 2'), "Upgrade"),
        ("recording.json", lambda old: old.replace(b'"uses"', b'"gone"'), "lacks 'uses'"),
    ],
)
def test_a_damaged_recording(job_recording, tmp_path, file, damage, said):
    path = shutil.copytree(job_recording, tmp_path / "copy") / file
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(InputError, match=said):
        lockstep.diff(tmp_path / "copy", job_recording)


def test_record_replaces_a_recording_only_and_only_when_it_succeeds(job_recording, write, tmp_path):
    old = shutil.copytree(job_recording, tmp_path / "old")
    before = {path: path.read_bytes() for path in old.rglob("*.*")}
    large = "torch.optim.SGD([torch.zeros(10**7, requires_grad=True)]).step()"
    with pytest.raises(lockstep.LockstepError, match=r"takes 80,000\.0 GB.*fewer --steps"):
        lockstep.record(write("large.py", OPENING + large), old, steps=10**6)
    assert {path: path.read_bytes() for path in old.rglob("*.*")} == before
    with pytest.raises(InputError, match="no recording's"):
        lockstep.record("large.py", tmp_path)
    notes = write("old/widened/notes.txt", "mine")
    with pytest.raises(InputError, match="no recording's"):
        lockstep.record("large.py", old)
    notes.unlink()
    lockstep.record(write("small.py", OPENING + LOOP), old, steps=1)
    assert json.loads((old / "recording.json").read_text())["script"].endswith("small.py")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["large.py", "old", "small.py"]
