"""Following a user's generator with the recorder, and watching it for what it does not yield."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from lockstep.recording.arithmetic.control import Control
from lockstep.recording.plan import Step
from lockstep.recording.recorder import Recorder, drain
from lockstep.recording.tensors import shape_of, to_array, widened
from lockstep.recording.tracing.tracer import Tracer
from lockstep.recording.trees import as_given, flattened, with_arrays
from lockstep.recording.values import Opening, Recording, Settings, Use
from lockstep.recording.watch import Watch
from lockstep_spec import Array, InputError, Problem, Recipe, Steps, Train

CONTRACT = "`yield loss, {'weights': w, 'bias': b}` once per update"


def record_generator(
    train: Train, problem: Problem, recipe: Recipe, recorder: Recorder
) -> Recording:
    plan = recorder.plan
    if plan.conditions.widened:  # code that uses no framework can only follow these
        problem, recipe = with_arrays(problem, widened), replace(recipe, dtype="float64")
    latest: list[Step] = []
    settings: list[list[Settings]] = []

    def keep(step: Step) -> dict[str, Array]:
        latest[:] = [step]
        settings.append(step.optimizers)
        return {}

    control = Control(recorder)
    watch = Watch(
        keep,
        surveys=plan.survey,
        compiles=plan.compiles,
        wants_gradients=True,
        wants_raw_gradients=plan.inquiry is not None,
    )
    # A generator may train first and yield afterwards. Until it yields, only its updates count.
    tracer = Tracer(plan.inquiry, lambda: 1 + (recorder.steps or watch.steps))

    def steps() -> Iterator[Step]:
        twins: dict[str, str] = {}
        given = as_given(recorder.steerer.problem(problem))
        for number, (loss, tensors) in enumerate(checked(train(given, recipe)), start=1):
            watch.end_step()
            control.end_step()
            update = latest.pop() if latest and watch.steps == number else Step(None, {})
            if number == 1:
                twins = _twins(tensors, update.tensors)
                recorder.opening = _opening(watch.opening, tensors, twins, plan.survey)
            gradients, raw = (
                {name: seen[twin] for name, twin in twins.items() if twin in seen}
                for seen in (update.gradients, update.raw_gradients)
            )
            optimizers = next(iter(settings[number - 1 : number]), [])
            yield Step(loss, tensors, gradients, optimizers, raw_gradients=raw)

    with ExitStack() as stack:
        if not plan.shapes:  # logistic regression is judged as it is written
            stack.enter_context(control.applied())
            stack.enter_context(watch.watching() if plan.notes_updates else nullcontext())
        stack.enter_context(tracer.applied())
        return replace(control.completed(drain(recorder, steps())), trace=tracer.finish())


def checked(steps: object) -> Steps:
    """A user's steps, each of which must be a loss and a mapping of tensors."""
    if not isinstance(steps, Iterable) or isinstance(steps, tuple | Mapping):
        raise InputError(f"The function returned {type(steps).__name__}. It must {CONTRACT}.")
    for number, step in enumerate(steps, start=1):
        match step:
            case (loss, Mapping() as tree) if loss is not None and (tensors := flattened(tree)):
                yield loss, tensors
            case _:
                raise InputError(
                    f"Step {number} yielded {step!r:.80}. The function must {CONTRACT}."
                )


def _twins(yielded: Mapping[str, Any], watched: Mapping[str, Any]) -> dict[str, str]:
    """For each yielded tensor, the one that an adapter has seen with the same values."""

    def content(tensor: Any) -> tuple[tuple[int, ...], int]:
        return tuple(shape_of(tensor)), hash(to_array(tensor).tobytes())

    by_content: dict[object, list[str]] = {}
    for name, tensor in watched.items():
        by_content.setdefault(content(tensor), []).append(name)

    def likeness(name: str, other: str) -> float:
        """Among tensors of zeros or ones: the same memory, or else the same end of the name."""
        if _address(yielded[name]) == _address(watched[other]):
            return np.inf
        return max(n for n in range(len(name) + 1) if other.endswith(name[len(name) - n :]))

    twins = {}
    for name, tensor in yielded.items() if watched else ():
        candidates = by_content.get(content(tensor), [])
        best = max((likeness(name, other) for other in candidates), default=0)
        if len(chosen := [k for k in candidates if likeness(name, k) == best]) == 1:
            twins[name] = chosen[0]
    return twins


def _address(tensor: Any) -> int:
    return tensor.data_ptr() if hasattr(tensor, "data_ptr") else id(tensor)


def _opening(
    watched: Opening, yielded: Mapping[str, Any], twins: Mapping[str, str], survey: bool
) -> Opening:
    """A survey is run at a vanishing rate, so where no adapter saw a start, the yield is it."""
    start = {name: watched.start[twin] for name, twin in twins.items() if twin in watched.start}
    if not survey:
        return Opening(start)
    uses = {}
    for place, name in enumerate(yielded):
        layer, _, role = name.replace("/", ".").rpartition(".")
        uses[name] = watched.uses.get(twins.get(name, ""), Use(layer or name, role, place))
    start = {name: np.array(to_array(tensor)) for name, tensor in yielded.items()} | start
    return replace(watched, start=start, uses=uses)
