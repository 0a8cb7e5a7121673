"""PyTorch's randomness: dropout keeps every element, and all other draws are noted."""

import math
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from lockstep.recording.adapters.pytorch import workers
from lockstep.recording.adapters.torch_dropout import WITHOUT_MASKS
from lockstep.recording.arithmetic.control import Control
from lockstep.recording.arithmetic.ledger import Ledger
from lockstep.recording.arithmetic.masks import (
    Uniform,
    bernoulli_outcome,
    dropping_caller,
    with_real_numbers,
)
from lockstep.recording.patching import Depth
from lockstep.recording.tensors import to_array

Tensor = torch.Tensor
BERNOULLIS = torch.bernoulli, Tensor.bernoulli, Tensor.bernoulli_
ZEROS_FOR: dict[Any, Any] = {torch.rand: torch.zeros, torch.rand_like: torch.zeros_like}
DRAWS = {
    *BERNOULLIS,
    *ZEROS_FOR,
    *(torch.randn, torch.randn_like, torch.randint, torch.randint_like, torch.randperm),
    *(
        torch.normal,
        torch.multinomial,
        torch.poisson,
        torch._standard_gamma,
        torch._sample_dirichlet,
    ),
    *(Tensor.normal_, Tensor.uniform_, Tensor.exponential_, Tensor.multinomial),
    functional.gumbel_softmax,
}
DRAW_IN_TRAINING = {functional.alpha_dropout, functional.feature_alpha_dropout, functional.rrelu}
INITIALISERS = {"uniform_", "normal_", "kaiming_uniform_"}
"""By name, since Transformers puts its own in their place while it builds a model."""

_drawing = Depth()
_ledgers: list[Ledger] = []
"""The current run's is last. Compiled code that held one would be compiled again for each run."""


def draws(function: Any) -> bool:
    is_initialiser = getattr(function, "__name__", "") in INITIALISERS
    return is_initialiser or function in DRAWS or function in DRAW_IN_TRAINING


def install(control: Control) -> None:
    _ledgers.append(control.ledger)
    control.callback(_ledgers.pop)
    control.enter_context(Randomness())

    def backward(original: Any, *arguments: Any, **named: Any) -> Any:
        """Checkpointing runs the forward pass again in here, where modes would be off."""
        with Randomness():
            return original(*arguments, **named)

    def compile(original: Any, *arguments: Any, **named: Any) -> Any:
        """A draw is made outside the graph, so that it is the one that eager code makes."""
        return original(*arguments, **named | {"fullgraph": False})

    def seed(original: Any, seed: Any) -> Any:
        seeds.add(seed)
        return original(seed)

    def note_seed() -> None:
        """One that was set only for a moment, as within `fork_rng`, is no longer in force."""
        if torch.initial_seed() in seeds:
            control.ledger.note_seed_of_masks(torch.initial_seed())
        seeds.clear()

    seeds: set[Any] = set()
    control.after_each_step(note_seed)
    control.wrap(torch, "manual_seed", seed)
    control.wrap(torch.autograd, "_engine_run_backward", backward)
    control.wrap(torch, "compile", compile)


class Randomness(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if Uniform in types:  # here, where a widened run still draws as it was written
            args, kwargs = with_real_numbers(args), with_real_numbers(kwargs)
        if function in WITHOUT_MASKS:
            if not torch.compiler.is_compiling() and _ledgers[-1].draws_masks:
                return _with_real_mask(function, args, kwargs)
            return WITHOUT_MASKS[function](function, _note_mask, *args, **kwargs)
        if function in DRAWS or function in DRAW_IN_TRAINING:
            return _draw(function, args, kwargs)
        return function(*args, **kwargs)


def _with_real_mask(function: Any, args: Any, kwargs: Any) -> Any:
    """Two masks are the same if one function draws them from one state, for one layout."""
    first = next(own for own in (*args, *kwargs.values()) if torch.is_tensor(own))
    state = (
        partial(torch.cuda.get_rng_state, first.device) if first.is_cuda else torch.get_rng_state
    )
    before, result = state(), function(*args, **kwargs)
    if not before.equal(state()) and (note := _ledgers[-1].listener(function.__name__)):
        how = f"{function.__name__} {first.shape} {first.stride()}".encode()
        note(bytearray(how + before.numpy().tobytes()), 0)
    return result


def _note_mask(name: str, rate: float, shape: list[int], is_shared: bool) -> None:
    if torch.compiler.is_compiling():
        _note_compiled_mask(name, rate, bool(is_shared))
    elif torch.is_grad_enabled() and torch._C._current_graph_task_id() < 0:  # not a checkpoint's
        values = math.prod(shape) * workers()
        _ledgers[-1].note_mask(
            name, rate, is_shared=is_shared, counting=lambda count: count(1, values)
        )


@torch.compiler.assume_constant_result
def _note_compiled_mask(name: str, rate: float, is_shared: bool) -> None:
    _ledgers[-1].note_mask(name, rate, is_shared=is_shared)


@torch.compiler.disable
def _draw(function: Any, args: Any, kwargs: Any) -> Any:
    if _drawing.inside:  # a stand-in's draw, which comes through the modes again
        return function(*args, **kwargs)
    ledger, name = _ledgers[-1], f"torch.{function.__name__}"
    draw = partial(_noted, ledger, name, partial(function, *args, **kwargs))
    if function in ZEROS_FOR and "out" not in kwargs and (caller := dropping_caller(ledger)):
        zeros = ZEROS_FOR[function](*args, **{k: v for k, v in kwargs.items() if k != "generator"})
        return Uniform(ledger, name, caller, zeros, draw)
    if function in BERNOULLIS:
        like, is_in_place = args[0] if args else kwargs["input"], function is Tensor.bernoulli_
        chances = kwargs.get("p", args[1] if args[1:] else 0.5 if is_in_place else like.detach())
        chance = chances.unique() if torch.is_tensor(chances) else chances
        if (outcome := bernoulli_outcome(ledger, name, chance, like.shape)) is not None:
            return like.fill_(outcome) if is_in_place else torch.full_like(like, outcome)
    return draw()


def _noted(ledger: Ledger, name: str, draw: Any) -> Any:
    with _drawing.entered():
        result = draw()
    if not result.is_meta and (note := ledger.listener(name)):
        note(to_array(result).astype("float32"), result.numel())
    return result
