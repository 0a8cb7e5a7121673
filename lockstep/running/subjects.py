"""What gives recordings. The judge's examinations see no more of a side than this."""

import shutil
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Protocol

from lockstep.recording.links import Pairing
from lockstep.recording.parts import Parts
from lockstep.recording.pins import Pins
from lockstep.recording.plan import Plan
from lockstep.recording.scripts.surroundings import environment_for
from lockstep.recording.values import Recording
from lockstep.running.launcher import Launcher
from lockstep.running.scripts import Preload, RunScript, Script
from lockstep.running.side import Side, kept
from lockstep.running.targets import InMemory
from lockstep_spec import Problem, Recipe


class Subject(Protocol):
    def record(self, plan: Plan) -> Recording: ...


@dataclass(frozen=True, eq=False)
class Generator:
    side: Side
    problem: Problem
    recipe: Recipe
    pairing: Pairing | None = None
    parts: Parts = field(default_factory=dict)

    def record(self, plan: Plan) -> Recording:
        plan = replace(plan, pairing=self.pairing, parts=self.parts)
        return self.side.record(self.problem, self.recipe, plan)


@dataclass(frozen=True, eq=False)
class LiveScript:
    launcher: Launcher
    name: str
    script: Script | InMemory
    device: str
    pairing: Pairing | None = None
    parts: Parts = field(default_factory=dict)
    start: Pins | None = None
    shared_overlay: Path | None = None
    """For a run that is one of a launcher's workers, which must see each other's files."""
    _sides: list[Side] = field(default_factory=list)

    def preload(self) -> None:
        self._side().ask(Preload(self.script))

    def record(self, plan: Plan) -> Recording:
        plan = replace(plan, pairing=self.pairing, parts=self.parts, start=self.start)
        scratch = self.launcher.scratch
        own = scratch.folder / self.name / scratch.path().name
        own.mkdir(parents=True)
        ours = [str(scratch.folder), *filter(None, [plan.store])]
        overlay = str(self.shared_overlay or own.with_suffix(".overlay"))
        request = RunScript(self.script, plan, self.device, overlay, str(own), ours)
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
        return self._sides[0]
