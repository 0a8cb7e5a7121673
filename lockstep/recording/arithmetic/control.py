"""Putting a run under its conditions, and noting what it does under them."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module

from lockstep.recording.arithmetic import host_draws, host_widening
from lockstep.recording.arithmetic.ledger import Ledger
from lockstep.recording.formats import DTYPES
from lockstep.recording.patching import Patches, when_imported
from lockstep.recording.recorder import Recorder
from lockstep.recording.values import Recording

FRAMEWORKS = {"torch": ["torch"], "keras": ["tensorflow", "keras"], "jax": ["jax"]}
"""Each has its adapters under this name, with the modules that they need."""
NEVER = 1 << 30  # steps, after which a loss scale may grow again


class Control(Patches):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder, self.conditions = recorder, recorder.plan.conditions
        self.ledger = Ledger(
            lambda: recorder.steps + 1, recorder.plan.notes_updates, self.conditions.draws_masks
        )
        self._formats: set[str] = set()
        self._loss_scale, self._overflows = math.inf, 0
        self._after_step: list[Callable[[], object]] = []

    @contextmanager
    def applied(self) -> Iterator[None]:
        with self:
            if self.ledger.is_wanted:
                host_draws.install(self, self.ledger)
            if self.conditions.widened:
                host_widening.install(self)
            for name, modules in FRAMEWORKS.items():
                self.callback(when_imported(modules, partial(self._install, name)))
            yield

    def note_format(self, name: str) -> None:
        """Training passes some of its numbers through this format."""
        if name in DTYPES:
            self._formats.add(name)

    def lowered(self, loss_scale: float) -> float:
        """What a dynamic loss scale is to begin at."""
        self._loss_scale = loss_scale / 2**self.conditions.halvings
        return self._loss_scale

    def growth_interval(self, given: int) -> int:
        """A scale that has been lowered stays so, or it would overflow again."""
        return NEVER if self.conditions.halvings else given

    def note_loss_scale(self, loss_scale: float) -> None:
        """It falls whenever an overflow cancels an update."""
        self._overflows += loss_scale < self._loss_scale < math.inf
        self._loss_scale = loss_scale

    def after_each_step(self, read: Callable[[], object]) -> None:
        """For what compiled code can only leave in a variable."""
        self._after_step.append(read)

    def end_step(self) -> None:
        for read in self._after_step:
            read()

    def completed(self, seen: Recording) -> Recording:
        formats = sorted((DTYPES[name] for name in self._formats), key=lambda own: own.bits)
        return replace(
            seen,
            narrowest=next(iter(formats), None),
            overflows=self._overflows,
            masks=self.ledger.masks,
            masks_repeat_at=self.ledger.masks_repeat_at,
            draws=self.ledger.draws(self._recorder.own_sizes),
        )

    def _install(self, framework: str) -> None:
        """The first to be installed is the nearest to the framework."""
        widened = self.conditions.widened
        is_untouched = self.conditions.draws_masks and not widened  # as the first saved runs were
        for job in ["widening"] * widened + ["randomness"] * (not is_untouched) + ["formats"]:
            try:
                import_module(f"lockstep.recording.adapters.{framework}_{job}").install(self)
            except (ImportError, AttributeError) as error:
                # Another release may lack a private hook. That must not cost the run as written.
                if widened:
                    raise
                warnings.warn(
                    f"Lockstep cannot follow this {framework}'s {job}: {error}", stacklevel=1
                )
