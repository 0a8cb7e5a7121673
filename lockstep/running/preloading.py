"""Importing a script's libraries once, so that each of its runs can be a fork.

Only what the script would do first anyway is done here, and in the same order. So a setting that
it makes before an import still comes before that import.
"""

import ast
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from lockstep.recording.patching import around_import
from lockstep.recording.scripts.surroundings import FRAMEWORKS

THREADS = Path("/proc/self/task")
OWN_THREADS = 2  # the worker's main one, and its listener


@cache
def preload(name: str, is_module: bool, folder: Path) -> None:
    sys.path.insert(0, str(folder))
    with suppress(Exception):  # the run itself will meet the same error, and show it
        if is_module:
            _import_local(name, folder, set())
        else:
            _run_opening(Path(name), folder, set())


def _run_opening(file: Path, folder: Path, begun: set[Path]) -> bool:
    """Run a file's first imports and changes to the environment. True if it holds nothing else."""
    names: dict[str, Any] = {}
    for statement in [] if file in begun else ast.parse(file.read_bytes()).body:
        begun.add(file)
        match statement:
            case ast.Expr(ast.Constant()) | ast.ImportFrom("__future__"):
                continue
            case ast.Import(aliases):
                modules = [alias.name for alias in aliases]
            case ast.ImportFrom(str(module), aliases, level=0):
                modules = [f"{module}.{alias.name}" for alias in aliases]  # each may be a module
            case _ if ast.unparse(statement).startswith("os.environ") and _is_constant(statement):
                modules = []
            case _:
                return False
        if local := [module for module in modules if _local_files(module, folder)]:
            if not all(_import_local(module, folder, begun) for module in local):
                return False
        else:
            exec(compile(ast.Module([statement], []), str(file), "exec"), names)
    return True


def _is_constant(statement: ast.stmt) -> bool:
    """So that it does no harm to run it twice."""
    parts = list(ast.walk(statement))
    is_plain = not any(isinstance(part, ast.AugAssign) for part in parts)
    return is_plain and [part.id for part in parts if isinstance(part, ast.Name)] == ["os"]


def _import_local(module: str, folder: Path, begun: set[Path]) -> bool:
    """The user's own modules are never imported here, since each run must find them fresh."""
    files = _local_files(module, folder)
    return bool(files) and all(_run_opening(file, folder, begun) for file in files)


def _local_files(module: str, folder: Path) -> list[Path]:
    """The files that importing a module would run, unless it is an installed one."""
    parts = module.split(".")
    for root in map(Path, sys.path):
        if root == folder or not _is_installed(root):
            places = [root.joinpath(*parts[: end + 1]) for end in range(len(parts))]
            files = (file for p in places for file in (p / "__init__.py", p.with_suffix(".py")))
            if found := [file for file in files if file.is_file()]:
                return found
    return []


def _is_installed(folder: Path) -> bool:
    in_python = folder.is_relative_to(sys.base_prefix) or folder.is_relative_to(sys.prefix)
    return in_python or folder.name in ("site-packages", "dist-packages")


def note_frameworks(notes: Path) -> None:
    """In a run: note each framework that it imports before it has changed its environment."""
    given = dict(os.environ)

    @contextmanager
    def noting(name: str) -> Iterator[None]:
        if os.environ.items() <= given.items() or "." in name:
            with notes.open("a") as file:
                print(name, file=file)
        yield

    for name in FRAMEWORKS:
        around_import(name, partial(noting, name))


def preload_frameworks(notes: Path) -> None:
    """Those that an earlier run imported further down."""
    for name in notes.read_text().split() if notes.exists() else ():
        with suppress(ImportError):
            if "." not in name or name.partition(".")[0] in sys.modules:
                import_module(name)
    gc.freeze()  # so that a run neither searches these objects nor copies their pages


def can_fork() -> bool:
    """A library that has started threads, as CUDA does, would hang in a fork."""
    if not THREADS.is_dir():
        return False
    if (child := os.fork()) == 0:  # a BLAS stops its threads for a fork, so they do not count
        os._exit(0)
    os.waitpid(child, 0)
    return len(list(THREADS.iterdir())) <= OWN_THREADS
