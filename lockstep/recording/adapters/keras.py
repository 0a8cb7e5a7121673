"""Keras 3 optimizers on TensorFlow, in `fit` or in a `GradientTape` loop.

XLA cannot call back into Python. So a traced step only copies its loss and gradients into
variables of ours, and everything is read or written between calls of the outermost `tf.function`.
"""

from typing import Any
from weakref import WeakKeyDictionary

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from lockstep.recording.adapters.keras_models import Variables
from lockstep.recording.patching import Call, Depth
from lockstep.recording.plan import Step
from lockstep.recording.tensors import overwrite, to_array
from lockstep.recording.values import LOOPS_LIMIT, LOOPS_NORM, SPARSE_NORM
from lockstep.recording.watch import Watch, settings_of
from lockstep_spec import Array, InputError

FUNCTION = type(tf.function(lambda: None))
SEVERAL_UPDATES = (
    "One optimizer made several updates from one forward pass, or within one call of a "
    "tf.function. Lockstep cannot see between them."
)
UNDER_A_STRATEGY = "The script trains under a tf.distribute strategy. Run it without one."
_TALLIES: list[Any] = []  # a function that was traced with one may outlive the run


def tally(shape: Any = (), dtype: Any = "float64") -> Any:
    """It is made past `tf.Variable`, which a function may call in its first trace only."""
    with tf.init_scope():
        _TALLIES.append(ResourceVariable(np.zeros(shape), trainable=False, dtype=dtype))
    return _TALLIES[-1]


class _Applied:
    """What one optimizer has been given since the last step."""

    def __init__(self, optimizer: Any) -> None:
        self.optimizer = optimizer
        self.calls, self.rate = tally(), tally()
        self.gradients: dict[Any, Any] = {}

    @property
    def calls_per_update(self) -> int:
        return self.optimizer.gradient_accumulation_steps or 1

    def add_gradient(self, variable: Any, gradient: Any) -> None:
        if (key := variable.ref()) not in self.gradients:
            self.gradients[key] = tally(variable.shape, variable.dtype)
        dense = tf.cast(tf.convert_to_tensor(gradient), variable.dtype)
        self.gradients[key].assign_add(dense / self.calls_per_update)


class Adapter:
    def __init__(self, watch: Watch) -> None:
        self._watch, self._variables = watch, Variables()
        self._applied: dict[int, _Applied] = {}
        self._loss: Any = None
        self._raw_gradients: dict[Any, Array] = {}
        self._sparse_norm: dict[str, float] = {}
        self._clipping: dict[str, Any] = {}
        self._unscaled: dict[int, tuple[Any, Any]] = {}
        self._applying = Depth()
        self._loops_over_steps: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()
        self._taping = self._traced_a_loop = False
        self._is_setting_up = watch.needs_start
        """Until a gradient is taken, the script may still make or load its weights."""
        if keras.backend.backend() != "tensorflow":
            return
        for optimizer in keras.optimizers.Optimizer, keras.optimizers.LossScaleOptimizer:
            watch.wrap(optimizer, "apply", self._apply)
            watch.wrap(optimizer, "scale_loss", self._scale_loss)
        watch.wrap(tf.GradientTape, "__enter__", self._enter_tape)
        watch.wrap(tf.GradientTape, "gradient", self._gradient)
        watch.wrap(tf, "clip_by_global_norm", self._clip)
        watch.wrap(FUNCTION, "__call__", self._call_function)
        watch.wrap(keras.Layer, "add_weight", self._add_weight)
        watch.wrap(type(tf.Variable), "__call__", self._variables.made)
        if watch.surveys:
            watch.wrap(keras.Layer, "__call__", self._call_layer)

    def end_step(self) -> None:
        updates = {own: int(own.calls) / own.calls_per_update for own in self._applied.values()}
        done = [own for own, count in updates.items() if count >= 1]
        if not done:
            return
        for applied in done if not self._watch.steps else ():
            self._variables.add_averages(applied.optimizer)
        watch, tensors = self._watch, self._variables.tracked()
        for name, distance in self._variables.copies_made_later():
            watch.note_copy(name, watch.steps + 1, distance)
        if max(updates.values()) >= 2 and watch.in_script:
            watch.refuse(InputError(SEVERAL_UPDATES))
        micro_batches = done[0].calls_per_update
        if not watch.steps:
            watch.uses = self._variables.uses()
            watch.repeat_batch(micro_batches)
        given = {key: own for applied in done for key, own in applied.gradients.items()}
        keys = {name: _native(variable).ref() for name, variable in tensors.items()}
        gradients = {name: to_array(given[key]) for name, key in keys.items() if key in given}
        seen, self._raw_gradients = self._raw_gradients, {}
        raw = {name: seen[key] / micro_batches for name, key in keys.items() if key in seen}
        loss = None if self._loss is None else float(self._loss) / micro_batches
        clipping = {name: float(own) for name, own in self._clipping.items()}
        settings = [_settings(applied) | self._sparse_norm | clipping for applied in done]
        step = Step(loss, tensors, gradients, settings, raw_gradients=raw)
        for total in [self._loss, *given.values(), *(applied.calls for applied in done)]:
            if total is not None:
                total.assign(tf.zeros_like(total))
        overwrite(tensors, watch.report("keras", step))

    def _call_function(self, original: Call, function: Any, /, *inputs: Any, **named: Any) -> Any:
        if not tf.executing_eagerly() or tf.config.functions_run_eagerly():
            return original(function, *inputs, **named)
        if self._watch.needs_start and function not in self._loops_over_steps:
            self._traced_a_loop = False
            function.get_concrete_function(*inputs, **named)  # this also makes its variables
            self._loops_over_steps[function] = self._traced_a_loop
        if self._loops_over_steps.get(function):  # the functions that the loop calls stay compiled
            return function.python_function(*inputs, **named)
        self._before_forward()
        if self._watch.backward_passes:  # so a function that trains has been traced
            self._note_batch([inputs, named])
            self._is_setting_up = False
        result = original(function, *inputs, **named)
        self.end_step()
        return result

    def _enter_tape(self, original: Call, tape: Any) -> Any:
        if tf.executing_eagerly():
            self._taping = True
            self._before_forward()
        return original(tape)

    def _before_forward(self) -> None:
        self.end_step()
        if self._is_setting_up:
            self._watch.begin(self._variables.known())

    def _add_weight(self, original: Call, layer: Any, /, *arguments: Any, **named: Any) -> Any:
        variable = original(layer, *arguments, **named)
        name = self._variables.added(layer, variable)
        if self._taping and self._is_setting_up:  # a layer that builds itself in its first call
            self._watch.begin({k: v for k, v in self._variables.known().items() if k == name})
        return variable

    def _call_layer(self, original: Call, layer: Any, /, *inputs: Any, **named: Any) -> Any:
        self._variables.called(layer)
        if self._taping:
            self._note_batch(inputs)
        return original(layer, *inputs, **named)

    def _note_batch(self, inputs: Any) -> None:
        arrays = (leaf for leaf in tf.nest.flatten(inputs) if hasattr(leaf, "__array__"))
        self._watch.note_batch([own for array in arrays if None not in (own := list(array.shape))])

    def _scale_loss(self, original: Call, optimizer: Any, loss: Any) -> Any:
        scaled = original(optimizer, loss)
        self._unscaled = {id(scaled): (scaled, loss)}
        return scaled

    def _gradient(
        self, original: Call, tape: Any, target: Any, sources: Any, *more: Any, **named: Any
    ) -> Any:
        gradients = original(tape, target, sources, *more, **named)
        of_weights = any(isinstance(_native(own), tf.Variable) for own in tf.nest.flatten(sources))
        self._watch.backward_passes += of_weights
        self._is_setting_up &= not (of_weights and tf.executing_eagerly())
        has_seed = any(seed is not None for seed in (*more[:1], named.get("output_gradients")))
        if of_weights and self._watch.in_script and not (has_seed or tf.distribute.has_strategy()):
            self._loss = tally() if self._loss is None else self._loss
            for loss in tf.nest.flatten(self._unscaled.get(id(target), (target, target))[1]):
                self._loss.assign_add(tf.reduce_sum(tf.cast(loss, "float64")))
        if self._watch.wants_raw_gradients and tf.executing_eagerly():  # as an inquiry runs
            scaled, loss = self._unscaled.get(id(target), (1, 1))
            self._add_raw_gradients(sources, gradients, float(scaled / loss))
        return gradients

    def _clip(self, original: Call, t_list: Any, clip_norm: Any, *more: Any, **named: Any) -> Any:
        clipped, norm = original(t_list, clip_norm, *more, **named)
        if not tf.distribute.has_strategy():
            self._clipping = self._clipping or {LOOPS_LIMIT: tally(), LOOPS_NORM: tally()}
            for name, value in (LOOPS_LIMIT, clip_norm), (LOOPS_NORM, norm):
                self._clipping[name].assign(tf.cast(value, "float64"))
        return clipped, norm

    def _add_raw_gradients(self, sources: Any, gradients: Any, loss_scale: float) -> None:
        pairs = zip(map(_native, tf.nest.flatten(sources)), tf.nest.flatten(gradients), strict=True)
        given = {v.ref(): own for v, own in pairs if isinstance(v, tf.Variable) and own is not None}
        if any(isinstance(own, tf.IndexedSlices) for own in given.values()):
            norm = tf.linalg.global_norm(list(given.values()))
            self._sparse_norm = {SPARSE_NORM: float(norm) / loss_scale}
        for key, gradient in given.items():
            dense = to_array(tf.convert_to_tensor(gradient))
            self._raw_gradients[key] = self._raw_gradients.get(key, 0) + dense / loss_scale

    def _apply(
        self, original: Call, optimizer: Any, grads: Any, trainable_variables: Any = None
    ) -> Any:
        with self._applying.entered() as outermost:  # a loss scale is an optimizer around another
            if tf.distribute.has_strategy():
                self._watch.refuse(InputError(UNDER_A_STRATEGY))
            elif outermost and len(grads):
                variables = trainable_variables or optimizer._trainable_variables
                self._note_update(optimizer, grads, list(variables))
            return original(optimizer, grads, trainable_variables)

    def _note_update(self, optimizer: Any, gradients: Any, variables: list[Any]) -> None:
        self._traced_a_loop |= self._watch.in_script and _is_tracing_a_loop()
        self._variables.trained(variables)
        inner = getattr(optimizer, "inner_optimizer", optimizer)
        if id(optimizer) not in self._applied:
            self._applied[id(optimizer)] = _Applied(inner)
        applied = self._applied[id(optimizer)]
        applied.calls.assign_add(1)
        applied.rate.assign(tf.cast(inner.learning_rate, "float64"))
        if self._watch.wants_gradients:
            for variable, gradient in zip(variables, gradients, strict=True):
                if gradient is not None:
                    dense = tf.convert_to_tensor(gradient)
                    scale = optimizer.scale_loss(tf.ones((), "float32"))
                    applied.add_gradient(_native(variable), dense / tf.cast(scale, dense.dtype))


def _native(variable: Any) -> Any:
    return variable._value if isinstance(variable, keras.Variable) else variable


def _settings(applied: _Applied) -> dict[str, Any]:
    """Not from `get_config`, which fails for a schedule that has none of its own."""
    options = {k: v for k, v in vars(applied.optimizer).items() if not k.startswith("_")}
    options |= {"learning_rate": float(applied.rate), "name": None, "built": None}
    return settings_of(type(applied.optimizer).__name__, options)


def _is_tracing_a_loop() -> bool:
    graph = tf.compat.v1.get_default_graph()
    while graph is not None:
        if "WhileBody" in type(graph).__name__ or getattr(graph, "name", "").startswith("Dataset_"):
            return True
        graph = getattr(graph, "outer_graph", None)
    return False
