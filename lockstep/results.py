"""The values that commands return. The terminal, JSON, the page and pytest all show these."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

from lockstep.views import Record, Shown, unlisted
from lockstep_spec import Array, Recipe

Verdict = Literal["match", "mismatch", "inconclusive", "error"]
EXIT_CODES = {"match": 0, "mismatch": 1, "error": 2, "inconclusive": 3}
CONTROL_CHARACTERS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"  # a terminal would obey them
GRAVEST_FIRST: list[Verdict] = ["mismatch", "error", "inconclusive", "match"]
Outcome = Literal["passed", "failed", "inconclusive", "not run"]
FaultIn = Literal["data", "forward pass", "backward pass", "update", "logging"]


@dataclass(frozen=True)
class Divergence(Record):
    step: int
    quantity: str
    """`loss`, or a parameter's name."""


@dataclass(frozen=True)
class WrongValue(Record):
    entry: str
    actual: float
    expected: float
    budget: float


@dataclass(frozen=True)
class Diagnosis(Record):
    """A confirmed cause."""

    id: str
    does: str
    fix: str
    detail: str = ""
    factor: float | None = None
    """The fitted rate factor, penalty strength or epsilon, where the cause has one."""
    is_second_fault: bool = False
    """Whether it lies elsewhere than at the result's location."""


@dataclass(frozen=True)
class Place(Record):
    """An operation in one side's code."""

    file: str
    line: int
    module: str
    """Its layer's path."""
    operation: str
    settings: dict[str, Any]
    """Those that the other side's operation does not share."""
    called_at: str | None
    made_at: str | None
    """A library's layer has two lines. One of these is the other one, as `file:line`."""
    source: dict[int, str] = unlisted()
    """The lines around it."""


@dataclass(frozen=True)
class LayerGap:
    """How far a layer's output lies from the nearest tensor of the reference's, as a share."""

    name: str
    gap: float
    is_blamed: bool


@dataclass(frozen=True)
class Location(Record):
    """Where the sides part. A side that no framework runs has no place."""

    port: Place | None
    reference: Place | None
    message: str
    layers: list[LayerGap] | None = unlisted()


@dataclass(frozen=True)
class TensorState(Record):
    """One tensor: on a mismatch at the first wrong step, and otherwise over the whole run."""

    name: str
    state: Literal["right", "wrong", "unjudged"]
    kind: str = "parameter"
    power: float | None = None
    """The least relative error in its updates that would have shown, whichever step it began at.

    A counter has none, since it is compared exactly, and neither has a tensor that never moves.
    """
    power_from_start: float | None = None
    """The same, for an error that is there from the first step."""
    still_from: int | None = None
    """The step from which it moves too little to see, and is judged on staying still."""
    distance: float | None = None
    budget: float | None = None
    """With the distance, at the step that came closest to its budget."""
    reason: str = ""
    """Why it is unjudged."""
    update_gap: float | None = None
    """If it is wrong: how far its update lay from the right one, as a share of that one's size."""
    gradient_gap: float | None = None
    """On a mismatch: how far apart its two gradients were, as a share of the reference's."""

    @property
    def wrong(self) -> bool:
        return self.state == "wrong"


@dataclass(frozen=True)
class Match:
    verdict: ClassVar[Verdict] = "match"
    power_through_step: int


@dataclass(frozen=True)
class Mismatch:
    verdict: ClassVar[Verdict] = "mismatch"
    first_divergence: Divergence
    wrong_value: WrongValue | None = None
    fault_in: FaultIn | None = None
    diagnoses: list[Diagnosis] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Those that the port gave while it ran."""
    location: Location | None = None
    only_with: str | None = None
    """What the fault disappears without, such as `the port compiled`."""
    observations: list[str] = field(default_factory=list)
    """What is plain about the wrong tensors, where no cause fits."""


@dataclass(frozen=True)
class Inconclusive:
    verdict: ClassVar[Verdict] = "inconclusive"
    power_through_step: int = 0
    """The most steps for which the verdict would be a match."""


@dataclass(frozen=True)
class Failure:
    verdict: ClassVar[Verdict] = "error"


@dataclass(frozen=True)
class Finding(Record):
    """A verdict with its evidence. The properties give that evidence under its JSON keys."""

    evidence: Match | Mismatch | Inconclusive | Failure
    message: str = ""
    agree_through_step: int = 0
    tolerance_used: float | None = None
    """The largest share of its budget that any value used."""
    judged_as: str | None = None
    tensors: list[TensorState] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        return self.evidence.verdict

    @property
    def first_divergence(self) -> Divergence | None:
        return getattr(self.evidence, "first_divergence", None)

    @property
    def wrong_value(self) -> WrongValue | None:
        return getattr(self.evidence, "wrong_value", None)

    @property
    def fault_in(self) -> FaultIn | None:
        return getattr(self.evidence, "fault_in", None)

    @property
    def location(self) -> Location | None:
        return getattr(self.evidence, "location", None)

    @property
    def only_with(self) -> str | None:
        return getattr(self.evidence, "only_with", None)

    @property
    def observations(self) -> list[str]:
        return getattr(self.evidence, "observations", [])

    @property
    def diagnoses(self) -> list[Diagnosis]:
        return getattr(self.evidence, "diagnoses", [])

    @property
    def causes(self) -> list[str]:
        return [diagnosis.id for diagnosis in self.diagnoses]

    @property
    def warnings(self) -> list[str]:
        return getattr(self.evidence, "warnings", [])

    @property
    def power_through_step(self) -> int | None:
        return getattr(self.evidence, "power_through_step", None)

    @property
    def power(self) -> float | None:
        """That of the weakest judged tensor."""
        return self._weakest(tensor.power for tensor in self.tensors)

    @property
    def power_from_start(self) -> float | None:
        return self._weakest(tensor.power_from_start for tensor in self.tensors)

    def _weakest(self, powers: Iterable[float | None]) -> float | None:
        return max(filter(None, powers), default=None) if self.verdict == "match" else None

    def with_evidence(self, **more: Any) -> Self:
        """A mismatch with more known about it. Any other finding stays as it is."""
        if not isinstance(self.evidence, Mismatch):
            return self
        return replace(self, evidence=replace(self.evidence, **more))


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
    parameter_names: list[str] | None = unlisted()
    """Those of the columns of a run's `parameters`."""
    tensor_shares: dict[str, Array] | None = unlisted()
    """For another model: the share of its budget that each tensor used at each step."""
    points: tuple[Array, Array, Array] | None = unlisted()
    """Features, labels and start, where there are two features to draw."""


def most_telling(findings: Iterable[Finding]) -> Finding:
    """The finding with the gravest verdict, and of mismatches the earliest."""

    def rank(finding: Finding) -> tuple[int, int]:
        divergence = finding.first_divergence
        return GRAVEST_FIRST.index(finding.verdict), divergence.step if divergence else 0

    return min(findings, key=rank)


def listing(items: Iterable[str], most: int = 12, total: int | None = None) -> str:
    """`total` is how many there are, where only the first were kept."""
    shown = list(items)
    total = len(shown) if total is None else total
    more = f" and {total - most:,} more" if total > most else ""
    return ", ".join(shown[:most]) + more
