"""Where NumPy runs: on the CPU, whatever the recipe asks, so that it can be the reference."""

import numpy as np

from lockstep_spec import Array, Recipe

VERSION = f"NumPy {np.__version__}"


def place(values: Array, recipe: Recipe) -> Array:
    """The values in the recipe's dtype, without a copy where they already are."""
    return np.asarray(values, recipe.dtype)
