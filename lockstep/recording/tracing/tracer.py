"""Collecting the operations of one step, as the frameworks' adapters report them."""

import math
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib import import_module
from itertools import count
from typing import Any

from lockstep.recording.fingerprints import fingerprint
from lockstep.recording.patching import Depth, Patches, when_imported
from lockstep.recording.samples import Inquiry
from lockstep.recording.tensors import to_array
from lockstep.recording.traces import INPUT, Layer, Line, Operation, Trace
from lockstep.recording.tracing.nodes import Node, with_ancestors
from lockstep.recording.tracing.stack import users_line
from lockstep.recording.tracing.variables import Variables
from lockstep_spec import Array

ADAPTERS = {
    ("torch", "install"): ["torch"],
    ("keras", "install"): ["tensorflow"],
    ("keras", "install_in_keras"): ["tensorflow", "keras"],
    ("jax", "install"): ["jax"],
    ("jax", "install_in_linen"): ["flax.linen"],
    ("jax", "install_in_nnx"): ["flax.nnx"],
    ("jax", "install_in_optax"): ["optax"],
}
"""Each adapter's functions, with the modules that they need."""
MOST_VALUES = 200_000  # in one step: about 20 times those of a large transformer


class Tracer(Patches):
    """It wakes within the step before, to see the batch being prepared. It needs an inquiry."""

    def __init__(self, inquiry: Inquiry | None, current_step: Callable[[], int]) -> None:
        super().__init__()
        self._step = inquiry.step if inquiry and inquiry.traces else 0
        self.current_step = current_step
        self.busy = Depth()
        """What the tracer itself computes is not traced."""
        self.update: Operation | None = None
        self.between_passes: Operation | None = None
        self._was_compiled = False
        self._compiled_call: Line | None = None
        self._nodes: dict[int, tuple[weakref.ref[Any], Node]] = {}
        self._variables = Variables(self._step, current_step, self.known)
        self._numbers = count()
        self._gradients_so_far: dict[Node, Array] = {}
        self._losses: list[Node] = []
        self._asides: list[Node] = []
        self._framework, self._is_awake, self._is_full = "", False, False

    @contextmanager
    def applied(self) -> Iterator[None]:
        with self:
            for adapter, modules in ADAPTERS.items() if self._step else ():
                self.callback(when_imported(modules, partial(self._install, *adapter)))
            self.enter_context(self._variables.watching() if self._step else nullcontext())
            yield

    @property
    def is_in_its_step(self) -> bool:
        return self.current_step() == self._step

    @property
    def is_due(self) -> bool:
        steps_left = self._step - self.current_step()
        is_time = steps_left == 0 or (steps_left == 1 and self._is_awake)
        return is_time and not (self.busy.inside or self._is_full)

    @contextmanager
    def in_compiled_call(self) -> Iterator[None]:
        """It runs eagerly. Data that it is given has entered at the outermost such call."""
        outer, self._was_compiled = self._compiled_call, True
        self._compiled_call = outer or users_line()
        try:
            yield
        finally:
            self._compiled_call = outer

    def known(self, tensor: Any) -> Node | None:
        reference, node = self._nodes.get(id(tensor), (lambda: None, None))
        return node if reference() is tensor else None

    def take_for(self, tensor: Any, node: Node) -> None:
        self._nodes[id(tensor)] = weakref.ref(tensor), node

    def from_outside(
        self, tensor: Any, values: Any, first_use: Operation, takes_gradient: bool = False
    ) -> Node:
        """One that takes a gradient was made by an operation that the trace has missed."""
        arrival = Operation(INPUT, self._compiled_call or first_use.entered_at)
        node = self._new(
            arrival, hash((first_use.entered_at, first_use.line, first_use.name)), tensor
        )
        node.is_from_outside, node.is_learned = True, takes_gradient
        node.read(values)
        return node

    def parameter(self, tensor: Any, read: Callable[[], Any], made_at: Line | None = None) -> Node:
        node = self._new(Operation("parameter", made_at), next(self._numbers), tensor)
        node.is_from_outside, node.is_learned, node.read_later = True, True, read
        return node

    def result(
        self, tensor: Any, values: Any, operation: Operation, site: int, inputs: Sequence[Node]
    ) -> Node:
        """The pieces that one call splits a tensor into share a site."""
        changed_in_place = self.known(tensor)
        node = self._new(operation, hash((site, len(values.shape))), tensor)
        node.inputs, node.is_learned = list(inputs), any(own.is_learned for own in inputs)
        node.read(values)
        if changed_in_place:
            changed_in_place.note_overwritten(node, operation.line)
        if node.is_learned or node.elements is not None:
            self._asides.append(node)
        return node

    def note_gradient(self, node: Node, gradient: Any) -> None:
        """A parameter gets one from each micro-batch."""
        if not self.is_in_its_step:
            return
        with self.busy.entered():
            total = to_array(gradient)
            if node.is_from_outside:
                total = self._gradients_so_far[node] = self._gradients_so_far.get(node, 0) + total
        node.gradient = fingerprint(total)

    def note_update(self, optimizer: Layer) -> None:
        self.update = Operation(optimizer.kind, users_line(), layer=optimizer)
        self._gradients_so_far.clear()  # they are as large as the model

    def note_loss(self, framework: str, tensor: Any) -> None:
        """A backward pass is about to begin here."""
        steps_left = self._step - self.current_step()
        if steps_left == 1:
            self._is_awake, self._losses, self._asides = True, [], []
            self._nodes.clear()
        elif steps_left == 0 and (loss := self.known(tensor)):
            self._framework = framework
            self._losses.append(loss)
            with self.busy.entered():
                for node in with_ancestors([loss]):
                    if node.read_later:
                        node.read(node.read_later())
                        node.read_later = None

    def finish(self) -> Trace | None:
        if self._is_full or not self._step:
            return None
        nodes = with_ancestors(self._losses)
        places = {node: place for place, node in enumerate(nodes)}
        return Trace(
            self._framework,
            [node.value([places[own] for own in node.inputs]) for node in nodes],
            [places[loss] for loss in self._losses],
            [node.value([]) for node in self._asides if node not in places],
            self._variables.arrays,
            self.update,
            self._was_compiled,
            self.between_passes,
        )

    def _new(self, operation: Operation, site: int, tensor: Any) -> Node:
        node = Node(next(self._numbers), operation, site)
        self._is_full = node.number > MOST_VALUES
        self.take_for(tensor, node)
        return node

    def _install(self, name: str, function: str) -> None:
        try:
            getattr(import_module(f"lockstep.recording.adapters.{name}_tracing"), function)(self)
        except (ImportError, AttributeError) as error:  # another release may lack a private hook
            warnings.warn(f"Lockstep cannot trace this {name}: {error}", stacklevel=1)


def is_traceable(shape: Iterable[int], dtype: str) -> bool:
    return math.prod(shape) > 0 and any(kind in dtype for kind in ("float", "int", "bool"))
