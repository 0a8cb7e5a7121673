"""What a running script calls its objects."""

import inspect
from collections.abc import Sequence
from typing import Any


def script_variables() -> list[tuple[str, Any]]:
    """Those of each running function, the outermost last, and their objects' attributes."""
    found: list[tuple[str, Any]] = []
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if not frame.f_globals.get("__name__", "").startswith("lockstep."):
            variables = list(frame.f_locals.items())
            for _, owner in variables:
                if type(owner).__module__ == "__main__":
                    found += getattr(owner, "__dict__", {}).items()
            found += variables
    return found


def variable_names(items: Sequence[object], otherwise: str) -> list[str]:
    known = {id(value): name for name, value in script_variables()} if items else {}
    chosen: list[str] = []
    for number, item in enumerate(items, start=1):
        name = known.get(id(item))
        chosen.append(name if name and name not in chosen else f"{otherwise}{number}")
    return chosen
