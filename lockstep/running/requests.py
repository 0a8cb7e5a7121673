"""What a worker can be asked. The harness makes a request, and the worker performs it."""

import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, TypeVar

import numpy as np

from lockstep.recording.recorder import Plan, checked, record
from lockstep.recording.steering import Pins, Steering, leaving
from lockstep.recording.tensors import device_of, to_array
from lockstep.recording.values import Recording
from lockstep.running import devices
from lockstep.running.targets import Target, backend
from lockstep_spec import Array, InputError, Problem, Recipe
from lockstep_spec.shards import subset

T = TypeVar("T", covariant=True)


@dataclass
class Worker:
    """What lasts from one request to the next."""

    send: Callable[[object], None]
    sums: Callable[[int, Array], "Sums"] | None = None


class Request(Protocol[T]):
    def perform(self, worker: Worker) -> T: ...


@dataclass(frozen=True)
class Job:
    """One process's part in working on a problem."""

    backend: str
    target: Target | None
    """The user's function, which takes the backend's place."""
    problem: Problem
    recipe: Recipe
    shard: list[int] | None
    """For a process that is one of a group: its first row, and the one after its last."""

    def engine(self, worker: Worker) -> tuple[ModuleType, Problem]:
        """The backend's module that does this job, and this process's rows."""
        module = backend(self.backend, ".distributed" if self.shard else "")
        worker.send(None)  # the import does not count against the first step's time
        return module, subset(self.problem, slice(*self.shard)) if self.shard else self.problem


@dataclass(frozen=True)
class Train:
    """Stream a run's steps. A user's function gets its own copy of the problem."""

    job: Job
    plan: Plan
    steering: Steering | None = None
    leave: Pins | None = None
    """Where to leave the parameters, for another run to be pinned to."""

    def perform(self, worker: Worker) -> Recording:
        job = self.job
        if job.target is None:
            module, problem = job.engine(worker)
            seen = record(module.train(problem, job.recipe), self.plan, worker.send)
            version = backend(job.backend).VERSION
            return replace(
                seen, device=seen.device or "cpu", version=version, peak_bytes=_peak_bytes()
            )
        train = job.target.load()
        if job.recipe.device == "gpu" and devices.frameworks():
            devices.require_a_gpu()  # before the run, which may be long
        with _warnings_given() as given:
            if self.steering:
                steps = self.steering.run(train, job.problem, job.recipe)
            else:
                steps = checked(train(job.problem, job.recipe))
            seen = record(
                leaving(self.leave, steps) if self.leave else steps, self.plan, worker.send
            )
        device = None
        if seen.tensors and not self.steering:  # a steered run yields arrays of our own making
            found = seen.device.split(", ") if seen.device else []
            device = devices.confirmed_device(job.recipe.device, found)
        name = next(iter(devices.frameworks()), "numpy")
        version = f"{name} {sys.modules[name].__version__}"
        return replace(
            seen, device=device, version=version, warnings=given, peak_bytes=_peak_bytes()
        )


@dataclass(frozen=True)
class Load:
    """Import a user's code ahead of its first run."""

    target: Target

    def perform(self, worker: Worker) -> None:
        self.target.load()


@dataclass(frozen=True)
class Setup:
    """The problem and the recipe that a reference sets up."""

    target: Target

    def perform(self, worker: Worker) -> tuple[Problem, Recipe]:
        match self.target.load()():
            case (Problem() as own, Recipe() as recipe):
                data = _plain(own.features, "features"), _plain(own.labels, "labels")
                return Problem(*data, {str(k): _plain(v, k) for k, v in own.start.items()}), recipe
            case other:
                raise InputError(f"setup() must return (Problem, Recipe), not {other!r:.80}.")


@dataclass(frozen=True)
class Sums:
    values: Array
    """The loss and its gradient, each summed over the rows."""
    version: str
    device: str


@dataclass(frozen=True)
class Bind:
    """Put a problem on a backend's device, for `Sum` to use."""

    job: Job

    def perform(self, worker: Worker) -> None:
        own, recipe = backend(self.job.backend), self.job.recipe
        module, problem = self.job.engine(worker)
        sum_rows = module.bind(problem, recipe)

        def sums(n_rows: int, parameters: Array) -> Sums:
            weights, bias = (own.place(p, recipe) for p in (parameters[:-1], parameters[-1]))
            totals = sum_rows(slice(0, n_rows), weights, bias)
            return Sums(
                np.hstack(list(map(to_array, totals))), own.VERSION, device_of(totals[0]) or "cpu"
            )

        worker.sums = sums


@dataclass(frozen=True)
class Sum:
    n_rows: int
    parameters: Array

    def perform(self, worker: Worker) -> Sums:
        assert worker.sums, "Bind comes first"
        return worker.sums(self.n_rows, self.parameters)


@dataclass(frozen=True)
class Predict:
    """The probabilities that a problem's start gives its features."""

    job: Job

    def perform(self, worker: Worker) -> Array:
        own, problem = backend(self.job.backend), self.job.problem
        arguments = problem.features, problem.start["weights"], problem.start["bias"]
        return to_array(own.probabilities(*(own.place(a, self.job.recipe) for a in arguments)))


@dataclass(frozen=True)
class Join:
    """This process's rank in its group, and the group's size."""

    backend: str
    recipe: Recipe

    def perform(self, worker: Worker) -> tuple[int, int]:
        return backend(self.backend, ".distributed").join(self.recipe)


@dataclass(frozen=True)
class Total:
    """The sum of an array over all processes of the group."""

    backend: str
    recipe: Recipe
    values: Array

    def perform(self, worker: Worker) -> Array:
        return backend(self.backend, ".distributed").total(self.values, self.recipe)


@dataclass(frozen=True)
class Graphs:
    """The tour's two computation graphs."""

    backend: str
    toy: list[float]
    neuron: list[Any]

    def perform(self, worker: Worker) -> dict[str, Any]:
        module = backend(self.backend, ".graphs")
        return {"toy": module.toy(*self.toy), "neuron": module.neuron(*self.neuron)}


@contextmanager
def _warnings_given() -> Iterator[list[str]]:
    """Collect the first warning from each line of code, and still show them all."""
    given: list[str] = []
    places, show = set(), warnings.showwarning

    def keep(message: Any, category: type[Warning], file: str, line: int, *more: Any) -> None:
        if (file, line) not in places:
            places.add((file, line))
            given.append(f"{Path(file).name}:{line}: {' '.join(str(message).split())}")
        show(message, category, file, line, *more)

    with warnings.catch_warnings():
        warnings.showwarning = keep  # type: ignore[assignment]
        yield given


def _plain(value: object, name: str) -> Array:
    """An array of its own dtype, from an array or a tensor."""
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if array.dtype.hasobject:
        raise InputError(f"In setup(), {name} must be one array, not {value!r:.80}.")
    return array


def _peak_bytes() -> int | None:
    """This process's peak resident memory. `getrusage` would count its parent's too."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 if found else None
