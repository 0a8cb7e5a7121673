"""Following a script's steps with the recorder, and steering them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from lockstep.recording.arithmetic.control import Control
from lockstep.recording.plan import Step
from lockstep.recording.recorder import Recorder, require_size
from lockstep.recording.tensors import quantities_of, shape_of
from lockstep.recording.tracing.tracer import Tracer
from lockstep.recording.values import Recording
from lockstep.recording.watch import Watch
from lockstep_spec import Array, InputError, LockstepError

WRITTEN_WITHIN = 0.01  # of a tensor's length: more than a cast to bfloat16 changes it
NO_UPDATE = (
    "The script ended without an update that Lockstep can see. It sees torch.optim optimizers, "
    "Keras 3 optimizers on TensorFlow, and optax.apply_updates, in the script's own process."
)
UNSEEN_UPDATES = (
    " Gradients were taken, so the updates are probably written by hand. `lockstep check "
    "--reference` judges such a loop."
)


class Follower:
    def __init__(
        self, recorder: Recorder, end: Callable[[Recording | LockstepError], NoReturn]
    ) -> None:
        self._recorder, self._end, plan = recorder, end, recorder.plan
        self._start = plan.start.read(1) if plan.start else {}
        self.control = Control(recorder)
        self.watch = Watch(
            self._on_step,
            surveys=plan.survey,
            compiles=plan.compiles,
            wants_gradients=plan.notes_updates,
            wants_raw_gradients=plan.inquiry is not None,
            in_script=True,
            wanted_start=recorder.as_own(recorder.steerer.start(self._start)),
            on_start=self._require_size,
            take_gradient=recorder.take_gradient,
            refuse=end,
        )
        self._tracer = Tracer(plan.inquiry, lambda: recorder.steps + 1)

    @contextmanager
    def following(self) -> Iterator[None]:
        with self.control.applied(), self.watch.watching(), self._tracer.applied():
            yield

    def script_ended(self) -> NoReturn:
        self.watch.end_step()
        if not self.watch.steps:
            self._end(InputError(NO_UPDATE + UNSEEN_UPDATES * bool(self.watch.backward_passes)))
        self._stop()

    def _on_step(self, step: Step) -> Mapping[str, Array]:
        self.control.end_step()
        try:
            if self.watch.steps == 1:
                self._open(step)
            pins = self._recorder.add(step)
        except LockstepError as error:
            self._end(error)
        if not self._recorder.wants_more:
            self._stop()
        return pins

    def _open(self, step: Step) -> None:
        recorder, watch = self._recorder, self.watch
        start = {name: values for name, values in watch.start.items() if name in step.tensors}
        recorder.opening = replace(watch.opening, start=start)
        recorder.describe(step.tensors)
        actual = recorder.as_reference(start)
        if missed := self._not_written(actual):
            raise InputError(
                f"Lockstep could not set the starting values of {missed[0]}, which the script "
                "makes or replaces too late. Have it load its weights before it makes its "
                "optimizer."
            )
        recorder.steerer.began(self._start, actual)
        if not recorder.plan.survey:  # each of these is as large as the model
            unpaired = {k: v for k, v in start.items() if k in recorder.unrecorded}
            recorder.opening = replace(recorder.opening, start=unpaired)
            self._start, watch.start, watch.wanted_start = {}, {}, {}

    def _not_written(self, actual: Mapping[str, Array]) -> list[str]:
        """A nudge must reach some tensor. Any other start must reach all."""
        steering, start = self._recorder.plan.steering, self._start
        if steering and steering.nudge:
            names = [tensor.name for tensor in steering.from_start]
            return names if all(np.array_equal(actual[k], start[k]) for k in names) else []
        apart = {k: np.linalg.norm(actual.get(k, np.inf) - start[k]) for k in start}
        return [k for k in start if apart[k] > WRITTEN_WITHIN * np.linalg.norm(start[k])]

    def _require_size(self, tensors: Mapping[str, Any]) -> None:
        try:
            require_size(quantities_of(tensors, {k: shape_of(v) for k, v in tensors.items()}))
        except LockstepError as error:
            self._end(error)

    def _stop(self) -> NoReturn:
        seen, watch = self.control.completed(self._recorder.finish()), self.watch
        seen = replace(seen, unwatched=watch.unwatched, changed_after=watch.changed_after)
        self._end(replace(seen, device=watch.device or seen.device, trace=self._tracer.finish()))
