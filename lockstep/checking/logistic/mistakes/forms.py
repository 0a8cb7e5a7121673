"""How a cause is replayed.

A mistake is a function that yields the forms that a catalogued cause takes under a recipe, each as
a change to the true `Replay`::

    @mistake("frozen-bias")
    def frozen_bias(recipe, format):
        yield fixed(updates=...)
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from lockstep.recording.formats import Format
from lockstep_spec import Array, Recipe

Part = Literal["loss", "update"]
"""A port's logged loss and its updates can each be wrong, and are explained one by one."""


@dataclass(frozen=True)
class Form:
    """One way to make a mistake."""

    detail: str
    changes: Callable[[float], Mapping[str, Any]]
    """The fields of `Replay` to replace, given the fitted value if there is one."""
    guesses: Sequence[float] = ()
    """Where the fit starts. Without guesses, nothing is fitted."""
    span: tuple[float, float] = (0, math.inf)
    """The range of the value's magnitude."""
    constant: bool = False
    """Whether the value is a positive constant of the port, the same on every case."""
    loose: Callable[[Array], bool] | None = None
    """For a form that only widens the budget, and so would fit much else: the pattern of errors
    that most cases must show. It is given a run's shares of the true budget, a row per step."""


def fixed(detail: str = "", loose: Callable[[Array], bool] | None = None, **changes: Any) -> Form:
    """A form with nothing to fit."""
    return Form(detail, lambda value: changes, loose=loose)


Forms = Callable[[Recipe, Format], Iterable[Form]]


@dataclass(frozen=True)
class Mistake:
    id: str
    """That of its cause in the catalogue."""
    forms: Forms
    needs: tuple[Part, ...] = ()
    """The parts that it must explain to be named at all."""
    unless: tuple[str, ...] = ()
    """Causes whose arithmetic this one can imitate. It yields to them."""
    general: bool = False
    """Whether it is listed after more specific causes with the same arithmetic."""


MISTAKES: dict[str, Mistake] = {}


def mistake(
    id: str, needs: tuple[Part, ...] = (), unless: tuple[str, ...] = (), general: bool = False
) -> Callable[[Forms], Forms]:
    def register(forms: Forms) -> Forms:
        MISTAKES[id] = Mistake(id, forms, needs, unless, general)
        return forms

    return register
