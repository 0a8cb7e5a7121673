"""What the frameworks' adapters report to, as they see a model being trained."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from lockstep.recording.patching import Patches, when_imported
from lockstep.recording.plan import Step
from lockstep.recording.tensors import overwrite, to_array
from lockstep.recording.values import Opening, Settings, Use
from lockstep_spec import Array, LockstepError

ADAPTERS = {"pytorch": ["torch"], "keras": ["tensorflow", "keras"], "optax": ["optax"]}
"""Each with the modules that it needs."""


class Adapter(Protocol):
    def end_step(self) -> None:
        """The code has yielded or finished: report any update that is not reported yet."""


@dataclass
class Watch:
    on_step: Callable[[Step], Mapping[str, Array]]
    """Takes each step, and returns the values to write into the tensors."""
    surveys: bool = False
    """Whether to note each tensor's place in its model."""
    compiles: bool = True
    wants_gradients: bool = False
    wants_raw_gradients: bool = False
    in_script: bool = False
    """A generator yields its own tensors, so it is only watched for what it does not yield."""
    wanted_start: Mapping[str, Array] = field(default_factory=dict)
    on_start: Callable[[Mapping[str, Any]], None] = lambda tensors: None
    """Is shown the tensors before anything is copied from them."""
    take_gradient: Callable[[str, Array, bool], bool] = lambda name, values, is_raw: False
    """Is offered each gradient where it lies. Those that it declines must come with the step."""
    refuse: Callable[[LockstepError], None] = lambda error: None
    """Ends a script's run. An exception would not, since the script could catch it."""

    start: dict[str, Array] = field(default_factory=dict)
    uses: dict[str, Use] = field(default_factory=dict)
    batch_shape: list[int] | None = None
    framework: str | None = None
    device: str | None = None
    """For an adapter that can only report copies."""
    unwatched: dict[str, list[float]] = field(default_factory=dict)
    changed_after: int | None = None
    backward_passes: int = 0
    steps: int = 0

    _adapters: list[Adapter] = field(default_factory=list)
    _stack: Patches = field(default_factory=Patches)

    @property
    def needs_start(self) -> bool:
        return self.in_script or self.surveys

    @contextmanager
    def watching(self) -> Iterator[None]:
        with self._stack:
            for name, modules in ADAPTERS.items():
                self._stack.callback(when_imported(modules, partial(self._install, name)))
            yield

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        self._stack.wrap(owner, name, around)

    def until_the_end(self, undo: Callable[[], object]) -> None:
        self._stack.callback(undo)

    def begin(self, tensors: Mapping[str, Any]) -> None:
        """These tensors are about to be used for the first time."""
        overwrite(tensors, self.wanted_start)
        self.note_start(tensors)

    def note_start(self, tensors: Mapping[str, Any]) -> None:
        self.on_start(tensors)
        for name, tensor in tensors.items():
            values, wanted = to_array(tensor), self.wanted_start.get(name)
            is_as_wanted = wanted is not None and np.array_equal(values, wanted)
            self.start[name] = self.wanted_start[name] if is_as_wanted else np.array(values)

    def note_batch(self, shapes: list[list[int]]) -> None:
        """The inputs of the first forward pass. The largest stands for the batch."""
        self.batch_shape = self.batch_shape or max(filter(None, shapes), key=np.prod, default=None)

    def repeat_batch(self, times: int) -> None:
        """The first update was made of so many such passes."""
        if self.batch_shape:
            self.batch_shape[0] *= max(1, times)

    def note_copy(self, name: str, step: int, distance: float) -> None:
        """Something that looks like a copy of the weights, and is kept where no adapter follows."""
        distances = self.unwatched.setdefault(name, [])
        distances += [0.0] * (step - len(distances))
        if step and math.isfinite(distance):
            distances[step - 1] = distance

    def report(self, framework: str, step: Step) -> Mapping[str, Array]:
        self.framework, self.steps = framework, self.steps + 1
        return self.on_step(step)

    def end_step(self) -> None:
        for adapter in self._adapters:
            adapter.end_step()

    @property
    def opening(self) -> Opening:
        return Opening(self.start, {}, self.uses, self.framework, self.batch_shape)

    def _install(self, name: str) -> None:
        self._adapters.append(import_module(f"lockstep.recording.adapters.{name}").Adapter(self))


def settings_of(optimizer: str, options: Mapping[str, Any]) -> Settings:
    """The options that are plain numbers, words or switches, or short lists of them."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return value if isinstance(value, bool | int | str) else float(value)

    kept: Settings = {"optimizer": optimizer}
    for name, value in options.items():
        items = value if isinstance(value, list | tuple) else [value]
        if 0 < len(items) <= 2 and all(map(_is_plain, items)):
            kept["learning_rate" if name == "lr" else name] = plain(value)
    return kept


def _is_plain(value: Any) -> bool:
    is_scalar = getattr(value, "shape", None) == () and "Tracer" not in type(value).__name__
    is_number = isinstance(value, int | float) or is_scalar
    return isinstance(value, str) or (is_number and math.isfinite(value))
