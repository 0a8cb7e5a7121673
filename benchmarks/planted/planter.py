"""Draw a pair and its faults, and write the faulty port with the right answer."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from random import Random

from benchmarks.planted.edits import NoSuchLineError, apply, changed, find
from benchmarks.planted.fault import STAGES, Fault
from benchmarks.planted.pairs import HELD_OUT, PAIRS, Pair

GROUPS = ("place", "loop", "two")

# Two causes of one set hide each other, or add up to what looks like a single mistake.
ENTANGLED = (
    {"learning-rate", "schedule", "gradient-sign", "sum-not-mean"},
    {"decay-strength", "decoupled-decay"},
    {"eval-mode", "dropout-rate", "norm-momentum", "norm-variance"},
    {"loss-logging", "sum-not-mean", "mean-of-means", "broadcast"},
    {"nesterov", "momentum-average", "momentum-rate"},
    {"adam-epsilon", "adam-bias-correction"},  # a stock optimizer replaces the edited one
)


@dataclass(frozen=True)
class Planted:
    """With two faults, `stage` is the earlier in a step, and each list covers both."""

    family: str
    reference: str
    port: str
    faults: list[str]
    stage: str
    layers: list[str]
    lines: list[tuple[str, int]]
    causes: list[str]
    also_true: list[str]


def plant(seed: int, group: str, folder: Path) -> Planted:
    """Write a faulty port into the folder. The same seed and group give the same case."""
    if group not in GROUPS:
        raise ValueError(f"group is {group!r}; use one of {', '.join(GROUPS)}")
    random = Random(f"{group} {seed}")
    pair = random.choice(PAIRS)

    def draw(faults: list[Fault]) -> Fault:
        fault = random.choice(faults)
        return fault.in_block(random.choice(fault.blocks or range(pair.depth)))

    if group != "two":
        return write(pair, [draw(pair.place if group == "place" else pair.loop)], folder)
    newest = HELD_OUT[PAIRS.index(pair)]
    from_the_start = [fault for fault in newest.place if not fault.late]
    firsts = random.choice([newest.loop, newest.loop, from_the_start])
    while True:
        faults = [draw(firsts), draw(pair.loop)]
        if independent(*faults):
            try:
                return write(pair, faults, folder)
            except NoSuchLineError:  # one edit rewrote the text that the other needs
                continue


def each_held_out(seed: int) -> Iterator[tuple[str, Callable[[Path], Planted]]]:
    """Every such fault's group, and the function that writes it into a folder."""
    random = Random(seed)
    for pair, group in product(HELD_OUT, ("place", "loop")):
        for fault in getattr(pair, group):
            block = random.choice(fault.blocks or range(pair.depth))
            yield group, partial(write, pair, [fault.in_block(block)])


def independent(first: Fault, second: Fault) -> bool:
    one, other = ({*fault.causes, *fault.also_true} for fault in (first, second))
    return not one & other and not any(one & ids and other & ids for ids in ENTANGLED)


def write(pair: Pair, faults: list[Fault], folder: Path) -> Planted:
    correct = pair.port.read_text(encoding="utf-8").splitlines()
    faulty = apply(correct, [edit for fault in faults for edit in fault.edits])
    indices = set()
    for fault in faults:
        if not fault.in_library:
            others = [edit for other in faults if other is not fault for edit in other.edits]
            indices |= changed(apply(correct, others), faulty)
            if fault.calls:
                indices.add(find(faulty, fault.calls))

    folder.mkdir(parents=True, exist_ok=True)
    port = folder.resolve() / pair.port.name
    port.write_text("\n".join(faulty) + "\n", encoding="utf-8")
    shutil.copy(pair.helper, folder)
    return Planted(
        family=pair.family,
        reference=str(pair.reference),
        port=str(port),
        faults=[fault.name for fault in faults],
        stage=min((fault.stage for fault in faults), key=STAGES.index),
        layers=list(dict.fromkeys(layer for fault in faults for layer in fault.layers)),
        lines=[(port.name, index + 1) for index in sorted(indices)],
        causes=[cause for fault in faults for cause in fault.causes],
        also_true=[cause for fault in faults for cause in fault.also_true],
    )
