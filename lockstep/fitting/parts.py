"""Dealing files out to a cluster's processes, so that each file is read once."""

import hashlib
from collections import defaultdict
from pathlib import Path

from lockstep.fitting.engine import Engine
from lockstep.tables.dataset import Parts, partitions
from lockstep_spec import InputError

IDENTIFYING_BYTES = 1 << 16  # a Parquet file ends with its row counts and column statistics


def own_part(parts: Parts, engine: Engine) -> Parts:
    """A file that several processes see, on a shared disk or as copies, goes to one of them."""
    rank, _ = engine.place
    own = {_identity(path): path for path in parts.paths}
    seen_by: dict[str, list[int]] = defaultdict(list)
    for other, identities in enumerate(engine.gather(list(own))):
        for identity in identities:
            seen_by[identity].append(other)
    shared: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for identity, ranks in seen_by.items():
        shared[tuple(ranks)].append(identity)
    mine = {
        identity
        for ranks, identities in shared.items()
        for at, identity in enumerate(identities)
        if ranks[at * len(ranks) // len(identities)] == rank
    }
    paths = [path for identity, path in own.items() if identity in mine]
    return Parts(paths or parts.paths[:1], columns_only=not paths)


def _identity(path: Path) -> str:
    try:
        with path.open("rb") as file:
            size = file.seek(0, 2)
            file.seek(max(0, size - IDENTIFYING_BYTES))
            return (
                f"{partitions(path)} {path.name} {size} {hashlib.sha256(file.read()).hexdigest()}"
            )
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
