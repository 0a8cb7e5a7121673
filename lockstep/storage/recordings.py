"""A recording's folder: all that `diff` needs of one side, in JSON and raw numbers."""

import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import Any

import numpy as np

from lockstep.recording.formats import DTYPES
from lockstep.recording.links import Pairing
from lockstep.recording.parts import Parts
from lockstep.recording.pins import Pins, stored_in
from lockstep.recording.plan import Plan, Step
from lockstep.recording.recorder import Recorder, drain
from lockstep.recording.values import Budget, Opening, Quantity, Recording, Use
from lockstep.running.side import kept
from lockstep.storage.arithmetic import arithmetic_from, arithmetic_of
from lockstep.storage.files import PathLike, read_stored, write_stored
from lockstep_spec import Array, InputError

FORMAT, VERSION = "lockstep-recording", 1
INDEX, START, TABLES = "recording.json", "start.bin", "tables.npz"
WIDENED = "widened"
"""A folder inside, which holds the same for the run in float64."""
FILES = START, "values.bin", "gradients.bin", TABLES
MADE_WITH = "version", "device", "dtype"
NOTED = "shows_loss", "warnings", "unwatched", "changed_after", "overflows"
BLOCK_BYTES = 1 << 24


@dataclass(frozen=True, eq=False)
class Made:
    """All that is stored of a run, beside the values and gradients that it has written itself."""

    run: Recording
    survey: Recording
    budgets: dict[str, Budget]
    widened: "Made | None" = None


@dataclass(frozen=True, eq=False)
class Stored:
    """A subject that takes its steps from the disk."""

    folder: Path
    run: Recording
    """Its table holds only the losses."""
    asked_steps: int
    """The `--steps` that it was recorded with. A script that ended sooner has fewer."""
    budgets: dict[str, Budget]
    """None were measured under a launcher, where a script can run only once."""
    in_float64: "Stored | None" = None
    pairing: Pairing | None = None
    parts: Parts = field(default_factory=dict)

    @property
    def values(self) -> Pins:
        return stored_in(self.folder, self.run.tensors)[0]

    @property
    def given_start(self) -> list[str]:
        return list(self.run.opening.start)

    def widened(self) -> "Stored | None":
        return self.in_float64 and replace(self.in_float64, pairing=self.pairing, parts=self.parts)

    def record(self, plan: Plan) -> Recording:
        plan = replace(plan, pairing=self.pairing, parts=self.parts)
        seen = kept(plan, partial(self._stream, plan))
        same = "fused", *arithmetic_of(self.run), *MADE_WITH, *NOTED
        return replace(seen, **{key: getattr(self.run, key) for key in same})

    def _stream(self, plan: Plan, on_rows: Any) -> Recording:
        recorder = Recorder(plan, lambda rows: isinstance(rows, Recording) or on_rows(rows))
        recorder.opening = self.run.opening
        recorder.describe(self.values.read(1), self.run.tensors)
        return drain(recorder, self._steps())

    def _steps(self) -> Iterator[Step]:
        values, gradients = stored_in(self.folder, self.run.tensors)
        for number, loss in enumerate(self.run.losses, start=1):
            seen = {k: v for k, v in gradients.read(number).items() if not np.isnan(v).all()}
            shown = loss if self.run.shows_loss else None
            yield Step(shown, values.read(number), seen, self.run.optimizers[number - 1])


@contextmanager
def drafting(output: PathLike) -> Iterator[Path]:
    """A folder that takes the place of `output` only if the block ends well."""
    target = Path(output).resolve()
    draft, old = (target.with_name(f".{target.name}.{token_hex(4)}.tmp") for _ in range(2))
    try:
        _require_replaceable(target, output)
        draft.mkdir(parents=True)
        try:
            yield draft
            _require_replaceable(target, output)
            if target.exists():
                shutil.copymode(target, draft)
                target.rename(old)
            draft.rename(target)
        finally:
            for folder in draft, *[old] * target.exists():
                shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror or error}.") from error


def _require_replaceable(target: Path, as_typed: PathLike) -> None:
    names = {entry.name for entry in target.iterdir()} if target.exists() else set()
    if names and not (INDEX in names and names <= {INDEX, WIDENED, *FILES}):
        raise InputError(f"{as_typed} holds files that are no recording's: choose another folder.")
    if WIDENED in names:
        _require_replaceable(target / WIDENED, as_typed)


def complete(draft: Path, script: str, asked_steps: int, made: Made) -> None:
    """Add the rest to a folder that holds the run's values and gradients."""
    if made.widened:
        complete(draft / WIDENED, script, asked_steps, made.widened)
    run, survey, budgets = made.run, made.survey, made.budgets
    opening = survey.opening
    started = [tensor for tensor in survey.tensors if tensor.name in opening.start]
    Pins(str(draft / START), started).append(opening.start)
    tables: dict[str, Any] = {
        f"{kind}/{k}": v for kind, own in budgets.items() for k, v in own.tables.items()
    }
    np.savez(draft / TABLES, losses=run.losses, **tables)
    content = {
        "script": script,
        "asked_steps": asked_steps,
        "made_with": {key: getattr(run, key) for key in MADE_WITH},
        "framework": opening.framework,
        "batch_shape": opening.batch_shape,
        **{key: getattr(run, key) for key in NOTED},
        "tensors": [asdict(tensor) | {"format": tensor.format.name} for tensor in survey.tensors],
        **arithmetic_of(run),
        "has_widened": made.widened is not None,
        "parts": survey.fused,
        "started": [tensor.name for tensor in started],
        "uses": {name: asdict(use) for name, use in opening.uses.items()},
        "optimizers": run.optimizers,
        "budgets": {
            kind: {"format": own.format.name, "unjudged": own.unjudged, "doubt": own.doubt}
            for kind, own in budgets.items()
        },
        "files": {name: _check_of(draft / name) for name in FILES},
    }
    write_stored(draft / INDEX, FORMAT, VERSION, content)


def load(folder: Path) -> Stored:
    if not (folder / INDEX).is_file():
        raise InputError(f"{folder} is a folder, but no recording: it has no {INDEX}.")
    with read_stored(folder / INDEX, FORMAT, VERSION) as content:
        for name in FILES:
            _require_whole(folder / name, content["files"][name])
        tensors = [
            Quantity(**own | {"format": DTYPES[own["format"]]}) for own in content["tensors"]
        ]
        with np.load(folder / TABLES, allow_pickle=False) as file:
            tables: dict[str, Array] = dict(file)
        run = Recording(
            tensors,
            tables["losses"][:, None],
            optimizers=content["optimizers"],
            fused=content["parts"],
            **{key: content[key] for key in NOTED},
            **content["made_with"],
            **arithmetic_from(content),
        )
        start = Pins(
            str(folder / START), [t for t in tensors if t.name in content["started"]]
        ).read(1)
        uses = {name: Use(**use) for name, use in content["uses"].items()}
        opening = Opening(start, {}, uses, content["framework"], content["batch_shape"])
        budgets = {
            kind: Budget(
                DTYPES[own["format"]],
                {
                    k.removeprefix(f"{kind}/"): v
                    for k, v in tables.items()
                    if k.startswith(f"{kind}/")
                },
                own["unjudged"],
                own["doubt"],
            )
            for kind, own in content["budgets"].items()
        }
        run, asked_steps = replace(run, opening=opening), int(content["asked_steps"])
        has_widened = content["has_widened"]
    wide = load(folder / WIDENED) if has_widened else None
    return Stored(folder.resolve(), run, asked_steps, budgets, wide)


def _check_of(path: Path) -> dict[str, int]:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            crc = zlib.crc32(block, crc)
    return {"bytes": path.stat().st_size, "crc32": crc}


def _require_whole(path: Path, expected: dict[str, int]) -> None:
    if not path.is_file():
        raise ValueError(f"{path.name} is missing. Copy or record it again")
    if (size := path.stat().st_size) < expected["bytes"]:
        raise ValueError(
            f"{path.name} is cut short, at {size:,} of {expected['bytes']:,} bytes. Copy or record "
            "it again"
        )
    if _check_of(path) != expected:
        raise ValueError(f"{path.name} has changed since it was recorded. Copy or record it again")
