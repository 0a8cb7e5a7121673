"""The requests that a worker answers. Each is a method, and takes the message's fields."""

import re
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from types import ModuleType

import numpy as np

from lockstep.recording.snapshots import Shapes, placement, record, to_array
from lockstep.running import targets, wire
from lockstep.running.wire import Message
from lockstep_spec import Array, DeviceError, InputError, Problem, Recipe
from lockstep_spec.shards import subset

# How to ask a framework that a port has imported for its GPUs.
FRAMEWORKS = {
    "torch": lambda torch: torch.cuda.is_available() or torch.backends.mps.is_available(),
    "tensorflow": lambda tf: tf.config.list_physical_devices("GPU"),
    "jax": lambda jax: jax.default_backend() != "cpu",
}


class Jobs:
    def __init__(self, send: Callable[[Message], None]) -> None:
        self.send = send

    def train_backend(
        self,
        name: str,
        problem: Message,
        recipe: Message,
        limit: int,
        shapes: Shapes | None,
        shard: list[int] | None = None,
    ) -> Message:
        """Stream a backend's steps. With a shard, this process is one of a group."""
        module = self._engine(name, shard)
        seen = record(
            module.train(_shard(problem, shard), Recipe(**recipe)), limit, shapes, self.send
        )
        return seen | {"version": targets.backend(name).VERSION, "peak_bytes": _peak_bytes()}

    def _engine(self, name: str, shard: list[int] | None) -> ModuleType:
        module = targets.backend(name, ".distributed" if shard else "")
        self.send({"alive": True})  # the import does not count against the first step's time
        return module

    def train_port(
        self, target: Message, problem: Message, recipe: Message, limit: int, shapes: Shapes | None
    ) -> Message:
        """Stream the steps of a user's function, which gets its own copy of the problem."""
        settings, train = Recipe(**recipe), targets.load(target)
        if settings.device == "gpu" and _frameworks():
            _require_gpu()
        seen = record(train(wire.unpack(problem), settings), limit, shapes, self.send)
        if settings.device == "gpu" and seen.get("device") == "cpu":
            _require_gpu()
        versions = (f"{n} {sys.modules[n].__version__}" for n in _frameworks()[:1] or ["numpy"])
        return seen | {"version": ", ".join(versions), "peak_bytes": _peak_bytes()}

    def load(self, target: Message) -> None:
        """Import a user's code ahead of its first run."""
        targets.load(target)

    def setup(self, target: Message) -> Message:
        """The problem and the recipe that a reference file sets up."""
        match targets.load(target)():
            case (Problem() as problem, Recipe() as recipe):
                return {
                    "features": _plain(problem.features, "features"),
                    "labels": _plain(problem.labels, "labels"),
                    "start": {str(k): _plain(v, k) for k, v in problem.start.items()},
                    "recipe": asdict(recipe),
                }
            case other:
                raise InputError(f"setup() must return (Problem, Recipe), not {other!r:.80}.")

    def bind(
        self, name: str, problem: Message, recipe: Message, shard: list[int] | None = None
    ) -> None:
        """Put a problem on a backend's device, for `sums` to use."""
        self.backend, self.recipe = targets.backend(name), Recipe(**recipe)
        module = self._engine(name, shard)
        self.sum_rows = module.bind(_shard(problem, shard), self.recipe)

    def sums(self, n_rows: int, parameters: Array) -> Message:
        """The loss and its gradient, summed over all rows of the bound problem."""
        weights, bias = (
            self.backend.place(p, self.recipe) for p in (parameters[:-1], parameters[-1])
        )
        totals = self.sum_rows(slice(0, n_rows), weights, bias)
        return {
            "sums": np.hstack(list(map(to_array, totals))),
            "version": self.backend.VERSION,
        } | placement(totals[0])

    def join(self, name: str, recipe: Message) -> tuple[int, int]:
        """This process's rank in its group, and the group's size."""
        return targets.backend(name, ".distributed").join(Recipe(**recipe))

    def total(self, name: str, recipe: Message, values: Array) -> Array:
        """The sum of an array over all processes of the group."""
        return targets.backend(name, ".distributed").total(values, Recipe(**recipe))

    def graphs(self, name: str, toy: list[float], neuron: list[object]) -> Message:
        """The tour's two computation graphs."""
        module = targets.backend(name, ".graphs")
        return {"toy": module.toy(*toy), "neuron": module.neuron(*neuron)}

    def probabilities(self, name: str, problem: Message, recipe: Message) -> Array:
        """What the problem's starting parameters predict for its features."""
        backend, settings, data = targets.backend(name), Recipe(**recipe), wire.unpack(problem)
        arguments = data.features, data.start["weights"], data.start["bias"]
        return to_array(backend.probabilities(*(backend.place(a, settings) for a in arguments)))


def _shard(problem: Message, shard: list[int] | None) -> Problem:
    whole = wire.unpack(problem)
    return subset(whole, slice(*shard)) if shard else whole


def _plain(value: object, name: str) -> Array:
    """An array of its own dtype, from an array or a tensor."""
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if array.dtype.hasobject:
        raise InputError(f"In setup(), {name} must be one array, not {value!r:.80}.")
    return array


def _frameworks() -> list[str]:
    return [name for name in FRAMEWORKS if name in sys.modules]


def _require_gpu() -> None:
    if not any(FRAMEWORKS[name](sys.modules[name]) for name in _frameworks()):  # type: ignore[no-untyped-call]
        raise DeviceError(
            "A GPU was asked for, but no framework that this code imports sees one. Install a GPU "
            "build (requirements/gpu-torch.txt or gpu-tf.txt), or use --device cpu."
        )


def _peak_bytes() -> int | None:
    """This process's peak resident memory. `getrusage` would count its parent's too."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 if found else None
