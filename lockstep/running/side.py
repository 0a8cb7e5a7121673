"""One side of a comparison: an implementation, and the processes that it runs in."""

import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from lockstep import progress
from lockstep.recording.snapshots import Shapes
from lockstep.running import wire
from lockstep.running.process import Process
from lockstep_spec import Array, InputError, PeerLostError, Problem, Recipe, WorkerError
from lockstep_spec.shards import split

T = TypeVar("T")
U = TypeVar("U")
SETTLING_SECONDS = 1.0
PEER_SHARE = 0.75  # of the time limit, so that workers report a silent peer before they are killed


@dataclass(frozen=True, eq=False)
class Run:
    """What was seen of one run, beside its steps."""

    error: str | None = None
    shapes: Shapes | None = None
    odd_shapes: wire.Message | None = None
    """The shapes of the step after the last recorded one, if they were the reason to stop."""
    head: list[list[Array]] = field(default_factory=list)
    replicas_part_at: int | None = None
    """The first step after which data-parallel replicas held different parameters."""
    device: str | None = None
    dtype: str | None = None
    version: str | None = None
    first_seconds: float = 0.0
    seconds: float = 0.0
    peak_bytes: int | None = None


class Scratch:
    """A private folder, in which each problem is written once for all sides."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._numbers = folder, count()
        self._lock = threading.Lock()
        self._packed: WeakKeyDictionary[Problem, wire.Message] = WeakKeyDictionary()

    def path(self) -> Path:
        return self._folder / str(next(self._numbers))

    def pack(self, problem: Problem) -> wire.Message:
        with self._lock:
            if problem not in self._packed:
                try:
                    self._packed[problem] = wire.pack(problem, self.path())
                except OSError as error:
                    raise InputError(
                        f"Cannot write to {self._folder.parent} ({error}). Set TMPDIR to a "
                        "folder with room for one copy of the data."
                    ) from error
            return self._packed[problem]


@dataclass(frozen=True)
class Side:
    name: str
    processes: list[Process]
    scratch: Scratch
    device: str | None = None
    """Overrides the recipe's device for this side."""
    target: wire.Message | None = None
    """The user's function. Without one, the side is the backend of its name."""
    grouped: bool = False
    """Whether the backend trains through its distributed engine."""

    @property
    def alive(self) -> bool:
        return all(process.alive for process in self.processes)

    def run(
        self,
        problem: Problem,
        recipe: Recipe,
        limit: int,
        shapes: Shapes | None,
        on_rows: Callable[[Array], None],
    ) -> Run:
        """Train, and pass up to `limit` steps to `on_rows`. See `snapshots.record`."""
        job = {"job": "train_port" if self.target else "train_backend"}
        digests: list[list[int]] = [[] for _ in self.processes]
        with progress.task(
            self.name, recipe.steps(max(1, len(np.atleast_1d(problem.labels))))
        ) as advance:

            def receive(rank: int, rows: Array) -> None:
                if len(digests) > 1:
                    digests[rank] += [hash(row.tobytes()) for row in rows]
                if rank == 0:
                    on_rows(rows)
                    advance(len(rows))

            try:
                request = job | {"limit": limit, "shapes": shapes}
                first, *others = self.ask(request, problem, recipe, receive)
            except WorkerError as error:
                return Run(error=str(error))
        steps = enumerate(zip(*digests, strict=True), start=1)
        parted = next((step for step, replicas in steps if len(set(replicas)) > 1), None)
        peaks = [seen["peak_bytes"] or 0 for seen in (first, *others)]
        return Run(**first | {"replicas_part_at": parted, "peak_bytes": max(peaks) or None})

    def ask(
        self,
        request: wire.Message,
        problem: Problem | None = None,
        recipe: Recipe | None = None,
        on_rows: Callable[[int, Array], None] = lambda rank, rows: None,
    ) -> list[Any]:
        """Put one request to every process. The first to fail takes the others with it."""
        requests = [dict(request) for _ in self.processes]
        for rank, own in enumerate(requests):
            if recipe is not None:
                own |= {"target": self.target} if self.target else {"name": self.name}
                own["recipe"] = asdict(self._placed(recipe))
            if problem is not None:
                own["problem"] = self.scratch.pack(problem)
            if problem is not None and self.grouped:
                shard = split(len(problem.labels), len(requests))[rank]
                own["shard"] = [shard.start, shard.stop]
        try:
            return together(
                partial(process.ask, own, partial(on_rows, rank))
                for rank, (process, own) in enumerate(zip(self.processes, requests, strict=True))
            )
        except WorkerError as error:
            if len(self.processes) == 1:
                raise
            if isinstance(error, PeerLostError):  # look for the worker that the others waited for
                time.sleep(SETTLING_SECONDS)
                failures = [p.failure for p in self.processes if p.failure]
                error = next((f for f in failures if not isinstance(f, PeerLostError)), error)
            for process in self.processes:
                process.kill()
            raise error from None

    def _placed(self, recipe: Recipe) -> Recipe:
        return replace(recipe, device=self.device or recipe.device)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Launcher:
    """Starts sides. They live until the block that made the launcher ends."""

    stack: ExitStack
    scratch: Scratch
    pythons: Mapping[str, str]
    devices: Mapping[str, str]
    timeout: float

    def port(self, name: str, target: wire.Message) -> Side:
        return Side(
            name, [self._start(name, name, {})], self.scratch, self.devices.get(name), target
        )

    def backend(self, name: str, workers: int = 1, launched: bool = False) -> Side:
        """With `launched`, this is one process of a group that a cluster's launcher has set up."""
        grouped = launched or (workers > 1 and name != "numpy")
        if name == "torch" and workers > 1:
            # A file is the rendezvous, because PyTorch's TCP store listens on every interface.
            loopback = "lo0" if sys.platform == "darwin" else "lo"
            group = {
                "LOCKSTEP_RENDEZVOUS": self.scratch.path().as_uri(),
                "WORLD_SIZE": str(workers),
                "GLOO_SOCKET_IFNAME": loopback,
                "NCCL_SOCKET_IFNAME": loopback,
            }
            ranks = [{"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(workers)]
            processes = [self._start(name, f"{name} worker {r['RANK']}", group | r) for r in ranks]
        else:  # TensorFlow's local workers are replicas in one process, which opens no port
            processes = [self._start(name, name, {} if launched else {"TF_CONFIG": "{}"})]
        return Side(name, processes, self.scratch, self.devices.get(name), grouped=grouped)

    def _start(self, side: str, name: str, environment: Mapping[str, str]) -> Process:
        patience = {"LOCKSTEP_PEER_SECONDS": str(PEER_SHARE * self.timeout)}
        process = Process(name, self.pythons.get(side), self.timeout, {**environment, **patience})
        self.stack.callback(process.close)
        return process


@contextmanager
def launching(
    pythons: Mapping[str, str], devices: Mapping[str, str], timeout: float
) -> Iterator[Launcher]:
    """However the block ends, no process and no temporary file stays behind."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="lockstep-"))
        yield Launcher(stack, Scratch(Path(folder)), pythons, devices, timeout)


def together(calls: Iterable[Callable[[], T]]) -> list[T]:
    """Make the calls at once. The first exception is raised without waiting for the others."""
    first, *others = calls
    if not others:
        return [first()]
    pool = ThreadPoolExecutor(1 + len(others))
    try:
        futures = [pool.submit(call) for call in (first, *others)]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False)


def both(one: Callable[[], T], other: Callable[[], U]) -> tuple[T, U]:
    """`together`, for two calls of different types."""
    calls: list[Callable[[], Any]] = [one, other]
    first, second = together(calls)
    return first, second
