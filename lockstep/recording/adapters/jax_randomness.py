"""JAX's randomness: masks keep every element, and all other draws are noted by their keys.

Flax's dropout draws its mask as hand-written code would.
"""

import inspect
import math
from functools import partial
from typing import Any

import jax
import numpy as np
from jax._src import random as initialisers_random

from lockstep.recording.arithmetic.control import Control
from lockstep.recording.arithmetic.ledger import Count
from lockstep.recording.arithmetic.masks import Uniform, bernoulli_outcome, dropping_caller
from lockstep.recording.patching import Call, Depth

DRAWS = (
    *("bernoulli", "uniform", "normal", "truncated_normal", "randint", "permutation", "choice"),
    *("categorical", "gumbel", "beta", "gamma", "dirichlet", "exponential", "laplace", "poisson"),
    *("rademacher", "orthogonal"),
)


def install(control: Control) -> None:
    ledger, drawing = control.ledger, Depth()
    counted: set[tuple[object, ...]] = set()

    def noted(name: str, original: Call, given: dict[str, Any]) -> Any:
        with drawing.entered():
            result = (
                _as_written(original, given) if control.conditions.widened else original(**given)
            )
        if note := ledger.listener(name):
            key, shape = jax.random.key_data(given["key"]), result.shape
            jax.debug.callback(lambda own: note([*np.ravel(own), *shape], math.prod(shape)), key)
        return result

    def note_seed(key: Any) -> None:
        if ledger.is_wanted:
            jax.debug.callback(ledger.note_seed_of_masks, jax.random.key_data(key))

    def count_each_run(key: Any, shape: Any, count: Count) -> None:
        """Checkpointing draws a mask again, from the same key."""

        def count_if_new(key_data: Any) -> None:
            if (mask := (np.asarray(key_data).tobytes(), *shape)) not in counted:
                counted.add(mask)
                count(1, math.prod(shape))

        jax.debug.callback(count_if_new, jax.random.key_data(key))

    def draw(name: str, original: Call, *arguments: Any, **named: Any) -> Any:
        if drawing.inside:
            return original(*arguments, **named)
        given = inspect.signature(original).bind(*arguments, **named).arguments
        real, shape = (
            partial(noted, f"jax.random.{name}", original, given),
            given.get("shape") or (),
        )
        if name == "bernoulli":
            chance, counting = given.get("p", 0.5), partial(count_each_run, given["key"], shape)
            outcome = bernoulli_outcome(ledger, "jax.random.bernoulli", chance, shape, counting)
            if outcome is None:
                return real()
            note_seed(given["key"])
            return jax.numpy.full(shape, outcome)
        is_from_0_to_1 = name == "uniform" and not given.keys() & {"minval", "maxval"}
        if is_from_0_to_1 and (caller := dropping_caller(ledger)):
            note_seed(given["key"])
            zeros = jax.numpy.zeros(shape, given.get("dtype"))
            return Uniform(ledger, "jax.random.uniform", caller, zeros, real)
        return real()

    for name in DRAWS:
        control.wrap(jax.random, name, partial(draw, name))
    for name in ("uniform", "normal", "truncated_normal") * control.conditions.widened:
        control.wrap(initialisers_random, name, partial(draw, name))
    if ledger.is_wanted:  # what an earlier run of a generator has compiled would show nothing
        jax.clear_caches()


def _as_written(draw: Call, given: dict[str, Any]) -> Any:
    """The numbers that are drawn depend on the dtype, so they are widened only afterwards."""

    def narrower(value: Any) -> Any:
        if isinstance(value, jax.Array | np.ndarray):
            is_key = jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key)
            return value if is_key else value.astype(jax.dtypes.canonicalize_dtype(value.dtype))
        is_dtype = isinstance(value, np.dtype | type)
        return jax.dtypes.canonicalize_dtype(value) if is_dtype else value

    with jax.enable_x64(False):
        result = draw(**{name: narrower(value) for name, value in given.items()})
    return jax.numpy.asarray(result)
