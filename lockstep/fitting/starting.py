"""Choosing where a backend fits: in this process, in workers, or across a cluster."""

import os
from contextlib import AbstractContextManager, nullcontext

from lockstep.fitting.engine import Engine
from lockstep.options import Options
from lockstep_spec import InputError


def engine_for(
    backend: str, options: Options, may_cluster: bool = False
) -> AbstractContextManager[Engine]:
    pythons, _ = options.running.sides([backend])
    launcher = _cluster_backend(backend) if may_cluster else None
    if launcher not in (None, backend):
        raise InputError(f"Under this cluster launcher, use --backend {launcher}.")
    if (options.training.workers or 1) > 1 and (backend == "numpy" or launcher):
        raise InputError("--workers is for --backend torch or tf, on one machine with no launcher.")
    if backend == "numpy" and not pythons:
        return nullcontext(Engine(backend, options))
    from lockstep.fitting.workers import in_workers  # it loads for longer than most fits take

    return in_workers(backend, options, launched=launcher is not None)


def _cluster_backend(backend: str) -> str | None:
    """The backend whose launcher has started this process, going by its variables."""
    if all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR")):
        return "torch"
    return "tf" if backend == "tf" and "cluster" in os.environ.get("TF_CONFIG", "") else None
