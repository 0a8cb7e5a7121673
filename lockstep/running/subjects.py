"""What gives recordings. The judge's examinations see no more of a side than this."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Protocol, Self

from lockstep.recording.links import Pairing
from lockstep.recording.parts import Parts
from lockstep.recording.pins import Pins
from lockstep.recording.plan import Conditions, Plan
from lockstep.recording.scripts.surroundings import environment_for
from lockstep.recording.values import Recording
from lockstep.running.launcher import Launcher
from lockstep.running.scripts import Preload, RunScript, Script
from lockstep.running.side import Side, kept
from lockstep.running.targets import InMemory
from lockstep_spec import Problem, Recipe

HALVINGS = 3, 6, 12  # of a loss scale, in turn. The usual one begins at 2¹⁶.


class Subject(Protocol):
    def record(self, plan: Plan) -> Recording: ...

    def widened(self) -> Self | None:
        """The same with every float as a float64, if it can run so."""


@dataclass(frozen=True, eq=False)
class Generator:
    side: Side
    problem: Problem
    recipe: Recipe
    pairing: Pairing | None = None
    parts: Parts = field(default_factory=dict)
    conditions: Conditions = Conditions()

    def record(self, plan: Plan) -> Recording:
        plan = replace(plan, pairing=self.pairing, parts=self.parts, conditions=self.conditions)
        return _without_overflows(partial(self.side.record, self.problem, self.recipe), plan)

    def widened(self) -> Self:
        return replace(self, conditions=Conditions(widened=True))

    def on_cpu(self) -> Self:
        return replace(self, side=replace(self.side, device="cpu"))


@dataclass(frozen=True, eq=False)
class LiveScript:
    launcher: Launcher
    name: str
    script: Script | InMemory
    device: str
    pairing: Pairing | None = None
    parts: Parts = field(default_factory=dict)
    conditions: Conditions = Conditions()
    start: Pins | None = None
    widened_start: Pins | None = None
    shared_overlay: Path | None = None
    """For a run that is one of a launcher's workers, which must see each other's files."""
    shares_worker: bool = False
    _sides: list[Side] = field(default_factory=list)

    @property
    def given_start(self) -> list[str]:
        return (self.start and self.start.only) or []

    def sharing_worker(self, other: Self) -> tuple[Self, Self]:
        """Two scripts that begin alike make their imports only once."""
        own, others = ((self.launcher.pythons.get(s.name), s.device) for s in (self, other))
        if not (isinstance(self.script, Script) and isinstance(other.script, Script)):
            return self, other
        if own != others or not self.script.begins_like(other.script):
            return self, other
        first, second = (replace(s, shares_worker=True, _sides=self._sides) for s in (self, other))
        return first, second

    def preload(self) -> None:
        self._side().ask(Preload(self.script))

    def record(self, plan: Plan) -> Recording:
        plan = replace(plan, pairing=self.pairing, parts=self.parts, start=self.start)
        plan = replace(plan, conditions=self.conditions)
        # A launcher's workers meet only once.
        return self._run(plan) if self.shared_overlay else _without_overflows(self._run, plan)

    def widened(self) -> Self:
        return replace(self, conditions=Conditions(widened=True), start=self.widened_start)

    def on_cpu(self) -> Self:
        """With the GPUs hidden. A script that insists on one then fails."""
        return replace(self, launcher=replace(self.launcher, devices={}), device="cpu", _sides=[])

    def _run(self, plan: Plan) -> Recording:
        scratch = self.launcher.scratch
        own = scratch.folder / self.name / scratch.path().name
        own.mkdir(parents=True)
        ours = [str(scratch.folder), *filter(None, [plan.store])]
        overlay = str(self.shared_overlay or own.with_suffix(".overlay"))
        request = RunScript(
            self.script, plan, self.device, overlay, str(own), ours, self.shares_worker
        )
        try:
            return kept(plan, partial(self._side().follow, [request], plan, plan.limit))
        finally:
            for folder in own, own.with_suffix(".overlay"):
                shutil.rmtree(folder, ignore_errors=True)

    def _side(self) -> Side:
        if not (self._sides and self._sides[0].alive and not self._sides[0].processes[0].is_spent):
            for old in self._sides:
                old.processes[0].close()
            environment = environment_for(self.launcher.scratch.folder / self.name)
            self._sides[:] = [self.launcher.port(self.name, None, self.device, environment)]
        self._sides[0].processes[0].name = self.name
        return replace(self._sides[0], name=self.name)


def _without_overflows(record: Callable[[Plan], Recording], plan: Plan) -> Recording:
    """A dynamic loss scale cancels the updates that overflow, and rounding decides which do."""
    run = record(plan)
    for halvings in HALVINGS:
        if run.overflows:
            run = record(replace(plan, conditions=replace(plan.conditions, halvings=halvings)))
    return run
