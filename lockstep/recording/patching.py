"""Stepping into a framework's functions, whenever the user's code imports it."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial, wraps
from importlib.machinery import ModuleSpec
from typing import Any

Call = Callable[..., Any]
Undo = Callable[[], None]


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> Undo:
    """Send each call through `around(original, *arguments)`."""
    original, is_own = getattr(owner, name), name in vars(owner)

    @wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return around(original, *arguments, **keywords)

    wrapper.autograph_info__ = None  # type: ignore[attr-defined]  # so TensorFlow leaves it as it is
    setattr(owner, name, wrapper)
    return lambda: setattr(owner, name, original) if is_own else delattr(owner, name)


class Patches(ExitStack):
    """Changes to frameworks, which last until the end of its block."""

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        self.callback(wrap(owner, name, around))


class Depth:
    """Tells the outermost of nested calls from the others."""

    def __init__(self) -> None:
        self.inside = False

    @contextmanager
    def entered(self) -> Iterator[bool]:
        outermost, self.inside = not self.inside, True
        try:
            yield outermost
        finally:
            self.inside = not outermost


class _ImportHook:
    """Finds nothing itself, but has a module's code run inside a block."""

    def __init__(self, name: str, block: Callable[[], AbstractContextManager[object]]) -> None:
        self._name, self._block = name, block

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is None or spec.loader is None:
            return spec
        run = spec.loader.exec_module

        def run_in_block(module: Any) -> None:
            with self._block():
                run(module)

        spec.loader.exec_module = run_in_block  # type: ignore[method-assign]
        return spec


def around_import(name: str, block: Callable[[], AbstractContextManager[object]]) -> Undo:
    sys.meta_path.insert(0, hook := _ImportHook(name, block))
    return partial(sys.meta_path.remove, hook)


def when_imported(names: Collection[str], then: Callable[[], object]) -> Undo:
    """Call `then` as soon as all these modules are there."""
    missing, hooks = set(names) - sys.modules.keys(), ExitStack()

    @contextmanager
    def importing(name: str) -> Iterator[None]:
        yield
        if name in missing:
            missing.remove(name)
            if not missing:
                then()

    for name in missing:
        hooks.callback(around_import(name, partial(importing, name)))
    if not missing:
        then()
    return hooks.close
