"""The options that several commands share, in groups by the job that they serve."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lockstep_spec import Array, InputError, Recipe
from lockstep_spec.recipe import MAX_SEED, require_choice, require_whole

BACKENDS = ("numpy", "tf", "torch")

TIMEOUT_SECONDS = 60.0  # enough to import a framework on a busy machine
COMPILE_SECONDS = 240.0  # the first torch.compile also builds its C++ headers
VALUES_PER_SECOND = 2e6  # slower than any array library, so large data extends the time limit

PORT_DTYPES = "bfloat16", "float16", "tf32", "float32", "float64"
DTYPE_SPELLINGS = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "fp64": "float64"}

Assignments = str | Sequence[str] | Mapping[str, Any]
"""`NAME=VALUE` once or several times, or a mapping."""


class Group:
    """Each field is the command-line option of the same name. None means that it was not given."""

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class Training(Group):
    """What to change in the recipe."""

    lr: float | None = None
    epochs: int | None = None
    loss: str | None = None
    optimizer: str | None = None
    batch_size: int | None = None
    shuffle_seed: int | None = None
    l2: float | None = None
    dtype: str | None = None
    mode: str | None = None
    workers: int | None = None


@dataclass(frozen=True)
class Start(Group):
    """Where logistic regression starts."""

    init_weights: str | Sequence[float] | None = None
    init_bias: float | None = None
    init_seed: int | None = None

    def applied(self, default: Array) -> Array:
        """The weights and then the bias to start from."""
        start = np.array(default, float)
        if self.init_seed is not None:
            require_whole("--init-seed", self.init_seed, 0, MAX_SEED)
            start = np.random.RandomState(self.init_seed).standard_normal(len(start))
            start /= np.sqrt(len(start))
        if (weights := self.weights()) is not None:
            if len(weights) != len(start) - 1:
                raise InputError(
                    f"--init-weights has {len(weights)} value(s), but the data has "
                    f"{len(start) - 1} feature(s). Give one weight for each."
                )
            start[:-1] = weights
        if self.init_bias is not None:
            start[-1] = self.init_bias
        if not np.isfinite(start).all():
            raise InputError(
                f"--init-weights and --init-bias must be finite, not {start.tolist()}."
            )
        return start

    def weights(self) -> Array | None:
        if self.init_weights is None:
            return None
        try:
            return np.array(listed(self.init_weights), float).reshape(-1)
        except ValueError:
            raise InputError(
                f"--init-weights takes numbers such as -4,29, not {self.init_weights!r}."
            ) from None


@dataclass(frozen=True)
class Running(Group):
    """Where each side runs, how long it may take, and how far it goes."""

    device: Assignments | None = None
    python: Assignments | None = None
    timeout: float | None = None
    steps: int | None = None

    def sides(self, names: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
        """The interpreter and the device of each side that has its own."""
        pythons, devices = _named(self.python), _named(self.device)
        devices.pop("", None)
        for option, chosen in ("--python", pythons), ("--device", devices):
            if unknown := chosen.keys() - names:
                raise InputError(
                    f"{option} takes NAME=VALUE, where NAME is one of {', '.join(names)}; "
                    f"it was given {min(unknown) or chosen['']!r}."
                )
        for device in devices.values():
            require_choice("--device", device, ("auto", "cpu", "gpu"))
        return {name: os.path.expanduser(path) for name, path in pythons.items()}, devices  # noqa: PTH111 (a bare name must stay bare)


@dataclass(frozen=True)
class Columns(Group):
    """Which of a table's columns are trained on, and in what form."""

    target: str | int | None = None
    features: str | Sequence[str | int] | None = None
    exclude: str | Sequence[str | int] | None = None
    categorical: str | Sequence[str | int] | None = None
    positive: object = None
    standardize: bool | None = None


@dataclass(frozen=True)
class Reading(Group):
    """How a file is read as a table."""

    drop_missing: bool | None = None
    encoding: str | None = None
    decimal: str | None = None
    header: bool | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class Options:
    """All that one command was given. Each part of Lockstep takes only the groups that it needs."""

    training: Training = Training()
    start: Start = Start()
    running: Running = Running()
    columns: Columns = Columns()
    reading: Reading = Reading()

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """From keywords, among which `recipe=Recipe(...)` stands for all of a recipe's options."""
        given = {name: value for name, value in keywords.items() if value is not None}
        if "recipe" in given:
            if not isinstance(recipe := given.pop("recipe"), Recipe):
                raise InputError(f"recipe takes a lockstep.Recipe, not {recipe!r:.80}.")
            given = recipe_options(recipe) | given
        groups = vars(cls()).values()
        known = [name for group in groups for name in vars(group)]
        if unknown := given.keys() - known:
            raise InputError(f"No option is named {min(unknown)!r}. Options: {', '.join(known)}.")
        options = cls(*(replace(g, **{name: given.get(name) for name in vars(g)}) for g in groups))
        options.recipe()  # so that a bad value is refused before any work is done
        if options.running.steps is not None:
            require_whole("--steps", options.running.steps, 1)
        return options

    def given(self) -> dict[str, Any]:
        return {k: v for group in vars(self).values() for k, v in group.given().items()}

    def updated(self, **changes: object) -> Self:
        return self.of(self.given() | changes)

    def recipe(self, defaults: Recipe | None = None) -> Recipe:
        given = self.training.given()
        given["device"] = _named(self.running.device).get("")
        given["learning_rate"] = given.pop("lr", None)
        return replace(defaults or Recipe(), **{k: v for k, v in given.items() if v is not None})

    def time_limit(self, values: int = 0) -> float:
        """The seconds that a worker may take over one step, its start-up included."""
        if (timeout := self.running.timeout) is None:
            compiling = COMPILE_SECONDS * (self.training.mode == "compiled")
            return TIMEOUT_SECONDS + compiling + values // VALUES_PER_SECOND
        if not timeout > 0:
            raise InputError(f"--timeout must be a positive number of seconds, not {timeout}.")
        return timeout

    def command(self, *words: object, **more: object) -> str:
        """The command line that has these options."""
        line = ["lockstep", *(str(word) for word in words if word is not None)]
        for name, value in (self.given() | more).items():
            flag = name.replace("_", "-")
            if isinstance(value, bool):
                line += [f"--{flag}"] if value else ["--no-header"] * (name == "header")
            elif name in ("device", "python"):
                line += [f"--{flag}={k}{'=' * bool(k)}{v}" for k, v in _named(value).items()]
            elif value is not None:
                line.append(f"--{flag}={','.join(map(str, listed(value)))}")
        return shlex.join(line)


def port_dtype(given: object) -> str | None:
    """How narrow a port of any model is meant to be, in whichever way the format is spelt."""
    if given is None:
        return None
    name = str(getattr(given, "__name__", given)).lower().removeprefix("torch.")
    name = DTYPE_SPELLINGS.get(name, name)
    require_choice("--dtype", name, PORT_DTYPES)
    return "TF32" if name == "tf32" else name


def refuse(given: Mapping[str, object], when: str) -> None:
    """An option that would have no effect is an error, since its user expects one."""
    if flags := [f"--{name.replace('_', '-')}" for name, own in given.items() if own is not None]:
        verb = "do" if flags[1:] else "does"
        raise InputError(f"{', '.join(flags)} {verb} not apply {when}.")


def recipe_options(recipe: Recipe) -> dict[str, Any]:
    options = dict(vars(recipe))
    return {"lr": options.pop("learning_rate")} | options


def listed(value: object) -> list[Any]:
    """An option's items, given as comma-separated text, a sequence or one value."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return list(value) if isinstance(value, Iterable) else [value]


def _named(assignments: Any) -> dict[str, str]:
    """`NAME=VALUE` items as a mapping. A bare value has the empty name."""
    if isinstance(assignments, Mapping):
        return {name: str(value) for name, value in assignments.items()}
    items = [assignments] if isinstance(assignments, str) else assignments or []
    pairs = (item.partition("=") if "=" in item else ("", "", item) for item in items)
    return {name: value for name, _, value in pairs}
