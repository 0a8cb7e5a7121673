"""What a worker runs: a backend, a function in a file, or a function held in memory.

The harness describes a target, and the worker loads it from that description.
"""

import inspect
import os
import pickle
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from lockstep.running.devices import prepare_for_users_code
from lockstep_spec import Array, InputError


@dataclass(frozen=True)
class InFile:
    file: str
    function: str

    def load(self) -> Any:
        prepare_for_users_code()
        names = _run_file(self.file)
        if callable(names.get(self.function)):
            return names[self.function]
        defined = [name for name, value in names.items() if inspect.isgeneratorfunction(value)]
        remedy = f"Its generators: {', '.join(defined) or 'none'}. Name one as FILE.py:function."
        if self.function == "setup":
            remedy = "A reference needs one, which returns (Problem, Recipe)."
        raise InputError(f"{Path(self.file).name} defines no function {self.function!r}. {remedy}")


@dataclass(frozen=True)
class InMemory:
    pickled: Array
    """Made a moment ago by `describe_function`, and never read from a file."""
    import_path: list[str]

    def load(self) -> Any:
        prepare_for_users_code()
        sys.path += [folder for folder in self.import_path if folder not in sys.path]
        return pickle.loads(self.pickled.tobytes())


Target = InFile | InMemory


def describe(port: object) -> Target | None:
    """A function, `file.py` or `file.py:function`. Any other file is a trace, and gives None."""
    if callable(port):
        return describe_function(port)
    if not isinstance(port, str | os.PathLike):
        raise InputError(f"A port is a function or a path, not {port!r:.80}.")
    file, colon, named = os.fspath(port).rpartition(".py:")
    path = Path(f"{file}.py" if colon else named)
    if path.suffix != ".py":
        return None
    if not path.is_file():
        raise InputError(f"Cannot read {path}: no such file.")
    return InFile(str(path.resolve()), named if colon else "train")


def describe_function(function: object) -> InMemory:
    """A function by value, so that it may come from a script, a notebook or a test."""
    import cloudpickle

    def dump() -> InMemory:
        return InMemory(np.frombuffer(cloudpickle.dumps(function), np.uint8), sys.path)

    # The worker may be unable to import the function's module, or would find it in another
    # state. Only if the module's values cannot be sent is it left to be imported by name.
    module = inspect.getmodule(function)
    if module is not None and module.__name__ != "__main__":
        cloudpickle.register_pickle_by_value(module)
        try:
            with suppress(Exception):
                return dump()
        finally:
            cloudpickle.unregister_pickle_by_value(module)
    try:
        return dump()
    except Exception as error:
        raise InputError(
            f"{function!r} cannot be sent to a worker process ({error}). "
            "Put it in a file and give that file's path."
        ) from error


@cache
def _run_file(file: str) -> dict[str, Any]:
    sys.argv = [file]
    sys.path = [str(Path(file).parent), *sys.path, str(Path.cwd())]
    # Under its own name where that is free, so that processes that it spawns can import it.
    module = ModuleType("lockstep_port" if Path(file).stem in sys.modules else Path(file).stem)
    folders = Path(file).parents
    if packages := list(takewhile(lambda folder: (folder / "__init__.py").is_file(), folders)):
        sys.path.append(str(packages[-1].parent))  # so that relative imports work
        module.__package__ = ".".join(folder.name for folder in reversed(packages))
    module.__file__, sys.modules[module.__name__] = file, module
    exec(compile(Path(file).read_bytes(), file, "exec"), vars(module))
    return vars(module)


def backend(name: str, part: str = "") -> ModuleType:
    """A backend's package, or one of its modules."""
    try:
        return import_module(f"impl_{name}{part}")
    except ModuleNotFoundError as error:
        raise InputError(
            f"{error.name} is not installed for {sys.executable}. Install it "
            f"(pip install {str(error.name).partition('.')[0]}), name another interpreter with "
            f"--python {name}=PATH, or choose other backends."
        ) from error
