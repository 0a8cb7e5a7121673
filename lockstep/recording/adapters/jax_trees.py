"""JAX's trees of parameters: their names, the order of their use, and writing into them."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import jax
import numpy as np
from jax.extend import core

from lockstep.recording.values import Use
from lockstep_spec import Array


class Trees:
    """Knows a tree by its shapes, since Flax wraps the same one in several ways."""

    def __init__(self) -> None:
        self._names: dict[tuple[Any, ...], list[str]] = {}

    def knows(self, tree: Any) -> bool:
        return _shapes(tree) in self._names

    def names(self, tree: Any) -> list[str]:
        prefix = f"model{len(self._names) + 1}/" * bool(self._names)
        return self._names.setdefault(_shapes(tree), [prefix + path for path in paths(tree)])


def _shapes(tree: Any) -> tuple[Any, ...]:
    return tuple(map(np.shape, jax.tree.leaves(tree)))


def paths(tree: Any) -> list[str]:
    def path_of(keys: Any) -> str:
        path = jax.tree_util.keystr(keys, simple=True, separator="/").removeprefix("params/")
        is_boxed = keys and isinstance(keys[-1], jax.tree_util.GetAttrKey)
        return (path.removesuffix("/value") if is_boxed else path) or "params"

    return [path_of(keys) for keys, _ in jax.tree.leaves_with_path(tree)]


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def overwrite(tree: Any, values: list[Array | None]) -> None:
    """JAX has no public way to change an array. The first update shows whether this one worked."""
    for (keys, leaf), own in zip(jax.tree.leaves_with_path(tree), values, strict=True):
        with suppress(AttributeError, TypeError):
            if own is None:
                continue
            own = np.asarray(own, leaf.dtype).reshape(leaf.shape)
            if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer):
                leaf._replace_with(jax.device_put(own, leaf.sharding if leaf.committed else None))  # type: ignore[attr-defined]
                continue
            branch = tree
            for key in keys[:-1]:
                branch = branch[key.key]
            branch[keys[-1].key] = jax.numpy.asarray(own)


def traced_once(
    function: Callable[[Any], Any], params: Any
) -> tuple[Any, list[int], list[list[int]]]:
    """The function's result, its parameters' numbers by first use, and its other inputs' shapes."""
    try:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(params)
    except (
        jax.errors.JAXTypeError,
        jax.errors.JAXIndexError,
        TypeError,
    ):  # it is not for compiling
        return function(params), [], []
    outputs = core.jaxpr_as_fun(traced)(*jax.tree.leaves(params))
    numbers = {variable: number for number, variable in enumerate(traced.jaxpr.invars)}
    order = list(dict.fromkeys(_used(traced.jaxpr, numbers)))
    inputs = [list(np.shape(constant)) for constant in traced.consts]
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs), order, inputs


def _used(jaxpr: Any, numbers: dict[Any, int]) -> Iterator[int]:
    for equation in jaxpr.eqns:
        own = [numbers.get(v) if isinstance(v, core.Var) else None for v in equation.invars]
        inner = next(iter(core.jaxprs_in_params(equation.params)), None)
        if inner is not None and len(inner.invars) == len(own):
            passed = zip(inner.invars, own, strict=True)
            yield from _used(inner, {v: number for v, number in passed if number is not None})
        yield from (number for number in own if number is not None)


def uses(names: list[str], order: list[int]) -> dict[str, Use]:
    """A statistic takes no gradient, so the order leaves it out. Pairing goes by its layer's."""
    places = {number: place for place, number in enumerate(order)}
    found = {}
    for number, name in enumerate(names):
        layer, _, role = name.removeprefix("batch_stats/").rpartition("/")
        if numbered := re.fullmatch(r"([A-Za-z]+)_?(\d+)", role):  # as in w1 and b1
            layer, role = f"{layer}/{numbered[2]}", numbered[1]
        found[name] = Use(layer, role, places.get(number, len(order) + number))
    return found
