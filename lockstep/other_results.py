"""What `bench`, `tour` and `record` return."""

from dataclasses import dataclass

from lockstep.results import Understood, Verdict
from lockstep.views import Record, Shown
from lockstep_spec import Recipe


@dataclass(frozen=True)
class Timing(Record):
    backend: str
    mode: str
    device: str
    dtype: str
    verdict: Verdict
    message: str = ""
    seconds_per_epoch: float | None = None
    compile_seconds: float | None = None
    """How much longer the first run took than the second: compiling, and other warming up."""
    peak_bytes: int | None = None
    """Of the largest worker process, with its framework and its data."""
    bandwidth_share: float | None = None
    """The time of one pass over the data, over that of an epoch. For the CPU only."""


@dataclass(frozen=True)
class Benchmark(Shown):
    verdict: Verdict
    runs: list[Timing]
    bytes_per_second: float
    recipe: Recipe
    data: Understood
    command: str


@dataclass(frozen=True)
class Tour(Shown):
    output: str
    absent: dict[str, str]


@dataclass(frozen=True)
class Recorded(Shown):
    """What `record` returns."""

    output: str | None
    """None in all of a launcher's workers but the first, which alone stores the run."""
    steps: int
    tensors: int
    version: str | None
    device: str | None
    can_be_reference: bool
