"""The fixed tolerances that people use today, to score beside Lockstep."""

import numpy as np

from lockstep.recording.tensors import to_array
from lockstep_spec import Array, Problem, Recipe, Train

ASSERT_CLOSE = {  # PyTorch's rtol and atol
    "bfloat16": (1.6e-2, 1e-5),
    "float16": (1e-3, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
}
RULES = ("assert_close", "absolute 1e-5", "absolute 1e-3")


def trajectory(train: Train, problem: Problem, recipe: Recipe) -> Array:
    """A row per step: the loss, then every parameter by sorted name."""
    own = Problem(
        problem.features.copy(),
        problem.labels.copy(),
        {k: v.copy() for k, v in problem.start.items()},
    )
    with np.errstate(all="ignore"):
        rows = [
            np.hstack([to_array(v).ravel() for v in (loss, *(values[k] for k in sorted(values)))])
            for loss, values in train(own, recipe)
        ]
    return np.array(rows, float)


def is_close(actual: Array, expected: Array, dtype: str) -> bool:
    return np.allclose(actual, expected, *ASSERT_CLOSE[dtype])


def rejections(actual: Array, expected: Array, dtype: str) -> list[str]:
    """Which fixed rules reject a trajectory."""
    limits = zip(RULES, (ASSERT_CLOSE[dtype], (0, 1e-5), (0, 1e-3)), strict=True)
    same_shape = actual.shape == expected.shape
    return [
        rule
        for rule, (rtol, atol) in limits
        if not (same_shape and np.allclose(actual, expected, rtol, atol))
    ]
