"""What every result can become: JSON, text and a page."""

import math
from collections.abc import Mapping
from dataclasses import field, fields, is_dataclass
from functools import singledispatch
from typing import Any

import numpy as np


def unlisted(default: Any = None) -> Any:
    """A field for drawing pictures, which JSON leaves out."""
    return field(default=default, repr=False, compare=False)


class Record:
    """A dataclass whose fields and properties are JSON keys. It can be read by key too."""

    def to_json(self) -> dict[str, Any]:
        return _plain(self)

    def __getitem__(self, key: str) -> Any:
        if not hasattr(self, key):
            raise KeyError(key)
        return getattr(self, key)


class Shown(Record):
    """A result that prints as it does in the terminal, and displays itself in a notebook."""

    def __str__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str | None:
        return as_html(self)


@singledispatch
def as_text(result: object) -> str:
    """`lockstep.reporting` registers the real views, so that these values need not import it."""
    return repr(result)


@singledispatch
def as_html(result: object) -> str | None:
    return None


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if is_dataclass(value):
        members = (item for kind in type(value).__mro__ for item in vars(kind).items())
        derived = (name for name, member in members if isinstance(member, property))
        keys = *derived, *(f.name for f in fields(value) if f.repr and f.name != "evidence")
        return {key: _plain(getattr(value, key)) for key in keys}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
