"""What a worker notes of a run beside its numbers."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def version_of(package: str) -> str:
    return f"{package} {sys.modules[package].__version__}"


@contextmanager
def warnings_given() -> Iterator[list[str]]:
    """Collect the first warning from each line of code, and still show them all."""
    given: list[str] = []
    places, show = set(), warnings.showwarning

    def keep(message: Any, category: type[Warning], file: str, line: int, *more: Any) -> None:
        if (file, line) not in places:
            places.add((file, line))
            given.append(f"{Path(file).name}:{line}: {' '.join(str(message).split())}")
        show(message, category, file, line, *more)

    with warnings.catch_warnings():
        warnings.showwarning = keep  # type: ignore[assignment]
        yield given


def peak_bytes() -> int | None:
    """This process's peak resident memory. `getrusage` would count its parent's too."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 if found else None
