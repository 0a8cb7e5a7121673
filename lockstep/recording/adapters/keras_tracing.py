"""Tracing TensorFlow, and so Keras: each operation, run eagerly, and each tensor's gradient."""

import inspect
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import dropwhile
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager.core import _FallbackException
from tensorflow.python.framework import op_callbacks

from lockstep.recording.callers import frames, module_of
from lockstep.recording.patching import Call
from lockstep.recording.tracing import stack
from lockstep.recording.tracing.nodes import Node
from lockstep.recording.tracing.tracer import Tracer, is_traceable

TAKE_ONLY_A_SHAPE = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}
READ_A_VARIABLE = {"ReadVariableOp", "ResourceGather", "ResourceGatherNd"}
CUSTOM_GRADIENT = "tensorflow.python.ops.custom_gradient"


def is_in_a_custom_gradient() -> bool:
    return CUSTOM_GRADIENT in map(module_of, frames())


def install(tracer: Tracer) -> None:
    tracing = Tracing(tracer)

    def through_python(original: Call, *arguments: Any) -> Any:
        """Only the slow way shows an operation's inputs as tensors."""
        if tracer.is_due:
            raise _FallbackException
        return original(*arguments)

    def call_function(original: Call, *arguments: Any, **named: Any) -> Any:
        with tracer.in_compiled_call():
            return original(*arguments, **named)

    tracer.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
    tf.config.run_functions_eagerly(True)
    op_callbacks.add_op_callback(callback := tracing.note_operation)
    tracer.callback(op_callbacks.remove_op_callback, callback)
    tracer.wrap(pywrap_tfe, "TFE_Py_FastPathExecute", through_python)
    tracer.wrap(tf.GradientTape, "gradient", tracing.gradient)
    tracer.wrap(type(tf.function(lambda: None)), "__call__", call_function)


def install_in_keras(tracer: Tracer) -> None:
    def apply(original: Call, optimizer: Any, /, *arguments: Any, **named: Any) -> Any:
        tracer.note_update(stack.described(optimizer))
        with tracer.busy.entered():
            return original(optimizer, *arguments, **named)

    keras = sys.modules["keras"]
    for kind in keras.Operation, keras.losses.Loss, keras.optimizers.Optimizer:
        signature = inspect.signature(kind.__init__)
        tracer.wrap(kind, "__init__", stack.making)
        kind.__init__.__signature__ = signature  # Keras reads it for each layer's config
    tracer.wrap(keras.optimizers.Optimizer, "apply", apply)


class Tracing:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._layers = tracer, stack.Layers(_is_layer, _path_of)
        self._activations: list[tuple[Any, Node]] = []
        """Those that the next backward pass is to give the gradients of."""

    def note_operation(
        self, kind: str, inputs: Any, attributes: Any, outputs: Any, *more: Any, **named: Any
    ) -> None:
        tracer, kind = self._tracer, tf.compat.as_str(kind)
        if not (outputs and tracer.is_due and tf.executing_eagerly()):
            return
        if not (found := stack.operation_here(kind, {}, self._layers)):
            return
        operation, site = found
        bends = kind == "StopGradient" or is_in_a_custom_gradient()
        operation = replace(operation, bends_gradient=bends)
        with tracer.busy.entered():
            given = [] if kind in TAKE_ONLY_A_SHAPE else _traceable(inputs)
            nodes = [tracer.known(t) or tracer.from_outside(t, t, operation) for t in given]
            if kind in READ_A_VARIABLE:
                nodes.append(self._variable(inputs[0], outputs[0].dtype))
            if kind == "ReadVariableOp":
                tracer.take_for(outputs[0], nodes[0])
                return
            for tensor in _traceable(outputs):
                node = tracer.result(tensor, tensor, operation, hash((site, kind)), nodes)
                if node.is_learned and tensor.dtype.is_floating:
                    self._activations.append((tensor, node))

    def gradient(
        self, original: Call, tape: Any, target: Any, sources: Any, *more: Any, **named: Any
    ) -> Any:
        tracer, activations, self._activations = self._tracer, self._activations, []
        for loss in tf.nest.flatten(target):
            tracer.note_loss("tensorflow", loss)
        if not (activations and tracer.is_due):
            return original(tape, target, sources, *more, **named)
        tensors, nodes = zip(*activations, strict=True)
        with tracer.busy.entered():
            asked, others = original(tape, target, (sources, tensors), *more, **named)
            handles = (getattr(own, "handle", own) for own in tf.nest.flatten(sources))
            pairs = zip(
                (*map(tracer.known, handles), *nodes),
                (*tf.nest.flatten(asked), *others),
                strict=True,
            )
            for node, gradient in pairs:
                if node and gradient is not None:
                    tracer.note_gradient(node, tf.convert_to_tensor(gradient))
        return asked

    def _variable(self, handle: Any, dtype: Any) -> Node:
        read = partial(tf.raw_ops.ReadVariableOp, resource=handle, dtype=dtype)
        return self._tracer.known(handle) or self._tracer.parameter(handle, read)


def _traceable(tensors: Sequence[Any]) -> list[Any]:
    return [t for t in tensors if tf.is_tensor(t) and is_traceable(t.shape, t.dtype.name)]


def _is_layer(own: object) -> bool:
    with suppress(KeyError, AttributeError):  # Keras is not there, or not whole yet
        keras = sys.modules["keras"]
        return isinstance(own, keras.Operation | keras.losses.Loss)
    return False


def _path_of(running: Sequence[Any]) -> str:
    keras = sys.modules["keras"]
    layers = (own for own in running if isinstance(own, keras.Layer))
    return "/".join(own.name for own in dropwhile(keras.Model.__instancecheck__, layers))
