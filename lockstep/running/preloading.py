"""Importing a script's libraries once, so that each of its runs can be a fork.

Only what the script would do first anyway is done here, and in the same order. So a setting that
it makes before an import still comes before that import.
"""

import ast
import gc
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path

from lockstep.recording.patching import around_import
from lockstep.recording.scripts.surroundings import FRAMEWORKS

THREADS = Path("/proc/self/task")
NUMERICS = re.compile(r"(scipy|sklearn|pandas)(\.[a-z]+)?")
"""They hold no training code, so a script's patches lose nothing by coming after them."""
OWN_THREADS = 2  # the worker's main one, and its listener


@cache
def preload(name: str, is_module: bool, folder: Path) -> None:
    sys.path.insert(0, str(folder))
    with suppress(Exception):  # the run itself will meet the same error, and show it
        exec("\n".join(opening(name, is_module, folder)), {})
    sys.path.remove(str(folder))  # another script may run in this worker too


def opening(name: str, is_module: bool, folder: Path) -> list[str]:
    """A script's first imports of libraries and changes to the environment, in order."""
    found: list[str] = []
    with suppress(OSError, SyntaxError, ValueError):
        files = _local_files(name, folder) if is_module else [Path(name)]
        _read_openings(files, folder, set(), found)
    return found


def _read_openings(files: list[Path], folder: Path, begun: set[Path], found: list[str]) -> bool:
    """True if these files hold nothing else.

    The user's own modules are only read, since each run must find them fresh.
    """
    for file in (file for file in files if file not in begun):
        begun.add(file)
        for statement in ast.parse(file.read_bytes()).body:
            if (modules := _imported_by(statement)) is None:
                return False
            local = [own for module in modules for own in _local_files(module, folder)]
            if not _read_openings(local, folder, begun, found):
                return False
            if not local and (modules or _sets_environment(statement)):
                found.append(ast.unparse(statement))
    return True


def _imported_by(statement: ast.stmt) -> list[str] | None:
    """None for a statement that ends the opening."""
    match statement:
        case ast.Expr(ast.Constant()) | ast.ImportFrom("__future__"):
            return []
        case ast.Import(aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(str(module), aliases, level=0):
            return [f"{module}.{alias.name}" for alias in aliases]  # each may be a module
    return [] if _sets_environment(statement) else None


def _sets_environment(statement: ast.stmt) -> bool:
    """To a constant, so that it does no harm to run it twice."""
    parts = list(ast.walk(statement))
    is_plain = not any(isinstance(part, ast.AugAssign) for part in parts)
    names = [part.id for part in parts if isinstance(part, ast.Name)]
    return is_plain and names == ["os"] and ast.unparse(statement).startswith("os.environ")


def _local_files(module: str, folder: Path) -> list[Path]:
    """The files that importing a module would run, unless it is an installed one."""
    parts = module.split(".")
    for root in folder, *map(Path, sys.path):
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


def note_numerics(notes: Path) -> None:
    """At a run's end: note what its libraries have loaded of these, which is slow to import."""
    with notes.open("a") as file:
        print(*filter(NUMERICS.fullmatch, list(sys.modules)), file=file)


def preload_frameworks(notes: Path, is_shared: bool) -> None:
    """Those that an earlier run imported further down. The other side's worker takes no new one."""
    noted = notes.read_text().split() if notes.exists() else []
    for name in [*noted, "torch._dynamo"]:  # the adapter needs that one
        is_new = name.partition(".")[0] not in sys.modules
        if NUMERICS.fullmatch(name) or not (is_new and (is_shared or "." in name)):
            with suppress(ImportError):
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
