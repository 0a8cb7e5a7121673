"""Nested parameters and batches. Lockstep knows each tensor in them by its path."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lockstep.recording.tensors import dtype_of, to_array
from lockstep_spec import Array, InputError, Problem


@dataclass(frozen=True, eq=False)
class FlatProblem(Problem):
    """A user's problem, with its start by path and nothing but NumPy arrays in it."""

    paths: Any = None
    """The start as it was nested, with a path in each tensor's place."""

    @classmethod
    def of(cls, problem: Problem) -> "FlatProblem":
        features = with_paths(problem.features, _as_array, "features")
        labels = with_paths(problem.labels, _as_array, "labels")
        start = {path: _as_array(path, leaf) for path, leaf in flattened(problem.start).items()}
        return cls(features, labels, start, with_paths(problem.start, lambda path, leaf: path))


def as_given(problem: Problem) -> Problem:
    """With its start nested again, as the user's code expects it."""
    if not isinstance(problem, FlatProblem):
        return problem

    def filled(paths: Any) -> Any:
        if isinstance(paths, dict):
            return {key: filled(branch) for key, branch in paths.items()}
        return list(map(filled, paths)) if isinstance(paths, list) else problem.start[paths]

    return Problem(problem.features, problem.labels, filled(problem.paths))


def with_paths(tree: Any, function: Callable[[str, Any], Any], path: str = "") -> Any:
    """The tree with `function(path, leaf)` in each leaf's place."""

    def branch(key: object, value: Any) -> Any:
        return with_paths(value, function, f"{path}/{key}" if path else str(key))

    if isinstance(tree, Mapping):
        return {str(key): branch(key, value) for key, value in tree.items()}
    if _branches(tree):
        return [branch(index, value) for index, value in enumerate(tree)]
    return function(path, tree)


def mapped(tree: Any, function: Callable[[Any], Any]) -> Any:
    return with_paths(tree, lambda path, leaf: function(leaf))


def flattened(tree: Any) -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    with_paths(tree, leaves.setdefault)
    return leaves


def with_arrays(problem: Problem, function: Callable[[Array], Any]) -> Problem:
    """With a function applied to all of its data and its start."""
    parts = {
        name: mapped(getattr(problem, name), function) for name in ("features", "labels", "start")
    }
    return replace(problem, **parts)


def batch_shape(problem: Problem, batch_size: int | None) -> list[int]:
    """That of one batch of the largest feature."""
    rows = len(np.atleast_1d(next(iter(flattened(problem.labels).values()), 0)))
    largest = max(flattened(problem.features).values(), key=np.size, default=0)
    return [min(rows, batch_size or rows), *np.shape(largest)[1:]]


def _branches(tree: Any) -> bool:
    """A list of numbers, or of tensors of one shape, is itself a tensor."""
    if not isinstance(tree, list | tuple):
        return isinstance(tree, Mapping)
    shapes = {tuple(getattr(item, "shape", ())) for item in tree}
    return len(shapes) > 1 or any(map(_branches, tree))


def _as_array(path: str, value: Any) -> Array:
    """In its own dtype, except that float32 stands for bfloat16, which NumPy lacks."""
    if dtype_of(value) == "bfloat16":
        return to_array(value).astype(np.float32)
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if array.dtype.hasobject:
        raise InputError(f"In setup(), {path} must be an array or a tensor, not {value!r:.80}.")
    return array
