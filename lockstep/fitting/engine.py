"""A backend as fitting sees it, whether in this process, in workers, or across a cluster."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

import impl_numpy
from lockstep import progress
from lockstep.cases import Case
from lockstep.options import Options
from lockstep.recording.plan import Plan
from lockstep.recording.recorder import record
from lockstep.running.launcher import Launcher, launching
from lockstep.running.requests import Bind, Join, Predict, Sum, Total
from lockstep.running.side import Side
from lockstep_spec import Array, InputError, Problem, Recipe, WorkerError

CLUSTER_TIMEOUT_SECONDS = 600.0  # workers wait for the slowest to start, and to read its files


@dataclass
class Engine:
    """NumPy runs in this process, on the data where it lies. The frameworks run in workers."""

    backend: str
    options: Options
    launcher: Launcher
    launched: bool
    """Whether this is one of several processes that a cluster's launcher has started."""
    version: str = impl_numpy.VERSION
    device: str = "cpu"

    @cached_property
    def side(self) -> Side | None:
        if self.backend == "numpy" and not self.launcher.pythons:
            return None
        return self.launcher.backend(
            self.backend, self.options.training.workers or 1, self.launched
        )

    def bind(self, problem: Problem, recipe: Recipe, n_rows: int) -> Callable[[Array], Array]:
        """The function from parameters to the summed loss and gradient, over all `n_rows`."""
        if (side := self._side_for(problem)) is None:
            sum_rows = impl_numpy.bind(problem, recipe)

            def in_process(parameters: Array) -> Array:
                cast = impl_numpy.place(parameters, recipe)
                return np.hstack(sum_rows(slice(0, n_rows), cast[:-1], cast[-1]), dtype=float)

            return in_process

        def in_workers(parameters: Array) -> Array:
            answer = side.ask(Sum(n_rows, parameters))
            self.version, self.device = answer.version, answer.device
            return answer.values.astype(float)

        side.work(Bind, problem, recipe)
        return in_workers

    def follow(self, case: Case, steps: int) -> tuple[Array, Array]:
        """Train by a recipe. Returns every loss, and the final parameters."""
        losses: list[Array] = []
        final, plan = case.start, Plan(steps, case.shapes)

        def keep(rows: Array) -> None:
            nonlocal final
            losses.append(rows[:, 0].copy())
            final = rows[-1, 1:]

        if (side := self._side_for(case.problem)) is None:
            with progress.task(self.backend, steps) as advance, np.errstate(all="ignore"):

                def receive(message: object) -> None:
                    if isinstance(message, np.ndarray):
                        keep(message)
                        advance(len(message))

                record(impl_numpy.train(case.problem, case.recipe), plan, receive)
        else:
            seen = side.stream(case.problem, case.recipe, plan, keep)
            if seen.error:
                raise WorkerError(seen.error)
            if seen.replicas_part_at:
                raise WorkerError(f"The replicas differ after step {seen.replicas_part_at}.")
            self.version, self.device = str(seen.version), str(seen.device)
        if any(other != final.tobytes().hex() for other in self.gather(final.tobytes().hex())):
            raise WorkerError("The workers ended with different parameters.")
        return np.concatenate(losses), final

    def probabilities(self, problem: Problem, recipe: Recipe) -> Array:
        if (side := self._side_for(problem)) is not None:
            return side.work(Predict, problem, recipe)
        arguments = problem.features, problem.start["weights"], problem.start["bias"]
        with np.errstate(all="ignore"):
            return impl_numpy.probabilities(*(impl_numpy.place(a, recipe) for a in arguments))

    @cached_property
    def place(self) -> tuple[int, int]:
        """This process's rank, and the number of processes."""
        if not (self.launched and self.side):
            return 0, 1
        rank, size = self.side.ask(Join(self.backend, self.side.placed(self.options.recipe())))
        return rank, size

    def total(self, values: Array) -> Array:
        """The sum of an array over the cluster's processes."""
        if not (self.launched and self.side):
            return values
        recipe = self.side.placed(self.options.recipe())
        return self.side.ask(Total(self.backend, recipe, np.asarray(values, float)))

    def gather(self, own: Any) -> list[Any]:
        """Every process's JSON value. Each fills its own part of an array that is then summed."""
        rank, size = self.place
        if size == 1:
            return [own]
        text = np.frombuffer(json.dumps(own).encode(), np.uint8)
        ends = np.cumsum(self.total(len(text) * (np.arange(size) == rank))).astype(int)
        joined = np.zeros(ends[-1])
        joined[ends[rank] - len(text) : ends[rank]] = text
        parts = np.split(self.total(joined).astype(np.uint8), ends[:-1])
        return [json.loads(part.tobytes()) for part in parts]

    def _side_for(self, problem: Problem) -> Side | None:
        for process in self.side.processes if self.side else ():
            process.timeout = max(process.timeout, self.options.time_limit(problem.features.size))
        return self.side


@contextmanager
def engine_for(backend: str, options: Options, may_cluster: bool = False) -> Iterator[Engine]:
    pythons, devices = options.running.sides([backend])
    launcher = _cluster_backend(backend) if may_cluster else None
    if launcher not in (None, backend):
        raise InputError(f"Under this cluster launcher, use --backend {launcher}.")
    if (options.training.workers or 1) > 1 and (backend == "numpy" or launcher):
        raise InputError("--workers is for --backend torch or tf, on one machine with no launcher.")
    limit = options.running.timeout or CLUSTER_TIMEOUT_SECONDS if launcher else options.time_limit()
    with launching(pythons, devices, limit) as launch:
        yield Engine(backend, options, launch, launcher is not None)


def _cluster_backend(backend: str) -> str | None:
    """The backend whose launcher has started this process, going by its variables."""
    if all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR")):
        return "torch"
    return "tf" if backend == "tf" and "cluster" in os.environ.get("TF_CONFIG", "") else None
