"""Noting what NumPy and Python draw, since one side may shuffle with them and the other not."""

import random
import sys
from collections import Counter
from functools import partial, partialmethod
from typing import Any

import numpy as np

from lockstep.recording.arithmetic.ledger import MOST_DRAWS, Ledger
from lockstep.recording.callers import is_users
from lockstep.recording.patching import Call, Patches

IN_NUMPY = (
    *("random", "uniform", "normal", "standard_normal", "binomial", "beta", "choice"),
    *("permutation", "shuffle"),
)
IN_NUMPYS_MODULE = *IN_NUMPY, "rand", "randn", "randint"
IN_PYTHON = "random", "uniform", "gauss", "randint", "randrange", "choice", "sample", "shuffle"


def install(patches: Patches, ledger: Ledger) -> None:
    calls: Counter[object] = Counter()

    def noted(name: str, state: Call, original: Call, /, *arguments: Any, **named: Any) -> Any:
        """What is drawn may be any objects, so the generator's next state stands for them."""
        result, frame = original(*arguments, **named), sys._getframe(2)
        calls[line := (frame.f_code, frame.f_lineno)] += 1
        # Libraries draw from Python's generator for names and seeds.
        counts = calls[line] <= MOST_DRAWS and ("numpy" in name or is_users(frame))
        if counts and (note := ledger.listener(name)):
            note(hash(state()), getattr(result, "size", 1))
        return result

    def from_generator(own: Any, name: str, /, *arguments: Any, **named: Any) -> Any:
        draw = partial(getattr(np.random.Generator, name), own)
        state = partial(_state_of_generator, own)
        return noted(f"numpy.random.Generator.{name}", state, draw, *arguments, **named)

    methods = {name: partialmethod(from_generator, name) for name in (*IN_NUMPY, "integers")}
    generator = type("Generator", (np.random.Generator,), methods)

    def default_rng(original: Call, seed: Any = None) -> Any:
        return seed if isinstance(seed, generator) else generator(original(seed).bit_generator)

    patches.wrap(np.random, "default_rng", default_rng)
    for name in IN_NUMPYS_MODULE:
        patches.wrap(np.random, name, partial(noted, f"numpy.random.{name}", _state_of_numpy))
    for name in IN_PYTHON:
        patches.wrap(random, name, partial(noted, f"random.{name}", lambda: random.getstate()[1]))


def _state_of_generator(generator: Any) -> tuple[int, ...]:
    return tuple(repr(generator.bit_generator.state).encode())


def _state_of_numpy() -> tuple[int, int]:
    _, key, place, *_ = np.random.get_state()  # noqa: NPY002 (scripts use it)
    return int(key[0]), int(place)
