"""Every number that the tour quotes, computed when the page is built."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from impl_numpy import model, optimizer
from lockstep.cases import Case, example
from lockstep.checking.logistic.summing_up import compare_sides
from lockstep.options import Options
from lockstep.results import Result
from lockstep.running.launcher import launching
from lockstep.running.requests import Graphs
from lockstep.running.side import Side, together
from lockstep_spec import Array, Recipe, WorkerError

GIVEN = np.array([6.33, -4.22, 1.99])  # weights and a bias that fit the points well
QUERIES = np.array([[1.1, -0.6], [-1.2, 1.0]])
TOY = [5.0, 3.0, 2.0]
ROW = 6  # the point that the model's graph is worked on
DESCENT_RATE, DESCENT_STEPS = 0.1, 20  # slow enough to see each step, and far enough to arrive


@dataclass(frozen=True)
class Facts:
    case: Case
    graphs: dict[str, dict[str, Any]]
    """By backend: each graph's nodes, with their values and derivatives."""
    absent: dict[str, str]
    """The backends that could not run, and why."""
    training: Result
    squared: Result

    def path(self, result: Result, backend: str = "numpy") -> Array:
        """The start, and the parameters after each step."""
        return np.vstack([self.case.start, np.asarray(result.runs[backend].parameters)])

    def loss(self, parameters: Array, loss: str = "cross-entropy") -> float:
        problem = self.case.problem
        totals = model.sums(problem.features, problem.labels, parameters[:2], parameters[2], loss)
        return float(totals[0]) / self.case.n_rows

    def right(self, parameters: Array) -> int:
        """The number of points classed rightly."""
        problem = self.case.problem
        return int(
            (model.classes(problem.features, parameters[:2], parameters[2]) == problem.labels).sum()
        )


def gather(backends: list[str]) -> Facts:
    case = example(Recipe())
    row = [case.problem.features[ROW].tolist(), float(case.problem.labels[ROW])]
    neuron = [*row, GIVEN[:2].tolist(), float(GIVEN[2])]
    absent = {}

    def graphs_of(side: Side) -> Any:
        try:
            return side.ask(Graphs(side.name, TOY, neuron))
        except WorkerError as error:
            if side.name == "numpy":
                raise
            absent[side.name] = (
                "not installed" if "is not installed" in str(error) else "failed to load"
            )
            return None

    with launching({}, {}, Options().time_limit()) as launch:
        sides = [launch.backend(name) for name in backends]
        graphs = dict(
            zip(backends, together(partial(graphs_of, side) for side in sides), strict=True)
        )
        working = [side for side in sides if side.name not in absent]
        training = compare_sides(working, case)
        squared = compare_sides(working, replace(case, recipe=Recipe(loss="squared")))
    return Facts(case, {k: v for k, v in graphs.items() if v}, absent, training, squared)


def descent(start: list[float], gradient: Callable[[Array], Array]) -> Array:
    """The NumPy backend's own update rule, on a function that is simple enough to see."""
    point = np.array(start)
    update, path = optimizer.OPTIMIZERS["sgd"](point, DESCENT_RATE), [point.copy()]
    for step in range(1, DESCENT_STEPS + 1):
        update(gradient(point), step)
        path.append(point.copy())
    return np.array(path)


def three_losses(logits: Array, labels: Array) -> dict[str, Array]:
    """Cross-entropy in float32, in two fragile spellings and in the backend's."""
    z, y = logits.astype(np.float32), labels.astype(np.float32)
    p = model.sigmoid(z)
    return {
        "stable": model.cross_entropy(z, y)[0],
        "half-stable": (1 - y) * z + np.log(1 + np.exp(-z)),
        "naive": -y * np.log(p) - (1 - y) * np.log(1 - p),
    }
