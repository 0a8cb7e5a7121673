"""Tracing JAX: each primitive, with `jit` off, and the gradient that each array gets."""

import inspect
import operator
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import jax
import numpy as np
from jax._src import core
from jax._src.interpreters.batching import BatchTrace, BatchTracer

from lockstep.recording.patching import Call, Depth
from lockstep.recording.traces import Layer
from lockstep.recording.tracing import stack
from lockstep.recording.tracing.nodes import Node
from lockstep.recording.tracing.tracer import Tracer, is_traceable

BEND_THE_GRADIENT = "stop_gradient", "custom_vjp", "custom_jvp"
CUSTOM = "custom_"  # in the name of a call that has a derivative of its own
LINEN, NNX = "flax.linen", "flax.nnx"
MOST_TURNS = 1024  # of a scan that runs in Python, where JAX compiles a slice for each turn


def install(tracer: Tracer) -> None:
    tracing = Tracing(tracer)

    def jit(original: Call, fun: Call | None = None, *more: Any, **options: Any) -> Call:
        """Even when it is off, it must make arrays of NumPy's."""
        if fun is None:
            return partial(jit, original, **options)

        @wraps(fun)
        def called(*inputs: Any, **named: Any) -> Any:
            with tracer.busy.entered():
                inputs = tuple(map(_from_numpy, inputs))
                named = {name: _from_numpy(value) for name, value in named.items()}
            with tracer.in_compiled_call():
                return fun(*inputs, **named)

        return original(called, *more, **options)

    tracer.enter_context(jax.disable_jit())
    tracer.wrap(core.Primitive, "bind", tracing.bind)
    tracer.wrap(jax, "jit", jit)
    tracer.wrap(jax.lax, "scan", tracing.scan)
    for name in "grad", "value_and_grad":
        tracer.wrap(jax, name, tracing.differentiate)


def install_in_linen(tracer: Tracer) -> None:
    tracer.wrap(sys.modules[LINEN].Module, "__post_init__", stack.making)


def install_in_nnx(tracer: Tracer) -> None:
    def construct(original: Call, /, *arguments: Any, **named: Any) -> Any:
        stack.note_making(layer := original(*arguments, **named))
        return layer

    tracer.wrap(type(sys.modules[NNX].Module), "__call__", construct)


def install_in_optax(tracer: Tracer) -> None:
    made = [Layer("optax")]

    def make(name: str, original: Call, *arguments: Any, **named: Any) -> Any:
        made.append(Layer(name, made_at=stack.users_line()))
        return original(*arguments, **named)

    def apply(original: Call, *arguments: Any, **named: Any) -> Any:
        tracer.note_update(made[-1])
        return original(*arguments, **named)

    optax = sys.modules["optax"]
    for name, own in list(vars(optax).items()):
        if inspect.isfunction(own) and "learning_rate" in inspect.signature(own).parameters:
            tracer.wrap(optax, name, partial(make, name))
    tracer.wrap(optax, "apply_updates", apply)


class Tracing:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._layers = tracer, stack.Layers(_is_layer, _path_of)
        self._differentiating = Depth()
        self._step_of_last_gradient = 0

    def bind(self, original: Call, primitive: Any, /, *inputs: Any, **parameters: Any) -> Any:
        """Under `vmap`, a primitive comes here again with the whole batch, but for a custom one."""
        tracer, call = self._tracer, partial(original, primitive, *inputs, **parameters)
        comes_again = isinstance(core.trace_ctx.trace, BatchTrace) and CUSTOM not in primitive.name
        if not tracer.is_due or comes_again:
            return call()
        found = stack.operation_here(primitive.name, {}, self._layers)
        with tracer.busy.entered():
            result = call()
            if not found:
                return result
            bends = primitive.name.startswith(BEND_THE_GRADIENT)
            operation, site = replace(found[0], bends_gradient=bends), (found[1], primitive.name)
            nodes = [
                tracer.known(own)
                or tracer.from_outside(own, values, operation, isinstance(own, core.Tracer))
                for own in map(_whole_batch, inputs)
                if (values := _values_of(own)) is not None
            ]

            def noted(own: Any) -> Any:
                if isinstance(own, BatchTracer):
                    with core.set_current_trace(own._trace.parent_trace):
                        own.val = noted(own.val)
                    return own
                if (values := _values_of(own)) is None:
                    return own
                return self._tapped(own, tracer.result(own, values, operation, hash(site), nodes))

            return list(map(noted, result)) if primitive.multiple_results else noted(result)

    def differentiate(
        self, original: Call, fun: Call, argnums: Any = 0, *more: Any, **named: Any
    ) -> Call:
        tracer, first = self._tracer, argnums if isinstance(argnums, int) else argnums[0]

        def as_parameter(own: Any) -> Any:
            if (values := _values_of(own)) is None:
                return own
            return self._tapped(own, tracer.parameter(own, lambda: values))

        @wraps(fun)
        def followed(*inputs: Any, **keywords: Any) -> Any:
            jax.effects_barrier()  # the step before may not have been reported yet
            self._step_of_last_gradient = tracer.current_step()
            with self._differentiating.entered() as outermost:
                if outermost and tracer.is_due:
                    with tracer.busy.entered():
                        tapped = jax.tree.map(as_parameter, inputs[first])
                    inputs = *inputs[:first], tapped, *inputs[first + 1 :]
                result = fun(*inputs, **keywords)
            if outermost:
                tracer.note_loss("jax", result[0] if isinstance(result, tuple) else result)
            return result

        return original(followed, argnums, *more, **named)

    def scan(
        self, original: Call, f: Call, init: Any, xs: Any = None, *more: Any, **named: Any
    ) -> Any:
        """A long one within a step is compiled, as one operation. Any other may loop over steps."""
        is_long = any(len(own) > MOST_TURNS for own in jax.tree.leaves(xs))
        is_within_step = self._step_of_last_gradient == self._tracer.current_step()
        with jax.disable_jit(False) if is_long and is_within_step else nullcontext():
            return original(f, init, xs, *more, **named)

    def _tapped(self, array: Any, node: Node) -> Any:
        """The same array, whose backward pass tells the tracer."""
        if not isinstance(array, core.Tracer):
            return array

        def backward(_: None, gradient: Any) -> tuple[Any]:
            if (values := _values_of(gradient)) is not None:
                self._tracer.note_gradient(node, values)
            return (gradient,)

        tap = jax.custom_vjp(lambda own: own)
        tap.defvjp(lambda own: (own, None), backward)
        self._tracer.take_for(tapped := tap(array), node)
        return tapped


def _whole_batch(array: Any) -> Any:
    return _whole_batch(array.val) if isinstance(array, BatchTracer) else array


def _values_of(array: Any) -> Any:
    """None for what is no array of numbers, and for one that is only being traced."""
    is_array = isinstance(array, jax.Array | np.ndarray)
    is_wanted = is_array and is_traceable(array.shape, str(array.dtype))
    return core.to_concrete_value(array) if is_wanted else None


def _from_numpy(tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    arrays = [jax.device_put(own) if isinstance(own, np.ndarray) else own for own in leaves]
    return tree if all(map(operator.is_, arrays, leaves)) else jax.tree.unflatten(structure, arrays)


def _is_layer(own: object) -> bool:
    kinds = (getattr(sys.modules.get(name), "Module", ()) for name in (LINEN, NNX))
    return any(isinstance(own, kind) for kind in kinds)


def _path_of(running: Sequence[Any]) -> str:
    if scopes := [own.scope for own in running if getattr(own, "scope", None)]:
        return "/".join(scopes[-1].path)
    if not (nnx := sys.modules.get(NNX)) or not isinstance(running[0], nnx.Module):
        return ""
    paths = (path for path, own in nnx.iter_modules(running[0]) if own is running[-1])
    return "/".join(map(str, next(paths, ())))
