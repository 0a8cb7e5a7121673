"""What a worker can be asked. The harness makes a request, and the worker performs it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, Protocol, TypeVar

import numpy as np

from lockstep.recording.generators import record_generator
from lockstep.recording.plan import Plan
from lockstep.recording.recorder import Recorder, record
from lockstep.recording.tensors import device_of, to_array
from lockstep.recording.trees import FlatProblem
from lockstep.recording.values import Recording
from lockstep.running import devices
from lockstep.running.observations import peak_bytes, version_of, warnings_given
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

    def perform(self, worker: Worker) -> Recording:
        job = self.job
        if job.target is None:
            module, problem = job.engine(worker)
            seen = record(module.train(problem, job.recipe), self.plan, worker.send)
            version = backend(job.backend).VERSION
            return replace(
                seen, device=seen.device or "cpu", version=version, peak_bytes=peak_bytes()
            )
        train = job.target.load()
        if job.recipe.device == "gpu" and devices.frameworks():
            devices.require_a_gpu()  # before the run, which may be long
        with warnings_given() as given:
            seen = record_generator(
                train, job.problem, job.recipe, Recorder(self.plan, worker.send)
            )
        remedy = "Place the model by recipe.device, and yield its tensors as they are."
        device = (
            devices.confirmed_device(job.recipe.device, seen.device, remedy, self.plan)
            if seen.tensors
            else None
        )
        name = next(iter(devices.frameworks()), "numpy")
        return replace(
            seen, device=device, version=version_of(name), warnings=given, peak_bytes=peak_bytes()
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
                return FlatProblem.of(own), recipe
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
