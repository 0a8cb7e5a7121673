"""Optax on JAX, with Flax's Linen or NNX or with plain trees.

A step ends in `optax.apply_updates`. Callbacks carry the numbers out of compiled code, in the
order of the program, and the last of them hands back the parameters to go on with.
"""

import inspect
import operator
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import numpy as np
import optax
from jax.experimental import io_callback

from lockstep.recording.adapters import jax_trees as trees
from lockstep.recording.adapters.flax_statistics import STATISTICS, watch_statistics
from lockstep.recording.patching import Call, Depth
from lockstep.recording.plan import Step
from lockstep.recording.tensors import to_array
from lockstep.recording.values import Settings
from lockstep.recording.watch import Watch, settings_of
from lockstep_spec import Array, InputError

ON_EACH_DEVICE = (
    "The script updates inside pmap or shard_map, where each device would report its own step. "
    "Lockstep can follow it on one device, or sharded under jax.jit."
)


class Adapter:
    def __init__(self, watch: Watch) -> None:
        self._watch, self._trees = watch, trees.Trees()
        self._latest: dict[str, Array] = {}
        self._left: dict[str, Array] = {}
        """The parameters as they were handed back."""
        self._differentiating, self._transforming, self._mapping = Depth(), Depth(), Depth()
        self._forget_step()
        if jax.device_count() > 1 and not watch.in_script:
            return  # pmap would refuse the callbacks, and a generator can do without them
        watch.device = "cpu" if jax.default_backend() == "cpu" else str(jax.devices()[0])
        for name, factory in list(vars(optax).items()):
            returns = getattr(factory, "__annotations__", {}).get("return")
            if inspect.isfunction(factory) and "GradientTransformation" in str(returns):
                watch.wrap(optax, name, partial(self._make_transformation, name))
        watch.wrap(
            optax.MultiSteps, "init", lambda init, own, tree: self._init(partial(init, own), tree)
        )
        watch.wrap(optax.MultiSteps, "update", self._accumulate)
        watch.wrap(optax, "apply_updates", self._apply_updates)
        watch.wrap(jax, "value_and_grad", partial(self._differentiate, with_value=True))
        for name in "incremental_update", "periodic_update":
            watch.wrap(optax, name, partial(self._average, f"optax.{name}"))
        watch.wrap(jax, "vmap", self._vmap)
        watch.wrap(jax, "grad", partial(self._differentiate, with_value=False))
        self._value_and_grad = jax.value_and_grad.__wrapped__  # type: ignore[attr-defined]
        watch_statistics(watch, self._note_statistics, self._differentiating)

    def end_step(self) -> None:
        jax.effects_barrier()

    def _tell(self, listener: Call, *values: Any) -> None:
        """JAX keeps callbacks in order only within one kind, and a script's steps need this one."""
        if self._mapping.inside:  # such as a gradient for each example, which is no step's
            return
        if self._watch.in_script:
            io_callback(listener, None, *values, ordered=True)
        else:
            jax.debug.callback(listener, *values, ordered=True)

    def _vmap(self, original: Call, *arguments: Any, **named: Any) -> Call:
        mapped = original(*arguments, **named)

        @wraps(mapped)
        def call(*inputs: Any, **keywords: Any) -> Any:
            with self._mapping.entered():
                return mapped(*inputs, **keywords)

        return call

    def _forget_step(self) -> None:
        self._losses: list[float] = []
        self._gradients: list[dict[str, Array]] = []
        self._raw_gradients: list[dict[str, Array]] = []
        self._settings: dict[str, Settings] = {}
        self._is_accumulating = False

    def _make_transformation(self, name: str, factory: Call, *arguments: Any, **named: Any) -> Any:
        given = inspect.signature(factory).bind(*arguments, **named)
        given.apply_defaults()
        settings = settings_of(name, given.arguments)
        if callable(schedule := given.arguments.get("learning_rate")):

            def rate_at(count: Any) -> Any:
                rate = schedule(count)
                self._tell(lambda own: settings.update(learning_rate=float(own)), rate)
                return rate

            given.arguments["learning_rate"] = rate_at
        made = factory(*given.args, **given.kwargs)
        if not isinstance(made, optax.GradientTransformation):
            return made

        def update(gradients: Any, *more: Any, **extra: Any) -> Any:
            result = self._transform(made.update, gradients, *more, **extra)
            if len(settings) > 1:
                self._tell(lambda: self._settings.update({name: dict(settings)}))
            return result

        return made._replace(init=partial(self._init, made.init), update=update)

    def _init(self, init: Call, params: Any) -> Any:
        """An optimizer is shown its parameters before they are used, so the start goes in here."""
        with self._transforming.entered() as outermost:
            if outermost and self._watch.needs_start and not self._watch.steps:
                names = self._trees.names(params)
                trees.overwrite(params, [self._watch.wanted_start.get(name) for name in names])
                if not trees.is_traced(params):
                    self._begin_at(dict(zip(names, jax.tree.leaves(params), strict=True)))
            return init(params)

    def _begin_at(self, tensors: dict[str, Any]) -> None:
        self._watch.note_start(tensors)
        self._latest |= {name: np.array(tensor) for name, tensor in tensors.items()}

    def _transform(self, update: Call, gradients: Any, *more: Any, **extra: Any) -> Any:
        with self._transforming.entered() as outermost:
            if outermost and self._watch.wants_gradients:
                self._keep(gradients, lambda: self._gradients)
            return update(gradients, *more, **extra)

    def _keep(self, gradients: Any, steps_own: Callable[[], list[dict[str, Array]]]) -> None:
        """The list is asked for when the callback runs, since each step has a new one."""
        names = self._trees.names(gradients)

        def keep(leaves: list[Any]) -> None:
            steps_own().append(dict(zip(names, map(to_array, leaves), strict=True)))

        self._tell(keep, jax.tree.leaves(gradients))

    def _accumulate(self, update: Call, own: Any, /, updates: Any, *more: Any, **extra: Any) -> Any:
        updates, state = self._transform(partial(update, own), updates, *more, **extra)
        self._tell(lambda done: setattr(self, "_is_accumulating", not done), state.mini_step == 0)
        return updates, state

    def _differentiate(
        self, original: Call, fun: Call, argnums: Any = 0, has_aux: bool = False, *more: Any,
        with_value: bool, **named: Any,
    ) -> Call:  # fmt: skip
        first = argnums if isinstance(argnums, int) else argnums[0]

        @wraps(fun)
        def differentiated(*inputs: Any, **keywords: Any) -> Any:
            # A penalty may take a gradient of its own, inside the loss.
            with self._differentiating.entered() as outermost:
                trains = outermost and self._trees.knows(inputs[first])
                if trains and self._watch.surveys and not self._watch.uses:
                    function = self._surveyed(fun, first)
                else:
                    function = fun
                take = self._value_and_grad(function, argnums, has_aux, *more, **named)
                value, gradients = take(*inputs, **keywords)
            self._watch.backward_passes += 1
            if trains and self._watch.in_script:
                self._tell(
                    lambda loss: self._losses.append(float(loss)), value[0] if has_aux else value
                )
            if trains and self._watch.wants_raw_gradients:
                own = gradients if isinstance(argnums, int) else gradients[0]
                self._keep(own, lambda: self._raw_gradients)
            if with_value:
                return value, gradients
            return (gradients, value[1]) if has_aux else gradients

        return differentiated

    def _surveyed(self, function: Call, place: int) -> Call:
        def surveyed(*inputs: Any, **keywords: Any) -> Any:
            def of_params(params: Any) -> Any:
                return function(*inputs[:place], params, *inputs[place + 1 :], **keywords)

            params = inputs[place]
            result, order, shapes = trees.traced_once(of_params, params)
            self._watch.uses = trees.uses(self._trees.names(params), order)
            self._watch.note_batch(shapes)
            return result

        return surveyed

    def _apply_updates(self, original: Call, params: Any, updates: Any) -> Any:
        mesh = jax.sharding.get_abstract_mesh()
        if mesh.manual_axes and mesh.size > 1:
            self._watch.refuse(InputError(ON_EACH_DEVICE))
        updated = original(params, updates)
        (after, structure), before = jax.tree.flatten(updated), jax.tree.leaves(params)
        report = partial(self._report, self._trees.names(params))
        if not self._watch.in_script:
            self._tell(report, before, after)
            return updated
        shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in after]
        return jax.tree.unflatten(
            structure, io_callback(report, shapes, before, after, ordered=True)
        )

    def _report(self, names: list[str], before: list[Any], after: list[Any]) -> list[Any]:
        watch, own = self._watch, dict(zip(names, map(np.array, after), strict=True))
        if watch.changed_after is None and not all(map(self._is_as_left, names, before)):
            watch.changed_after = watch.steps
        if self._is_accumulating:
            return list(own.values())
        if not watch.steps:
            watch.note_start(dict(zip(names, map(np.asarray, before), strict=True)))
            watch.uses = trees.uses(list(self._latest | own), []) | watch.uses
            watch.repeat_batch(len(self._losses))
        self._latest |= own
        gradients, raw = (_mean(seen, names) for seen in (self._gradients, self._raw_gradients))
        # JAX code averages its micro-batches' gradients, where PyTorch code adds them up.
        loss = np.mean(self._losses) if self._losses else None
        settings = list(self._settings.values())
        step = Step(loss, dict(self._latest), gradients, settings, set(names), raw)
        self._forget_step()
        for name, pin in watch.report("jax", step).items():
            own[name] = np.asarray(pin, own[name].dtype).reshape(own[name].shape)
        self._left |= own
        return list(own.values())

    def _is_as_left(self, name: str, values: Any) -> bool:
        return name not in self._left or self._left[name].tobytes() == np.asarray(values).tobytes()

    def _average(
        self, name: str, original: Call, new_tensors: Any, *more: Any, **named: Any
    ) -> Any:
        average = original(new_tensors, *more, **named)
        distance = optax.tree.norm(jax.tree.map(operator.sub, average, new_tensors))
        self._tell(lambda own: self._watch.note_copy(name, self._watch.steps, float(own)), distance)
        return average

    def _note_statistics(self, statistics: Any, is_start: bool) -> None:
        names = [f"{STATISTICS}/{name}" for name in trees.paths(statistics)]

        def keep(leaves: list[Any]) -> None:
            tensors = dict(zip(names, map(np.array, leaves), strict=True))
            if not is_start:
                self._latest |= tensors
            elif not self._watch.steps:
                self._begin_at({k: v for k, v in tensors.items() if k not in self._watch.start})

        if names:
            self._tell(keep, jax.lax.stop_gradient(jax.tree.leaves(statistics)))


def _mean(gradients: list[dict[str, Array]], names: list[str]) -> dict[str, Array]:
    """Over the micro-batches of the tree with these names."""
    own = [each for each in gradients if each.keys() == set(names)]
    return {name: np.mean([each[name] for each in own], axis=0) for name in names if own}
