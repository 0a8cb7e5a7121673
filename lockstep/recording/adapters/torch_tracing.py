"""Tracing PyTorch: each function that the code calls, and the gradient that each tensor gets."""

import inspect
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn
from torch._decomp import decompositions
from torch.nn import functional
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from lockstep.recording.adapters import torch_losses
from lockstep.recording.adapters.torch_accumulation import Accumulation
from lockstep.recording.adapters.torch_models import module_paths
from lockstep.recording.patching import Call
from lockstep.recording.traces import Operation
from lockstep.recording.tracing import stack
from lockstep.recording.tracing.nodes import Node
from lockstep.recording.tracing.tracer import Tracer, is_traceable

Tensor = torch.Tensor
TAKES_ONLY_A_SHAPE = re.compile(r"new_.*|.*_like")
GIVES_NO_VALUE = re.compile(
    r"grad(_fn)?|requires_grad|is_.*|shape|size|n?dim|numel|dtype|device|__set__"
)
TAKES_ONE_TENSOR = re.compile(r"to|.*_as")  # and another's shape or dtype
GO_BACK = "backward", "grad"
CHANGES_ITS_FIRST = "__setitem__", "register_hook"
KEEPS_STATISTICS = functional.batch_norm, functional.instance_norm
CAN_LOOK_INSIDE = hasattr(torch.overrides, "redispatch_function")  # not in PyTorch 2.11
IN_STEPS = {torch.lstm: decompositions.lstm_impl, torch.gru: decompositions.gru_impl}
"""Written out, a recurrent layer has the gates that a hand-written cell has."""


def install(tracer: Tracer) -> None:
    tracing = Tracing(tracer)

    def go_back(original: Call, *arguments: Any, **named: Any) -> Any:
        tracing.note_losses([arguments[:1], named.get("outputs"), named.get("tensors")])
        with tracer.busy.entered():
            return original(*arguments, **named)

    def apply(kind: Any, *arguments: Any, **named: Any) -> Any:
        call = partial(written.__get__(None, kind), *arguments, **named)
        if kind.__name__ == "CheckpointFunction":  # it only runs layers, which are traced as ever
            return call()
        return tracing.traced(kind.__name__, call, arguments, named, bends_gradient=True)

    def compile(original: Call, *arguments: Any, **named: Any) -> Any:
        with tracer.in_compiled_call():
            return original(*arguments, **named)

    def note_update(optimizer: Optimizer, *arguments: Any) -> None:
        tracer.note_update(stack.described(optimizer))
        tracing.accumulation.end()

    def register(original: Call, layer: nn.Module, name: str, param: Tensor | None) -> None:
        original(layer, name, param)
        if param is not None:
            stack.note_making(param)

    def pass_on(original: Call, layer: nn.Identity, input: Any) -> Any:
        """It may stand where the other side has a layer."""
        if not (tracer.is_due and torch.is_tensor(input)):
            return input
        return tracing.traced("Identity", lambda: input.view_as(input), [input], {}, False)

    written = vars(torch.autograd.Function)["apply"]
    torch.autograd.Function.apply = classmethod(apply)
    tracer.callback(setattr, torch.autograd.Function, "apply", written)
    tracer.wrap(nn.Module, "__init__", stack.making)
    tracer.wrap(nn.Module, "__setattr__", stack.changing)
    tracer.wrap(nn.Module, "register_parameter", register)
    tracer.wrap(nn.Identity, "forward", pass_on)
    tracer.wrap(Optimizer, "__init__", stack.making)
    tracer.wrap(torch.autograd, "backward", go_back)
    tracer.wrap(torch.autograd, "grad", go_back)
    tracer.wrap(torch, "compile", compile)
    tracer.callback(register_optimizer_step_pre_hook(note_update).remove)
    tracer.enter_context(torch.compiler.set_stance("force_eager"))
    tracer.enter_context(tracing)


class Tracing(TorchFunctionMode):
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._layers = stack.Layers(nn.Module.__instancecheck__, self._path_of, True)
        self._paths: dict[int, str] = {}
        self._hooks: dict[Node | None, Any] = {}
        self.accumulation = Accumulation(tracer)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        call, name = partial(function, *args, **kwargs), getattr(function, "__name__", "")
        if not self._tracer.is_due or name in GO_BACK:
            return call()
        if function is functional.multi_head_attention_forward and CAN_LOOK_INSIDE:
            with self:
                return torch.overrides.redispatch_function(function, types, args, kwargs)
        if function in IN_STEPS and torch.is_tensor(args[0]) and args[0].dim() == 3:
            with self:
                return IN_STEPS[function](*args, **kwargs)
        self.accumulation.note_call(function, name, args)
        name = function.__self__.__name__ if name == "__get__" else name
        if GIVES_NO_VALUE.fullmatch(name):
            return call()
        if name == "register_hook":  # the tracer's own must come after it, to see its effect
            call = partial(lambda handle: handle, call())
            if earlier := self._hooks.pop(self._tracer.known(args[0]), None):
                earlier.remove()
        settings = _by_name(function, args, kwargs)
        if stages := torch_losses.stages_of(function, settings):
            return self._in_stages(name, stages, args, settings)
        changed = args[:1] if name in CHANGES_ITS_FIRST else ()
        result = self.traced(name, call, args, settings, name == "register_hook", changed)
        if function in KEEPS_STATISTICS and settings.get("training", True):
            self.traced(name, lambda: args[1:3], (), stack.plain_settings(settings), False)
        return result

    def traced(
        self,
        name: str,
        call: Call,
        arguments: Sequence[Any],
        settings: dict[str, Any],
        bends_gradient: bool,
        changed: Sequence[Any] = (),
        stage: int = 0,
    ) -> Any:
        tracer = self._tracer
        found = tracer.is_due and stack.operation_here(name.strip("_"), settings, self._layers)
        if not found:
            return call()
        operation, site = found
        with tracer.busy.entered():
            given = _inputs(name, _tensors_in([arguments, settings]))
            inputs = [self._node_of(tensor, operation) for tensor in given]
            takes_gradients = any(tensor.requires_grad for tensor in given)
            result = call()
            for tensor in _tensors_in([result, changed]):
                stops = takes_gradients and tensor.is_floating_point() and not tensor.requires_grad
                own = replace(operation, bends_gradient=bends_gradient or stops)
                if not _is_parameter(tensor):
                    tracer.result(tensor, tensor, own, site + stage, inputs)
        return result

    def note_losses(self, losses: list[Any]) -> None:
        with self._tracer.busy.entered() as outermost:  # checkpointing goes back again inside
            for loss in _tensors_in(losses) if outermost else ():
                self._tracer.note_loss("torch", loss)
            if outermost:
                self.accumulation.note_backward_pass()

    def _in_stages(
        self, name: str, stages: list[Call], arguments: Sequence[Any], settings: dict[str, Any]
    ) -> Any:
        result = None
        for number, stage in enumerate(stages):
            call = partial(stage, result) if number else stage
            result = self.traced(name, call, [result, arguments], settings, False, stage=number)
        return result

    def _node_of(self, tensor: Tensor, operation: Operation) -> Node:
        tracer, node = self._tracer, self._tracer.known(tensor)
        if _is_parameter(tensor) and not (node and node.is_parameter):
            node = tracer.parameter(tensor, lambda: tensor, stack.made_at(tensor))
            self.accumulation.parameters.append(tensor)
        node = node or tracer.from_outside(tensor, tensor, operation, tensor.requires_grad)
        if tensor.requires_grad and torch.is_grad_enabled() and node not in self._hooks:
            self._hooks[node] = tensor.register_hook(partial(self._note_gradient, node))
            tracer.callback(self._hooks[node].remove)
        return node

    def _note_gradient(self, node: Node, gradient: Tensor | None) -> None:
        if gradient is not None:
            self._tracer.note_gradient(node, gradient)

    def _path_of(self, running: Sequence[nn.Module]) -> str:
        unknown = [own for own in running if id(own) not in self._paths]
        # One without parameters may be made for each call, and is not worth a search.
        is_a_child = any(own in parent.children() for parent in running for own in unknown)
        if is_a_child or any(next(own.parameters(), None) is not None for own in unknown):
            self._paths |= dict.fromkeys(map(id, unknown), "") | module_paths()
        return next((self._paths[id(own)] for own in running[::-1] if id(own) in self._paths), "")


def _is_parameter(tensor: Tensor) -> bool:
    """A view that was made and changed without gradients refuses to say whether it is a leaf."""
    is_trained = tensor.requires_grad and tensor._base is None and tensor.is_leaf
    return is_trained or isinstance(tensor, nn.Parameter)


def _tensors_in(tree: Any) -> list[Tensor]:
    tensors = (leaf for leaf in tree_leaves(tree) if type(leaf) in (Tensor, nn.Parameter))
    unique = {id(tensor): tensor for tensor in tensors if not tensor.is_meta}.values()
    return [tensor for tensor in unique if is_traceable(tensor.shape, str(tensor.dtype))]


def _inputs(name: str, tensors: list[Tensor]) -> list[Tensor]:
    if TAKES_ONLY_A_SHAPE.fullmatch(name):
        return []
    return tensors[:1] if TAKES_ONE_TENSOR.fullmatch(name) else tensors


def _by_name(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """A function that is written in C++ shows no names, so its plain arguments go together."""
    with suppress(TypeError, ValueError):
        if inspect.isfunction(function):
            return inspect.signature(function).bind(*args, **kwargs).arguments
    others = [own for own in args if own is not None and not torch.is_tensor(own)]
    return {"arguments": others[0] if len(others) == 1 else others, **kwargs}
