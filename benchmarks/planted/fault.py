"""What a fault is: its edits, and the answer that a person would accept."""

from dataclasses import dataclass, replace
from functools import partial

from benchmarks.planted.edits import Edit

STAGES = ("data", "forward pass", "backward pass", "update")


@dataclass(frozen=True)
class Fault:
    """In every text here, `$` stands for the index of a block that is drawn at random."""

    stage: str
    name: str
    edits: tuple[Edit, ...]
    layers: tuple[str, ...]
    causes: tuple[str, ...]
    also_true: tuple[str, ...]
    calls: str = ""  # finds the line that calls a layer whose configuration was edited
    blocks: tuple[int, ...] = ()  # where the fault fits, if not in every block
    in_library: bool = False  # no line of the script holds the faulty code
    late: bool = False  # the first steps are right

    def in_block(self, index: int) -> "Fault":
        def fill(text: str) -> str:
            return text.replace("$", str(index))

        return replace(
            self,
            edits=tuple(Edit(fill(e.on), fill(e.old), fill(e.new)) for e in self.edits),
            layers=tuple(map(fill, self.layers)),
            calls=fill(self.calls),
        )


def placed(stage, name, layers, *edits, cause="", also="", **details) -> Fault:
    """A fault with a place. Several layers or ids are separated by spaces."""
    places = tuple(layers.split(" "))
    return Fault(stage, name, edits, places, tuple(cause.split()), tuple(also.split()), **details)


forward = partial(placed, "forward pass")
backward = partial(placed, "backward pass")


def data(name, *edits, **details) -> Fault:
    return placed("data", name, "", *edits, cause="different-data", **details)


def update(name, cause, *edits, also="", **details) -> Fault:
    return Fault("update", name, edits, (), (cause,), tuple(also.split()), **details)
