"""One side of a comparison: an implementation, and the processes that it runs in."""

import io
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from lockstep import progress
from lockstep.recording.plan import Plan
from lockstep.recording.trees import batch_shape
from lockstep.recording.values import Recording
from lockstep.running import wire
from lockstep.running.process import Process, TimedOutError
from lockstep.running.requests import Job, Request, Train
from lockstep.running.targets import Target
from lockstep.running.wire import Spent
from lockstep_spec import Array, InputError, PeerLostError, Problem, Recipe, WorkerError
from lockstep_spec.shards import split

T = TypeVar("T")
U = TypeVar("U")
SETTLING_SECONDS = 1.0  # for every worker of a broken group to report its own failure


class Scratch:
    """A private folder, in which each problem is written once for all sides."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._numbers = folder, count()
        self._lock = threading.Lock()
        self._packed: WeakKeyDictionary[Problem, Problem] = WeakKeyDictionary()

    def path(self) -> Path:
        return self.folder / str(next(self._numbers))

    def pack(self, problem: Problem) -> Problem:
        with self._lock:
            if problem not in self._packed:
                try:
                    self._packed[problem] = wire.packed(problem, self.path())
                except OSError as error:
                    raise InputError(
                        f"Cannot write to {self.folder.parent} ({error}). Set TMPDIR to a "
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
    target: Target | None = None
    """The user's function. Without one, the side is the backend of its name."""
    grouped: bool = False
    """Whether the backend trains through its distributed engine."""

    @property
    def alive(self) -> bool:
        return all(process.alive for process in self.processes)

    def record(self, problem: Problem, recipe: Recipe, plan: Plan) -> Recording:
        """Train, and keep the steps."""
        return kept(plan, partial(self.stream, problem, recipe, plan))

    def stream(
        self, problem: Problem, recipe: Recipe, plan: Plan, on_rows: Callable[[Array], object]
    ) -> Recording:
        """Train, and pass the steps to `on_rows`. The recording has all but its table."""
        expected = min(plan.limit, recipe.steps(max(1, batch_shape(problem, None)[0])))
        requests = [Train(job, plan) for job in self._jobs(problem, recipe)]
        return self.follow(requests, plan, expected, on_rows)

    def follow(
        self,
        requests: Sequence[Request[Recording]],
        plan: Plan,
        expected_steps: int,
        on_rows: Callable[[Array], object],
    ) -> Recording:
        """The same for any requests that stream steps, one for each process."""
        opening = plan.blank()
        digests: list[list[int]] = [[] for _ in self.processes]

        def listen(rank: int, message: Recording | Array | Spent | None) -> None:
            nonlocal opening
            if isinstance(message, Recording):
                opening = message
            elif isinstance(message, Spent):
                self.processes[rank].is_spent = True
            elif message is not None:
                if len(digests) > 1:
                    digests[rank] += [hash(row.tobytes()) for row in message]
                if rank == 0:
                    on_rows(message)
                    advance(len(message))

        with progress.task(self.name, expected_steps) as advance:
            try:
                seen = self._ask(requests, listen)
            except WorkerError as error:
                return replace(opening, error=str(error))
        steps = enumerate(zip(*digests, strict=True), start=1)
        parted = next((step for step, replicas in steps if len(set(replicas)) > 1), None)
        peak = max(own.peak_bytes or 0 for own in seen)
        return replace(seen[0], replicas_part_at=parted, peak_bytes=peak or None)

    def ask(self, request: Request[T]) -> T:
        """Put one request to every process, and return the first one's answer."""
        return self._ask([request] * len(self.processes))[0]

    def work(self, request: Callable[[Job], Request[T]], problem: Problem, recipe: Recipe) -> T:
        """The same for a request about a problem, of which each process gets its part."""
        return self._ask(list(map(request, self._jobs(problem, recipe))))[0]

    def placed(self, recipe: Recipe) -> Recipe:
        return replace(recipe, device=self.device or recipe.device)  # type: ignore[arg-type]

    def _jobs(self, problem: Problem, recipe: Recipe) -> list[Job]:
        job = Job(self.name, self.target, self.scratch.pack(problem), self.placed(recipe), None)
        if not self.grouped:
            return [job]
        shards = split(len(problem.labels), len(self.processes))
        return [replace(job, shard=[shard.start, shard.stop]) for shard in shards]

    def _ask(
        self,
        requests: Sequence[Request[T]],
        listen: Callable[[int, Any], None] = lambda rank, message: None,
    ) -> list[T]:
        """One request for each process. The first to fail takes the others with it."""
        try:
            return together(
                partial(process.ask, request, partial(listen, rank))
                for rank, (process, request) in enumerate(
                    zip(self.processes, requests, strict=True)
                )
            )
        except WorkerError as error:
            if len(self.processes) == 1:
                raise
            cause = self._cause_of(error)
            for process in self.processes:
                process.kill()
            raise cause from None

    def _cause_of(self, first: WorkerError) -> WorkerError:
        """The first worker to fail may only have been waiting for another."""
        if not isinstance(first, PeerLostError | TimedOutError):
            return first
        time.sleep(SETTLING_SECONDS)
        at_fault = [p for p in self.processes if not isinstance(p.failure, PeerLostError | None)]
        if isinstance(first, TimedOutError) and len(at_fault) > 1:
            names = " and ".join(process.name for process in at_fault)
            return TimedOutError.of(names, at_fault[0].timeout)
        return next((process.failure for process in at_fault if process.failure), first)


def kept(plan: Plan, stream: Callable[[Callable[[Array], object]], Recording]) -> Recording:
    """A streamed run with its tables. Sketches stay on disk, since there may be many."""
    with tempfile.TemporaryFile() if plan.shapes is None else io.BytesIO() as file:
        seen = stream(lambda rows: file.write(rows.data))
        if isinstance(file, io.BytesIO) or not file.tell():
            file.seek(0)
            values = np.frombuffer(file.read())
        else:
            values = np.asarray(np.memmap(file, float, "r"))
    tables = values.reshape(-1, 1 + plan.updates, seen.spans[-1].stop)
    return replace(seen, table=tables[:, 0], gradients=tables[:, 1] if plan.updates else None)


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
