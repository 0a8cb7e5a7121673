"""Both sides, as functions that import their framework only where they run."""

from typing import Any

from benchmarks.models.problems import Loop
from lockstep_spec import Problem, Recipe, Steps


def reference_run(problem: Problem, recipe: Recipe, loop: Loop) -> Steps:
    from benchmarks.models import torch_side

    return torch_side.train(problem, recipe, loop)


def port_run(problem: Problem, recipe: Recipe, **how: Any) -> Steps:
    from benchmarks.models import tf_side

    return tf_side.train(problem, recipe, **how)
