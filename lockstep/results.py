"""The values that commands return. The terminal, JSON, the page and pytest all show these."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import singledispatch
from typing import Any, Literal

import numpy as np

from lockstep_spec import Array, Recipe

Verdict = Literal["match", "mismatch", "error", "inconclusive"]
EXIT_CODES = {"match": 0, "mismatch": 1, "error": 2, "inconclusive": 3}

GROSS_ERROR = 0.5
"""A run that would have passed with its updates wrong by this share has shown nothing."""


def unlisted(default: Any = None) -> Any:
    """A field for drawing pictures, which JSON leaves out."""
    return field(default=default, repr=False, compare=False)


class Record:
    """A dataclass whose fields are JSON keys, and can be read as attributes or by key."""

    def to_json(self) -> dict[str, Any]:
        return _plain(self)

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]


class Shown(Record):
    """A result that prints as it does in the terminal, and displays itself in a notebook."""

    def __str__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str | None:
        return as_html(self)


@singledispatch
def as_text(result: object) -> str:
    """`lockstep.reporting` registers the real views, so that these values need not import it."""
    return repr(result)


@singledispatch
def as_html(result: object) -> str | None:
    return None


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in fields(value) if f.repr}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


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


@dataclass(frozen=True, kw_only=True)
class Outcome(Record):
    """What was shown, by one run or by several."""

    verdict: Verdict
    message: str = ""
    first_divergence: Divergence | None = None
    wrong_value: WrongValue | None = None
    causes: list[str] = field(default_factory=list)
    agree_through_step: int = 0
    power: float | None = None
    """The smallest relative error in the update that would have been exposed."""
    tolerance_used: float | None = None
    """The largest share of its budget that any value used."""
    judged_as: str | None = None


@dataclass(frozen=True)
class TensorState(Record):
    """One tensor of another model, at the first wrong step."""

    name: str
    distance: float
    budget: float
    wrong: bool


@dataclass(frozen=True, kw_only=True)
class Finding(Outcome):
    """One run, judged."""

    name: str
    losses: list[float] = field(default_factory=list)
    weights: list[float] | None = None
    bias: float | None = None
    accuracy: float | None = None
    device: str | None = None
    dtype: str | None = None
    version: str | None = None
    recording: Any = unlisted()
    parameters: Array | None = unlisted()
    """A row per step. For another model, each tensor's length."""
    shares: Array | None = unlisted()
    """Each step's largest error, as a share of its budget."""
    budgets: Array | None = unlisted()
    """Each step's budget for the loss, and the length of its budget for the parameters."""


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
class Understood(Record):
    """What was read from the data."""

    source: str
    rows: int
    features: list[str]
    target: str | None = None
    positive: str | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Result(Outcome, Shown):
    """What `compare` and `check` return."""

    command: str = ""
    case: str | None = None
    """For `check`: the case that `runs` shows, which on a mismatch is the first to go wrong."""
    reproduce: str | None = None
    """On a mismatch, the command for the smallest failing case."""
    diagnoses: list[Diagnosis] = field(default_factory=list)
    recipe: Recipe | None = None
    rate_chosen: bool = False
    data: Understood | None = None
    runs: dict[str, Finding] = field(default_factory=dict)
    """For `compare`, each backend. For `check`, the port and the reference."""
    cases: list[Finding] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    power_through_step: int | None = None
    fault_in: Literal["forward pass", "update"] | None = None
    tensors: list[TensorState] = field(default_factory=list)
    parameter_names: list[str] | None = unlisted()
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


def outcome_of(outcome: Outcome) -> dict[str, Any]:
    """An outcome's own fields, to build a larger value from."""
    return {f.name: getattr(outcome, f.name) for f in fields(Outcome)}


def most_telling(findings: Iterable[Finding], ranking: list[Verdict]) -> Finding:
    """The finding whose verdict comes first in the ranking, and of those the earliest wrong."""

    def rank(finding: Finding) -> tuple[int, int]:
        divergence = finding.first_divergence
        return ranking.index(finding.verdict), divergence.step if divergence else 0

    return min(findings, key=rank)


def listing(items: Iterable[str], most: int = 12) -> str:
    shown = list(items)
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more
