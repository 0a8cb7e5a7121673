"""What a script finds around it: equal seeds, no trackers, and files that it cannot spoil."""

import getpass
import os
import random
import runpy
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from multiprocessing import spawn
from pathlib import Path
from typing import Any

import numpy as np

from lockstep.recording.patching import around_import, when_imported, wrap
from lockstep.recording.scripts import files, saves
from lockstep.recording.scripts.overlay import Overlay

BOOTSTRAP = Path(__file__).parents[2] / "running/bootstrap.py"  # it makes Lockstep importable
SEED = 0
FRAMEWORKS = "torch", "torch._dynamo", "tensorflow", "keras", "jax", "optax"
ENVIRONMENT = {
    "PYTHONHASHSEED": str(SEED),  # or a set of words has another order in each process
    "MPLBACKEND": "Agg",  # a plot's window would wait to be closed
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "NEPTUNE_MODE": "debug",
    "COMET_START_ONLINE": "0",
    "COMET_AUTO_LOG_DISABLE": "1",
    "CLEARML_OFFLINE_MODE": "1",
    "DISABLE_MLFLOW_INTEGRATION": "TRUE",
}
CACHE_VARIABLES = (
    *("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "KERAS_HOME"),
    *("TFDS_DATA_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR"),
)
CACHES_AT_HOME = ".cache", ".keras", ".triton", "tensorflow_datasets", "scikit_learn_data"
DEVICES = "/dev", "/proc", "/sys"


def environment_for(folder: Path) -> dict[str, str]:
    """`folder` lasts for all of a script's runs, which JAX would otherwise each compile anew."""
    kept_compiled = {
        "JAX_COMPILATION_CACHE_DIR": str(folder / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    return ENVIRONMENT | ({} if kept_compiled.keys() & os.environ.keys() else kept_compiled)


def prepare() -> None:
    """What must be in place before the script's libraries are imported."""
    files.redirect_python()
    saves.redirect_frameworks()
    # Where PyTorch would put it, had the script not been given a temporary folder of its own.
    compiled = Path(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}")
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(compiled))


def enter(folder: Path, temporary: Path, ours: Iterable[Path]) -> Overlay:
    """For the rest of this process's life. `ours` are the folders that Lockstep writes to."""
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{temporary / 'mlflow.db'}"
    caches = [Path(os.environ[name]) for name in CACHE_VARIABLES if os.environ.get(name)]
    caches += [Path.home() / name for name in CACHES_AT_HOME]
    caches = [cache for cache in caches if not Path.cwd().is_relative_to(cache.resolve())]
    overlay = _protect_files(folder, temporary, [*ours, temporary, *caches, *map(Path, DEVICES)])
    _seed()
    return overlay


def _protect_files(folder: Path, temporary: Path, unprotected: list[Path]) -> Overlay:
    """Here, and in any process that multiprocessing starts afresh, such as a data loader's."""
    prepare()
    tempfile.tempdir = str(temporary)
    files.protect(overlay := Overlay(folder, unprotected))
    first = [
        _Call(runpy.run_path, str(BOOTSTRAP)),
        _Call(_protect_files, folder, temporary, unprotected),
    ]
    wrap(spawn, "get_preparation_data", lambda original, name: original(name) | {"lockstep": first})
    return overlay


class _Call:
    """Is made when a new process unpickles what its parent has sent it."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return self._call


def _seed() -> None:
    random.seed(SEED)
    np.random.seed(SEED)  # noqa: NPY002 (scripts use it)
    unseeded = np.random.SeedSequence(SEED)

    def seeded(original: Callable[..., Any], seed: Any = None) -> Any:
        return original(unseeded.spawn(1)[0] if seed is None else seed)

    wrap(np.random, "default_rng", seeded)
    for name in FRAMEWORKS:
        around_import(name, _generators_kept)
    when_imported(["torch"], lambda: sys.modules["torch"].manual_seed(SEED))
    # Keras draws its seeds from Python's generator.
    when_imported(["tensorflow"], lambda: sys.modules["tensorflow"].random.set_seed(SEED))


@contextmanager
def _generators_kept() -> Iterator[None]:
    """Importing JAX draws from NumPy's generator, which would give that side other numbers."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    yield
    random.setstate(python)
    np.random.set_state(numpy)  # noqa: NPY002
