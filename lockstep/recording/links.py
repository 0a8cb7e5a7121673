"""Which of a port's numbers stand for which of the reference's."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lockstep.recording.values import Shapes
from lockstep_spec import Array


@dataclass(frozen=True, eq=False)
class Part:
    """A tensor, or a matrix within it, whose element (i, j) lies at rows[i] + columns[j].

    That covers any transpose, reshape or split, with two short lists.
    """

    name: str
    rows: Array | None = None
    columns: Array | None = None

    @property
    def places(self) -> Array | slice:
        """In the flat tensor."""
        if self.rows is None or self.columns is None:
            return slice(None)
        return np.add.outer(self.rows, self.columns).reshape(-1)


@dataclass(frozen=True, eq=False)
class Link:
    """Two parts whose elements correspond in order."""

    reference: Part
    port: Part


@dataclass(frozen=True, eq=False)
class Pairing:
    """Links that cover some tensors of each side completely."""

    links: list[Link]
    reference_shapes: Shapes
    port_shapes: Shapes

    @classmethod
    def by_name(cls, shapes: Shapes) -> "Pairing":
        return cls([Link(Part(name), Part(name)) for name in shapes], shapes, shapes)

    def of_reference(self) -> "Pairing":
        """For the reference's own runs, which leave out what the port lacks."""
        return Pairing.by_name(self.reference_shapes)

    def reversed(self) -> "Pairing":
        links = [Link(link.port, link.reference) for link in self.links]
        return Pairing(links, self.port_shapes, self.reference_shapes)

    @cached_property
    def sources(self) -> dict[str, list[str]]:
        """For each tensor of the reference, the port's that make it up."""
        sources: dict[str, list[str]] = {name: [] for name in self.reference_shapes}
        for link in self.links:
            sources[link.reference.name].append(link.port.name)
        return sources

    def stands_alone(self, port_name: str) -> bool:
        """Whether it makes up its part of the reference with no other tensor of the port."""
        return all(set(own) == {port_name} for own in self.sources.values() if port_name in own)

    def known_from(self, port_names: Container[str]) -> set[str]:
        """The reference's tensors that these of the port's make up completely."""
        return {k for k, sources in self.sources.items() if all(n in port_names for n in sources)}

    def as_reference(self, port: Mapping[str, Array]) -> dict[str, Array]:
        """The port's tensors in the reference's names and layouts, as far as all parts are here."""
        known = self.known_from(port)
        flat: dict[str, Array] = {}
        for link in (link for link in self.links if link.reference.name in known):
            name, values = link.reference.name, port[link.port.name].reshape(-1)[link.port.places]
            if link.reference.rows is None:
                flat[name] = values
                continue
            if name not in flat:
                flat[name] = np.empty(math.prod(self.reference_shapes[name]), values.dtype)
            flat[name][link.reference.places] = values
        return {
            k: flat[k].reshape(shape) for k, shape in self.reference_shapes.items() if k in flat
        }
