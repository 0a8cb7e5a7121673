"""Lockstep: do these implementations train the same, and if not, where and why?

Names load on first use, so that a worker process or a pytest run that only finds this package
pays nothing for it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lockstep.commands.bench import bench
    from lockstep.commands.check import check
    from lockstep.commands.compare import compare
    from lockstep.commands.diff import diff
    from lockstep.commands.predict import predict
    from lockstep.commands.record import record
    from lockstep.commands.tour import tour
    from lockstep.commands.train import train
    from lockstep_spec import InputError, LockstepError, Problem, Recipe

__all__ = [
    "InputError",
    "LockstepError",
    "Problem",
    "Recipe",
    "bench",
    "check",
    "compare",
    "diff",
    "predict",
    "record",
    "tour",
    "train",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'lockstep' has no attribute {name!r}")
    home = f"lockstep.commands.{name}" if name.islower() else "lockstep_spec"
    return getattr(import_module(home), name)


def __dir__() -> list[str]:
    return __all__
