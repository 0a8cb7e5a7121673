"""The commands in the README and the guides run, and print what is shown."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ROUNDED = re.compile(r"\d+\.\d+(e[-+]\d+)?")  # its last digits depend on the processor


def sessions():
    for page in PAGES:
        for block in re.findall(r"```console\n(.*?)```", page.read_text(encoding="utf-8"), re.S):
            commands = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.M)
            yield pytest.param(page, commands, id=f"{page.name}: {commands[0][0]}")


def plain(text):
    return " ".join(ROUNDED.sub("#", text).split())


@pytest.mark.slow
@pytest.mark.parametrize(("page", "commands"), list(sessions()))
def test_a_session(request, tmp_path, page, commands):
    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    folder = examples / "scripts" if page.name == "guides.md" else tmp_path
    (folder / ".venv-next").symlink_to(sys.prefix)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "GLOO_SOCKET_IFNAME": "lo"}
    for command, shown in commands:
        if command.startswith("pip "):
            continue
        is_launched = command.startswith("torchrun")
        shell = request.getfixturevalue("private_shell") if is_launched else ["sh", "-c"]
        done = subprocess.run(
            [*shell, command], cwd=folder, env=environment, capture_output=True, text=True
        )
        said = plain(done.stdout + done.stderr)
        if "=gpu" in command and not shutil.which("nvidia-smi"):
            assert (done.returncode, "GPU" in said) == (2, True), said
            continue
        assert done.returncode == ("mismatch" in shown), said
        assert [
            line for line in shown.splitlines() if line != "…" and plain(line) not in said
        ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
