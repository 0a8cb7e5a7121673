"""A verdict and its evidence, as the judge finds them of one run."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

from lockstep.views import Record, unlisted

Verdict = Literal["match", "mismatch", "inconclusive", "error"]
EXIT_CODES = {"match": 0, "mismatch": 1, "error": 2, "inconclusive": 3}
GRAVEST_FIRST: list[Verdict] = ["mismatch", "error", "inconclusive", "match"]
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


def most_telling(findings: Iterable[Finding]) -> Finding:
    """The finding with the gravest verdict, and of mismatches the earliest."""

    def rank(finding: Finding) -> tuple[int, int]:
        divergence = finding.first_divergence
        return GRAVEST_FIRST.index(finding.verdict), divergence.step if divergence else 0

    return min(findings, key=rank)
