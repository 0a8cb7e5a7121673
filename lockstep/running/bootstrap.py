"""The script that a worker runs, perhaps in an environment where Lockstep is not installed.

It makes Lockstep's own packages importable and nothing else from around them, since the NumPy
and the frameworks must be the other environment's.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

PACKAGES = {"lockstep", "lockstep_spec", "impl_numpy", "impl_tf", "impl_torch"}


class OwnPackages:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        root = str(Path(__file__).parents[2])
        return PathFinder.find_spec(name, [root]) if name in PACKAGES else None


sys.meta_path.insert(0, OwnPackages())  # also in any process that a port spawns

if __name__ == "__main__":
    if not find_spec("numpy"):
        sys.exit(f"NumPy is not installed for {sys.executable}, and Lockstep needs it there.")
    from lockstep.running.worker import serve

    serve()
