"""Stepping into a framework's functions, whenever the user's code imports it."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> Callable[[], None]:
    """Send each call through `around(original, *arguments)`. Returns what undoes that."""
    original, is_own = getattr(owner, name), name in vars(owner)

    @wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return around(original, *arguments, **keywords)

    wrapper.autograph_info__ = None  # type: ignore[attr-defined]  # so TensorFlow leaves it as it is
    setattr(owner, name, wrapper)
    return lambda: setattr(owner, name, original) if is_own else delattr(owner, name)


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


class _Waiter:
    """Finds nothing itself, but hears of it when a module has been imported."""

    def __init__(self, names: Collection[str], then: Callable[[], None]) -> None:
        self.missing, self._then = set(names) - sys.modules.keys(), then

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.missing:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        finders: list[Any] = [finder for finder in later if isinstance(finder, _Waiter)]
        spec = next(filter(None, (f.find_spec(name, path) for f in (*finders, PathFinder))), None)
        if spec is None or spec.loader is None:
            return None
        run = spec.loader.exec_module

        def run_and_tell(module: Any) -> None:
            run(module)
            was_waiting = name in self.missing
            self.missing.discard(name)
            if was_waiting and not self.missing:
                self._then()

        spec.loader.exec_module = run_and_tell  # type: ignore[method-assign]
        return spec


def when_imported(names: Collection[str], then: Callable[[], None]) -> Callable[[], None]:
    """Call `then` once all these modules are there. Returns the function that stops waiting."""
    waiter = _Waiter(names, then)
    if not waiter.missing:
        then()
    sys.meta_path.insert(0, waiter)
    return lambda: sys.meta_path.remove(waiter)
