"""The correct pairs, each with the faults that fit its port."""

from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from benchmarks.planted.fault import Fault
from benchmarks.planted.faults import (
    bert_torch,
    gpt2_torch,
    recurrent_keras,
    recurrent_torch,
    resnet_flax,
    resnet_keras,
    resnet_torch,
    transformer_flax,
    transformer_keras,
    transformer_torch,
)

SCRIPTS = Path(__file__).resolve().parent / "scripts"


@dataclass(frozen=True)
class Pair:
    family: str
    reference: Path
    port: Path
    helper: Path
    depth: int
    place: list[Fault]
    loop: list[Fault]


def pair(model, framework, faults, helper, depth) -> Pair:
    """The port's script has the name of the module that lists its faults."""
    port = faults.__name__.rpartition(".")[2]
    paths = (SCRIPTS / f"{name}.py" for name in (f"{model}_reference", port, helper))
    return Pair(f"{model}, {framework}", *paths, depth, faults.PLACE, faults.LOOP)


PAIRS = [
    pair("bert", "PyTorch", bert_torch, "text_data", depth=3),
    pair("gpt2", "PyTorch", gpt2_torch, "text_data", depth=2),
    pair("resnet", "PyTorch", resnet_torch, "resnet_data", depth=4),
    pair("resnet", "Keras", resnet_keras, "resnet_data", depth=4),
    pair("resnet", "Flax", resnet_flax, "resnet_data", depth=4),
    pair("recurrent", "PyTorch", recurrent_torch, "recurrent_data", depth=2),
    pair("recurrent", "Keras", recurrent_keras, "recurrent_data", depth=2),
    pair("transformer", "PyTorch", transformer_torch, "transformer_data", depth=3),
    pair("transformer", "Keras", transformer_keras, "transformer_data", depth=3),
    pair("transformer", "Flax", transformer_flax, "transformer_data", depth=3),
]


def held_out(pair: Pair) -> Pair:
    """With the newest faults, whose first run is the scoreboard's."""
    faults = import_module(f"benchmarks.planted.held_out.{pair.port.stem}")
    return replace(pair, place=faults.PLACE, loop=faults.LOOP)


HELD_OUT = [held_out(pair) for pair in PAIRS]
