"""Keeping track of a Keras script's variables, and naming them."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from lockstep.recording.tensors import shape_of, to_array
from lockstep.recording.values import Use

RESULT_OF_ASSIGNING = "_UnreadVariable"  # a new view of a variable, at each eager `assign`


class Variables:
    """Every layer's weights, and the plain TensorFlow variables that an optimizer is given."""

    def __init__(self) -> None:
        self._weights: dict[str, Any] = {}
        self._layers: dict[str, Any] = {}
        self._plain: dict[str, Any] = {}
        self._trained: dict[int, Any] = {}
        self._called: dict[int, int] = {}
        self._tracked: dict[str, Any] = {}
        self._accounted_for: list[str] = []

    def added(self, layer: Any, weight: Any) -> str:
        name = _unique(weight.path, self._weights)
        self._weights[name], self._layers[name] = weight, layer
        return name

    def made(self, original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        variable = original(*arguments, **named)
        is_new = variable is not next(reversed(self._plain.values()), None)  # the calls nest
        if is_new and variable.trainable and type(variable).__name__ != RESULT_OF_ASSIGNING:
            self._plain[_unique(named.get("name") or "variable", self._plain)] = variable
        return variable

    def add_averages(self, optimizer: Any) -> None:
        """With `use_ema`, these are what `fit` leaves in the model."""
        averages = optimizer._model_variables_moving_average if optimizer.use_ema else ()
        for weight, average in zip(optimizer._trainable_variables, averages, strict=False):
            self._weights[_unique(f"average/{getattr(weight, 'path', '')}", self._weights)] = (
                average
            )

    def copies_made_later(self) -> Iterator[tuple[str, float]]:
        """A model like the first step's that came after it, and how far the latest lies off."""
        later = [
            v
            for k, v in self.known().items()
            if k in self._weights and k not in self._accounted_for
        ]
        pairs = list(zip(later[-len(self._tracked) :], self._tracked.values(), strict=False))
        if len(pairs) == len(self._tracked) and all(shape_of(a) == shape_of(b) for a, b in pairs):
            yield (
                "a later model",
                math.hypot(*(np.linalg.norm(to_array(a) - to_array(b)) for a, b in pairs)),
            )

    def called(self, layer: Any) -> None:
        self._called.setdefault(id(layer), len(self._called))

    def trained(self, variables: list[Any]) -> None:
        self._trained |= {id(variable): variable for variable in variables}

    def known(self) -> dict[str, Any]:
        """All that have values by now, whether or not they will be trained."""
        weights = {k: weight for k, weight in self._weights.items() if weight._value is not None}
        inside = {id(weight._value) for weight in weights.values()}
        return {k: v for k, v in self._plain.items() if id(v) not in inside} | weights

    def tracked(self) -> dict[str, Any]:
        """Those of the first step. A model that is built anew takes the old one's place.

        Whatever else begins to train keeps its new names, which end the recording.
        """
        known = self.known()
        current = {k: v for k, v in known.items() if k in self._weights or id(v) in self._trained}
        if not self._tracked:
            self._tracked, self._accounted_for = current, list(current)
        new = {k: v for k, v in current.items() if k not in self._accounted_for}
        held = set(map(id, self._tracked.values()))
        if any(id(v) in self._trained and id(v) not in held for v in new.values()):
            self._tracked |= _successors(self._tracked, new)
            self._accounted_for = list(current)
        return self._tracked

    def uses(self) -> dict[str, Use]:
        """A weight of a layer that no forward pass has called belongs to a bystander."""
        uses = {}
        for place, (name, variable) in enumerate(self._tracked.items()):
            layer = self._layers.get(name)
            uses[name] = Use(
                layer=name.rpartition("/")[0] + name.partition("#")[2] if layer else name,
                role=variable.name if isinstance(variable, keras.Variable) else name,
                order=self._called.get(id(layer), len(self._called)) + place / len(self._tracked),
                classes=[kind.__name__ for kind in type(layer).__mro__],
                in_trained_model=id(layer) in self._called or id(variable) in self._trained,
                is_frozen=not variable.trainable,
            )
        return uses


def _successors(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """A model that is loaded keeps its layers' names. One that is built again keeps their order."""

    def in_layer(name: str) -> str:
        return "/".join(name.partition("#")[0].split("/")[-2:])

    by_name, names = {in_layer(name): name for name in old}, list(old)
    same_names = [by_name.get(in_layer(name), "") for name in new]
    latest_first = (names[end - len(new) : end] for end in range(len(names), len(new) - 1, -1))
    for chosen in same_names, *latest_first:
        shapes = [shape_of(old[name]) for name in dict.fromkeys(chosen) if name in old]
        if shapes == list(map(shape_of, new.values())):
            return dict(zip(chosen, new.values(), strict=True))
    return new


def _unique(name: str, taken: dict[str, Any]) -> str:
    names = (f"{name}#{number}" if number > 1 else name for number in range(1, len(taken) + 2))
    return next(own for own in names if own not in taken)
