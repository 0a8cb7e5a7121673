"""What the parity commands share: which backends, which case, and how a command names them."""

import inspect
import os
from collections.abc import Sequence
from pathlib import Path

from lockstep.cases import Case, case_under, example
from lockstep.options import BACKENDS, Options, listed, refuse
from lockstep.tables.dataset import Dataset
from lockstep.tables.loading import load
from lockstep_spec import InputError, Recipe
from lockstep_spec.recipe import require_choice


def backend_names(backends: str | Sequence[str], options: Options) -> list[str]:
    names = list(dict.fromkeys(listed(backends)))
    if not names:
        raise InputError(f"--backends needs at least one of {', '.join(BACKENDS)}.")
    for name in names:
        require_choice("A backend", name, BACKENDS)
    # Beside a framework, NumPy stays on the CPU as the reference. Alone, it cannot honour gpu.
    own = options.running.sides(names)[1].get("numpy")
    if own == "gpu" or (names == ["numpy"] and (own or options.recipe().device) == "gpu"):
        raise InputError("NumPy has no GPU. Choose the backend torch or tf, or --device cpu.")
    return names


def chosen_case(
    data: object, options: Options, n_weights: int | None = None
) -> tuple[Case, Dataset | None]:
    """The user's data under the options, or else the example."""
    if data is None:
        refuse(options.columns.given(), "without DATA")
        own = example(Recipe())
        return case_under(options, own.name, own.problem, own.recipe.learning_rate), None
    dataset = load(data, options, n_weights)
    return case_under(options, "data", dataset.problem(options.columns.standardize)), dataset


def path_of(source: object, stand_in: str = "DATA") -> str | None:
    """A source as a word of a command line."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return None if source is None else stand_in


def port_name(port: object) -> str | None:
    """A port as a word of a command line. A function has one if it is at the top of a file."""
    if (
        inspect.isfunction(port)
        and port.__qualname__.isidentifier()
        and Path(port.__code__.co_filename).is_file()
    ):
        return f"{os.path.relpath(port.__code__.co_filename)}:{port.__name__}"
    return path_of(port) if isinstance(port, str | os.PathLike) else "PORT"
