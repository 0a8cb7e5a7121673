"""The NumPy backend as fitting sees it: in this process, on the data where it lies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

import impl_numpy
from lockstep import progress
from lockstep.cases import Case
from lockstep.options import Options
from lockstep_spec import Array, Problem, Recipe, WorkerError


@dataclass
class Engine:
    backend: str
    options: Options
    launched: bool = False
    """Whether this is one of several processes that a cluster's launcher has started."""
    version: str = impl_numpy.VERSION
    device: str = "cpu"
    is_in_process: ClassVar[bool] = True

    def bind(self, problem: Problem, recipe: Recipe, n_rows: int) -> Callable[[Array], Array]:
        """The function from parameters to the summed loss and gradient, over all `n_rows`."""
        sum_rows = impl_numpy.bind(problem, recipe)

        def sums(parameters: Array) -> Array:
            cast = impl_numpy.place(parameters, recipe)
            return np.hstack(sum_rows(slice(0, n_rows), cast[:-1], cast[-1]), dtype=float)

        return sums

    def follow(self, case: Case, steps: int) -> tuple[Array, Array]:
        """Train by a recipe. Returns every loss, and the final parameters."""
        losses: list[Array] = []
        final = case.start

        def keep(rows: Array) -> None:
            nonlocal final
            losses.append(rows[:, 0].copy())
            final = rows[-1, 1:]

        self.stream(case, steps, keep)
        if any(other != final.tobytes().hex() for other in self.gather(final.tobytes().hex())):
            raise WorkerError("The workers ended with different parameters.")
        return np.concatenate(losses), final

    def stream(self, case: Case, steps: int, keep: Callable[[Array], None]) -> None:
        """`keep` gets blocks of steps, each a row of the loss and the parameters."""
        from lockstep.recording.plan import Plan  # a fit to convergence need not wait for these
        from lockstep.recording.recorder import record

        with progress.task(self.backend, steps) as advance, np.errstate(all="ignore"):

            def receive(message: object) -> None:
                if isinstance(message, np.ndarray):
                    keep(message)
                    advance(len(message))

            record(impl_numpy.train(case.problem, case.recipe), Plan(steps, case.shapes), receive)

    def probabilities(self, problem: Problem, recipe: Recipe) -> Array:
        arguments = problem.features, problem.start["weights"], problem.start["bias"]
        with np.errstate(all="ignore"):
            return impl_numpy.probabilities(*(impl_numpy.place(a, recipe) for a in arguments))

    @property
    def place(self) -> tuple[int, int]:
        """This process's rank, and the number of processes."""
        return 0, 1

    def total(self, values: Array) -> Array:
        """The sum of an array over the cluster's processes."""
        return values

    def gather(self, own: Any) -> list[Any]:
        """Every process's JSON value."""
        return [own]
