"""A backend that fits in worker processes, on one machine or across a cluster."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lockstep.cases import Case
from lockstep.fitting.engine import Engine
from lockstep.options import Options
from lockstep.recording.plan import Plan
from lockstep.running.launcher import Launcher, launching
from lockstep.running.requests import Bind, Join, Predict, Sum, Total
from lockstep.running.side import Side
from lockstep_spec import Array, Problem, Recipe, WorkerError

CLUSTER_TIMEOUT_SECONDS = 600.0  # workers wait for the slowest to start, and to read its files


@dataclass(kw_only=True)
class EngineInWorkers(Engine):
    launcher: Launcher
    is_in_process = False

    @cached_property
    def side(self) -> Side:
        workers = self.options.training.workers or 1
        return self.launcher.backend(self.backend, workers, self.launched)

    def bind(self, problem: Problem, recipe: Recipe, n_rows: int) -> Callable[[Array], Array]:
        def sums(parameters: Array) -> Array:
            answer = self.side.ask(Sum(n_rows, parameters))
            self.version, self.device = answer.version, answer.device
            return answer.values.astype(float)

        self._side_for(problem).work(Bind, problem, recipe)
        return sums

    def stream(self, case: Case, steps: int, keep: Callable[[Array], None]) -> None:
        plan = Plan(steps, case.shapes)
        seen = self._side_for(case.problem).stream(case.problem, case.recipe, plan, keep)
        if seen.error:
            raise WorkerError(seen.error)
        if seen.replicas_part_at:
            raise WorkerError(f"The replicas differ after step {seen.replicas_part_at}.")
        self.version, self.device = str(seen.version), str(seen.device)

    def probabilities(self, problem: Problem, recipe: Recipe) -> Array:
        return self._side_for(problem).work(Predict, problem, recipe)

    @cached_property
    def place(self) -> tuple[int, int]:
        if not self.launched:
            return super().place
        rank, size = self.side.ask(Join(self.backend, self.side.placed(self.options.recipe())))
        return rank, size

    def total(self, values: Array) -> Array:
        if not self.launched:
            return super().total(values)
        recipe = self.side.placed(self.options.recipe())
        return self.side.ask(Total(self.backend, recipe, np.asarray(values, float)))

    def gather(self, own: Any) -> list[Any]:
        """Each process fills its own part of an array, which is then summed."""
        rank, size = self.place
        if size == 1:
            return super().gather(own)
        text = np.frombuffer(json.dumps(own).encode(), np.uint8)
        ends = np.cumsum(self.total(len(text) * (np.arange(size) == rank))).astype(int)
        joined = np.zeros(ends[-1])
        joined[ends[rank] - len(text) : ends[rank]] = text
        parts = np.split(self.total(joined).astype(np.uint8), ends[:-1])
        return [json.loads(part.tobytes()) for part in parts]

    def _side_for(self, problem: Problem) -> Side:
        for process in self.side.processes:
            process.timeout = max(process.timeout, self.options.time_limit(problem.features.size))
        return self.side


@contextmanager
def in_workers(backend: str, options: Options, launched: bool) -> Iterator[Engine]:
    limit = options.running.timeout or CLUSTER_TIMEOUT_SECONDS if launched else options.time_limit()
    with launching(*options.running.sides([backend]), limit) as launcher:
        yield EngineInWorkers(backend, options, launched, launcher=launcher)
