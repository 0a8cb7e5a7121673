"""A script sees its own writes as on a real disk, and the user's files stay as they were."""

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lockstep
from lockstep.recording.scripts import files
from lockstep.recording.scripts.overlay import Overlay

pytestmark = pytest.mark.slow

OLD = b"the user's own"
NAMES = st.sampled_from(
    ["a", "b", "new", "d", "d/a", "d/new", "d/e", "d/e/a", "new/a", "link", "to-d/a"]
)


def from_inside(path, other):
    with contextlib.chdir(path):
        Path("./seen").write_text(str(sorted(own.name for own in Path("../d").iterdir())))


def atomically(path, other):
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        file.write("whole")
    try:
        Path(file.name).replace(path)
    finally:
        Path(file.name).unlink(missing_ok=True)


ACTIONS = {
    "atomically": atomically,
    "write": lambda path, other: path.write_text("new"),
    "append": lambda path, other: path.open("a").write("more"),
    "create": lambda path, other: path.open("x").close(),
    "truncate": lambda path, other: os.truncate(path, 2),
    "savetxt": lambda path, other: np.savetxt(str(path), [1]),
    "from-inside": from_inside,
    "touch": lambda path, other: path.touch(),
    "unlink": lambda path, other: path.unlink(),
    "mkdir": lambda path, other: path.mkdir(),
    "mkdirs": lambda path, other: path.mkdir(parents=True, exist_ok=True),
    "rmdir": lambda path, other: path.rmdir(),
    "rmtree": lambda path, other: shutil.rmtree(path),
    "replace": lambda path, other: path.replace(other),
    "move": lambda path, other: shutil.move(path, other),
    "copy": lambda path, other: shutil.copy2(path, other),
    "symlink": lambda path, other: path.symlink_to(other),
}


def contents(folder):
    def content(path):
        return "link" if path.is_symlink() else path.read_bytes() if path.is_file() else "folder"

    return {str(path.relative_to(folder)): content(path) for path in folder.rglob("*")}


def lay_out(folder):
    (folder / "d/e").mkdir(parents=True)
    for name in "a", "b", "d/a", "d/e/a":
        (folder / name).write_text(name)
    (folder / "link").symlink_to("a")
    (folder / "to-d").symlink_to(folder / "d")
    return folder


def outcome(folder, actions):
    """Which of the actions failed, and what the folder then seems to hold."""
    failed = []
    for number, (action, *names) in enumerate(actions):
        try:
            ACTIONS[action](*(folder / name for name in names))
        except (OSError, shutil.Error):
            failed.append(number)
    return [failed, {name: repr(content) for name, content in contents(folder).items()}]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
@settings(max_examples=200)
@given(st.lists(st.tuples(st.sampled_from(sorted(ACTIONS)), NAMES, NAMES), max_size=6))
def test_any_sequence_of_file_operations(actions):
    with tempfile.TemporaryDirectory() as scratch:
        real, users = (lay_out(Path(scratch, name)) for name in ("real", "users"))
        before, expected = contents(users), outcome(real, actions)
        report = Path(scratch, "report")
        if (child := os.fork()) == 0:  # Python's functions cannot be put back
            try:
                with report.open("w") as file:
                    files.redirect_python()
                    files.protect(Overlay(Path(scratch, "overlay"), []))
                    json.dump(outcome(users, actions), file)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert contents(users) == before
        assert json.loads(report.read_text()) == expected


@pytest.mark.parametrize(
    ("framework", "how"), [("torch", "resumes"), ("keras", "fit resumes"), ("jax", "")]
)
def test_a_script_that_saves_and_resumes(
    job_recording, job_scripts, tmp_path, monkeypatch, framework, how
):
    (tmp_path / "folder").mkdir()
    names = (
        "a b c d a.weights.h5 checkpoint checkpoint.keras folder/saved_model.pb folder/ckpt-1.index"
    )
    for name in names.split():
        (tmp_path / name).write_bytes(OLD)
    before = contents(tmp_path)
    monkeypatch.chdir(tmp_path)
    result = lockstep.diff(job_recording, f"{job_scripts}/saves.py {framework} {how}")
    assert result.verdict == "match", result
    assert contents(tmp_path) == before


WRITES_ASIDE = """
import io, multiprocessing, os, subprocess, sys
def log():
    open("a", "a").write("more")
if __name__ == "__main__":
    (child := multiprocessing.get_context("spawn").Process(target=log)).start()
    child.join()
    assert open("a").read() == "the user's ownmore"
    os.mkdir("out")
    exec(sys.argv[1])
"""


@pytest.mark.parametrize(
    ("last", "said"),
    [
        ("pass", "without an update"),
        ("io.FileIO('a', 'w')", "cannot keep this way of writing off a"),
        ("subprocess.run(['ls', 'out'], check=True)", "make it before you run this"),
    ],
    ids=["spawned", "raw", "other-program"],
)
def test_writes_that_pass_python_by(write, tmp_path, monkeypatch, last, said):
    write("a", OLD)
    write("script.py", WRITES_ASIDE)
    before = contents(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert said in lockstep.diff(f'script.py "{last}"').message
    assert contents(tmp_path) == before
