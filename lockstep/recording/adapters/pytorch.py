"""PyTorch, and what is built on its optimizers: Hugging Face's Trainer and Lightning.

A step is all that happens from one training forward pass to the first one after an update. So it
holds every micro-batch, each optimizer that steps, and whatever the script then does to the
weights. The hook on forward passes removes itself when it fires, so compiled code never has it.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils._pytree import tree_leaves

from lockstep.recording.adapters.torch_models import Models
from lockstep.recording.patching import Call, Depth, wrap
from lockstep.recording.plan import Step
from lockstep.recording.tensors import overwrite, to_array
from lockstep.recording.values import LOOPS_LIMIT, LOOPS_NORM, NOT_CLEARED, Settings
from lockstep.recording.watch import Watch, settings_of
from lockstep_spec import Array


class Adapter:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._models: Models | None = None
        self._optimized: list[torch.Tensor] = []
        self._trainable: set[int] = set()
        """Those that took gradients when their optimizer was made. A GAN may switch that later."""
        self._followed = 0
        """How many of the optimized have been found in the models."""
        self._used_gradients: dict[int, bool] = {}
        """The tensors that still hold what their last update took, and whether it was added to."""
        self._closure_has_run = False
        self._disarm: Callable[[], None] | None = None
        self._stepping, self._in_backward = 0, Depth()
        self._called: dict[int, int] = {}
        self._stop_noting: Callable[[], None] | None = None
        self._forget_step()

        watch.wrap(Optimizer, "add_param_group", self._add_group)
        watch.wrap(Optimizer, "__init__", self._new_optimizer)
        watch.wrap(torch.autograd, "backward", torch.compiler.disable(self._backward))
        watch.wrap(torch.amp.GradScaler, "scale", torch.compiler.disable(self._scale))
        watch.wrap(torch.amp.GradScaler, "step", torch.compiler.disable(self._scaled_step))
        watch.wrap(nn.utils, "clip_grad_norm_", torch.compiler.disable(self._clip))
        watch.wrap(torch, "compile", self._compile)
        watch.wrap(nn.Module, "load_state_dict", self._replace_weights)
        watch.wrap(nn.Module, "_apply", self._replace_weights)  # such as .half()
        watch.wrap(LazyModuleMixin, "_infer_parameters", self._initialize_lazily)
        for handle in (
            register_optimizer_step_pre_hook(torch.compiler.disable(self._before_update)),
            register_optimizer_step_post_hook(torch.compiler.disable(self._after_update)),
        ):
            watch.until_the_end(handle.remove)
        watch.until_the_end(self._stop_waiting)

    def end_step(self) -> None:
        if self._stepped and self._models:
            self._report(self._before_loading or self._models.tensors)

    def _forget_step(self) -> None:
        self._losses: list[tuple[Any, float] | None] = []
        """Each with its scale. None for a backward pass that began at no loss."""
        self._loss_scale = 1.0
        self._clipping: dict[str, Any] = {}
        self._stepped: dict[Optimizer, list[Settings]] = {}
        self._updated: set[int] = set()
        self._gradients: dict[int, Array] = {}
        self._raw_gradients: dict[int, Array] = {}
        self._before_loading: dict[str, Any] | None = None

    def _add_group(self, original: Call, optimizer: Optimizer, group: dict[str, Any]) -> None:
        original(optimizer, group)
        known = set(map(id, self._optimized))
        self._optimized += [p for p in optimizer.param_groups[-1]["params"] if id(p) not in known]
        self._trainable |= {id(p) for p in optimizer.param_groups[-1]["params"] if p.requires_grad}
        self._wait_for_forward()

    def _new_optimizer(self, original: Call, *arguments: Any, **keywords: Any) -> None:
        original(*arguments, **keywords)
        self._begin()  # in case no module is ever called

    def _begin(self) -> None:
        """Until the first gradient is taken, the script may still be setting its model up."""
        watch = self._watch
        if watch.needs_start and not (watch.backward_passes or watch.steps):
            self._models = None
            watch.begin(self._found_models().tensors)

    def _found_models(self) -> Models:
        if self._models is None:
            self._models = Models(self._optimized, whole=self._watch.needs_start)
        else:
            self._models.follow(self._optimized[self._followed :])
        self._followed = len(self._optimized)
        return self._models

    def _replace_weights(self, original: Call, *arguments: Any, **keywords: Any) -> Any:
        """If the script trains no further, as after loading its best weights, the step ended."""
        if self._stepped and self._models and self._watch.in_script and not self._before_loading:
            self._before_loading = {
                name: tensor.detach().clone().requires_grad_(tensor.requires_grad)
                for name, tensor in self._models.tensors.items()
            }
        if self._optimized:
            self._wait_for_forward()
        return original(*arguments, **keywords)

    def _wait_for_forward(self) -> None:
        self._disarm = self._disarm or wrap(nn.Module, "__call__", self._forward)

    def _stop_waiting(self) -> None:
        if self._disarm:
            self._disarm()
            self._disarm = None

    def _forward(self, original: Call, module: nn.Module, /, *inputs: Any, **named: Any) -> Any:
        if not torch.compiler.is_compiling():
            self._enter_model([inputs, named])
        return original(module, *inputs, **named)

    def _compile(self, original: Call, model: Any = None, **options: Any) -> Any:
        """No hook fires inside a compiled function, so entering it counts as a forward pass."""
        if model is None:
            return lambda function: self._compile(original, function, **options)
        compiled = original(model, **options | ({} if self._watch.compiles else {"disable": True}))
        if not inspect.isfunction(compiled):
            return compiled

        @wraps(compiled)
        def entered(*inputs: Any, **named: Any) -> Any:
            if not torch.compiler.is_compiling() and self._disarm and not self._stepping:
                self._enter_model([inputs, named])
            return compiled(*inputs, **named)

        return entered

    def _enter_model(self, inputs: list[Any]) -> None:
        if not torch.is_grad_enabled():
            return
        self._stop_waiting()
        self._close_step()
        self._begin()
        shapes = [list(leaf.shape) for leaf in tree_leaves(inputs) if torch.is_tensor(leaf)]
        self._watch.note_batch(shapes)
        if self._watch.surveys and not (self._watch.steps or self._stop_noting):
            self._stop_noting = register_module_forward_pre_hook(self._note_call).remove
            self._watch.until_the_end(self._stop_noting)

    def _note_call(self, module: nn.Module, inputs: Any) -> None:
        if not torch.compiler.is_compiling():
            self._called.setdefault(id(module), len(self._called))

    def _initialize_lazily(self, original: Call, module: nn.Module, /, *more: Any) -> None:
        original(module, *more)
        if self._models and self._watch.needs_start and not self._watch.steps:
            made = self._models.tensors.items()
            self._watch.begin({k: v for k, v in made if k not in self._watch.start})

    def _scale(self, original: Call, scaler: Any, outputs: Any) -> Any:
        scaled = original(scaler, outputs)
        self._loss_scale = scaler.get_scale()
        return scaled

    def _backward(
        self, original: Call, tensors: Any, grad_tensors: Any = None, *more: Any, **named: Any
    ) -> None:
        with self._in_backward.entered() as outermost:  # checkpointing goes back again inside
            if outermost and not self._closure_has_run:  # L-BFGS calls its closure many times
                self._closure_has_run = self._stepping > 0
                self._close_step()
                self._watch.backward_passes += 1
                is_loss = grad_tensors is None and all(map(torch.is_tensor, tree_leaves(tensors)))
                losses = (leaf.detach().sum() for leaf in tree_leaves(tensors))
                self._losses.append((sum(losses), self._loss_scale) if is_loss else None)
            held = (t for t in self._optimized if id(t) in self._used_gradients)
            self._used_gradients = {
                id(t): True for t in held if t.grad is not None and t.grad.any()
            }
            original(tensors, grad_tensors, *more, **named)
        if outermost and self._watch.wants_raw_gradients:
            waiting = (tensor for tensor in self._optimized if id(tensor) not in self._updated)
            self._keep_gradients(waiting, is_raw=True)

    def _keep_gradients(self, tensors: Iterable[torch.Tensor], is_raw: bool) -> None:
        """Those that are not taken at once are copied, since the script may clear them."""
        names, scale = self._names(), self._loss_scale if is_raw else 1
        copies = self._raw_gradients if is_raw else self._gradients
        for tensor in (own for own in tensors if own.grad is not None and not own.is_complex()):
            key, values = id(tensor), to_array(tensor.grad)
            values = values if scale == 1 else values / scale
            if key in names and self._watch.take_gradient(names[key], values, is_raw):
                copies.pop(key, None)
            elif (raw := self._raw_gradients.get(key)) is not None and np.array_equal(raw, values):
                copies[key] = raw
            else:
                copies[key] = values.copy()

    def _names(self) -> dict[int, str]:
        slots = self._models.slots if self._models else {}
        return {id(slot.held): name for name, slot in slots.items()}

    def _clip(
        self, original: Call, parameters: Any, max_norm: Any, *more: Any, **named: Any
    ) -> Any:
        norm = original(parameters, max_norm, *more, **named)
        if workers() == 1:  # a sharded norm would have to be gathered
            self._clipping = {LOOPS_LIMIT: max_norm, LOOPS_NORM: norm}
        return norm

    def _scaled_step(
        self, original: Call, scaler: Any, optimizer: Any, *more: Any, **named: Any
    ) -> Any:
        """An update that an overflow cancels still uses up its batch, so it counts as a step."""
        steps, result = self._watch.steps, original(scaler, optimizer, *more, **named)
        if not self._stepped and self._watch.steps == steps:
            self._stepped[optimizer] = []
            self._wait_for_forward()
        return result

    def _before_update(self, optimizer: Optimizer, arguments: Any, keywords: Any) -> None:
        if not self._stepping and optimizer in self._stepped:
            self._close_step()
        self._stepping += 1  # one optimizer may be built around another
        if self._watch.needs_start and not (self._watch.steps or self._stepped):
            made_late = self._found_models().tensors.items()
            self._watch.note_start({k: v for k, v in made_late if k not in self._watch.start})

    def _after_update(self, optimizer: Optimizer, arguments: Any, keywords: Any) -> None:
        self._stepping -= 1
        if self._stepping:
            return
        self._closure_has_run = False
        groups, models = optimizer.param_groups, self._found_models()
        name, more = type(optimizer).__name__, {"params": None, **self._clipping}
        self._stepped[optimizer] = [settings_of(name, g | more) | self._clearing(g) for g in groups]
        stepped = [tensor for group in groups for tensor in group["params"]]
        self._updated |= {id(tensor) for tensor in stepped if tensor.grad is not None}
        if self._watch.wants_gradients:
            self._keep_gradients(stepped, is_raw=False)
        self._wait_for_forward()
        if not models.has_modules:  # no forward pass will show where the step ends
            self._close_if_all_stepped()

    def _clearing(self, group: dict[str, Any]) -> Settings:
        if not self._watch.wants_raw_gradients:
            return {}
        dense = [id(t) for t in group["params"] if t.grad is not None and not t.grad.is_sparse]
        is_stale = any(map(self._used_gradients.get, dense))
        self._used_gradients |= dict.fromkeys(dense, False)
        return {NOT_CLEARED: is_stale}

    def _close_if_all_stepped(self) -> None:
        groups = (group for optimizer in self._stepped for group in optimizer.param_groups)
        stepped = {id(tensor) for group in groups for tensor in group["params"]}
        if all(id(tensor) in stepped for tensor in self._optimized):
            self._close_step()

    def _close_step(self) -> None:
        if self._stepped:
            tensors = self._found_models().tensors
            overwrite(tensors, self._report(tensors))

    def _report(self, tensors: dict[str, Any]) -> Mapping[str, Array]:
        watch, models = self._watch, self._models or self._found_models()
        if not watch.steps:
            watch.uses = models.uses(self._called, self._trainable)
            watch.repeat_batch(len(self._losses) * workers())
        if watch.in_script and workers() == 1:  # a sharded copy would have to be gathered
            for name, distance in models.copies_elsewhere():
                watch.note_copy(name, watch.steps + 1, distance)
        if self._stop_noting:
            self._stop_noting()
        names = self._names()
        gradients, raw = (
            {names[key]: own for key, own in seen.items() if key in names}
            for seen in (self._gradients, self._raw_gradients)
        )
        settings = [group for groups in self._stepped.values() for group in groups]
        loss = self._loss() if watch.in_script else None
        step = Step(loss, tensors, gradients, settings, raw_gradients=raw)
        self._forget_step()
        return watch.report("torch", step)

    def _loss(self) -> torch.Tensor | None:
        """Summed over micro-batches and averaged over workers, as the gradient is."""
        parts = [part for part in self._losses if part]
        if not parts or len(parts) < len(self._losses):
            return None
        total = torch.stack([loss.cpu().double() / scale for loss, scale in parts]).sum()
        if workers() == 1:
            return total
        totals = [total] * workers()
        torch.distributed.all_gather_object(totals, total)
        return torch.stack(totals).mean()


def workers() -> int:
    distributed = torch.distributed
    is_up = distributed.is_available() and distributed.is_initialized()
    return distributed.get_world_size() if is_up else 1
