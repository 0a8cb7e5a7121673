"""The values that commands return. The terminal, JSON, the page and pytest all show these."""

from dataclasses import dataclass, field
from typing import Any, Literal

from lockstep.findings import Divergence, Finding, Verdict
from lockstep.views import Record, Shown, unlisted
from lockstep_spec import Array, Recipe

Outcome = Literal["passed", "failed", "inconclusive", "not run"]


@dataclass(frozen=True, kw_only=True)
class Run(Finding):
    """One side's run as it is shown, with what was found of it."""

    name: str
    losses: list[float]
    weights: list[float] | None = None
    bias: float | None = None
    accuracy: float | None = None
    device: str | None
    dtype: str | None
    version: str | None
    optimizers: list[dict[str, Any]] = field(default_factory=list)
    """The settings of each, at the first wrong step or else at the first."""
    parameters: Array = unlisted()
    """A row per step. For another model, each tensor's length."""
    shares: Array | None = unlisted()
    """Each step's largest error, as a share of its budget."""


@dataclass(frozen=True)
class Pair(Record):
    """Two runs compared end to end."""

    names: tuple[str, str]
    loss_difference: float
    parameter_difference: float
    """The distance between the final parameters."""
    agree_through_step: int
    first_divergence: Divergence | None
    """Set where the runs lie further apart than rounding can grow to."""


@dataclass(frozen=True)
class Gate(Record):
    """One of the two comparisons of any model: of its logic, or of its precision."""

    outcome: Outcome
    through_step: int = 0
    """The last step in which it found nothing wrong."""
    tolerance_used: float | None = None
    update_power: float | None = None
    """The least relative error in the median tensor's updates that it would have caught."""
    gradient_power: float | None = None
    """The same for the direction of its gradients, which is judged in narrow formats."""
    reason: str = ""
    """Why it was not run."""


@dataclass(frozen=True)
class StartSpread(Record):
    """A tensor that the two sides began at other values."""

    name: str
    reference_mean: float
    reference_spread: float
    port_mean: float
    port_spread: float


@dataclass(frozen=True)
class Paired(Record):
    """Which of the port's tensors were taken for which of the reference's."""

    tensors: dict[str, list[str]]
    by_order_of_use: list[str]
    only_in_reference: list[str]
    only_in_port: list[str]
    starts: list[StartSpread]
    copied_into: str | None
    """The side that was given the other's start, where they differed."""


@dataclass(frozen=True)
class Understood(Record):
    """What was read from the data."""

    source: str
    rows: int
    features: list[str]
    target: str | None = None
    positive: str | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Result(Finding, Shown):
    """What `compare`, `check` and `diff` return."""

    command: str = ""
    case: str | None = None
    """For `check`: the case that `runs` shows, which on a mismatch is the first to go wrong."""
    reproduce: str | None = None
    """On a mismatch, the command for the smallest failing case."""
    recipe: Recipe | None = None
    rate_chosen: bool = False
    data: Understood | None = None
    runs: dict[str, Run] = field(default_factory=dict)
    """For `compare`, each backend. For `check`, the port and the reference."""
    cases: list[Run] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    method: Literal["pinned", "free", "widened"] | None = None
    """For another model: how rounding was kept from growing, if it was."""
    gates: dict[str, Gate] = field(default_factory=dict)
    """For another model: `logic` and `precision`."""
    pairing: Paired | None = None
    stopped_at_step: int | None = None
    """For another model: the step after which `steps` ended the runs. None if they ended."""
    parameter_names: list[str] | None = unlisted()
    """Those of the columns of a run's `parameters`."""
    tensor_shares: dict[str, Array] | None = unlisted()
    """For another model: the share of its budget that each tensor used at each step."""
    points: tuple[Array, Array, Array] | None = unlisted()
    """Features, labels and start, where there are two features to draw."""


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
