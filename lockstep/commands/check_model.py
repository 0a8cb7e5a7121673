"""`lockstep check --reference`: judge a port of any model against the user's own reference."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from lockstep.checking.measured.generators import judge_model
from lockstep.checking.measured.trials import as_reference
from lockstep.checking.precision import held_in
from lockstep.commands.setting import port_name
from lockstep.findings import Failure
from lockstep.options import Options
from lockstep.recording.plan import Conditions
from lockstep.recording.trees import FlatProblem
from lockstep.recording.values import Recording
from lockstep.results import Result
from lockstep.running import targets
from lockstep.running.launcher import launching
from lockstep.running.requests import Load, Setup
from lockstep.running.side import Side, both
from lockstep.running.subjects import Generator
from lockstep.running.targets import InFile, Target
from lockstep.storage.files import PathLike
from lockstep.storage.runs import load_model_run, save_model_run, steps_to_judge
from lockstep_spec import InputError, Problem, Recipe, WorkerError


def check_model(
    port: object,
    reference: object,
    data: object,
    options: Options,
    dtype: str | None,
    save: PathLike | None,
) -> Result:
    pythons, devices = options.running.sides(["port", "reference"])
    train, source = _reference_functions(reference, data)
    target, steps = targets.describe(port), options.running.steps
    command = options.command("check", port_name(port), reference=port_name(reference), dtype=dtype)
    conditions = Conditions()
    try:
        with launching(pythons, devices, options.time_limit()) as launch:
            side = launch.port("reference", train, options.recipe().device)
            candidate: Side | Recording
            if target:  # the port imports its framework while the reference does
                candidate = launch.port("port", target, options.recipe().device)
                load = partial(candidate.ask, Load(target))
                problem, recipe = both(partial(_set_up, side, source), load)[0]
            else:
                problem, _ = _set_up(side, source)
                candidate, recipe, saved_steps, conditions = load_model_run(
                    Path(str(port)), problem
                )
                steps = steps_to_judge(steps, saved_steps)
            recipe = options.recipe(recipe)
            standard = as_reference(Generator(side, problem, recipe, conditions=conditions), steps)
            result, runs = judge_model(candidate, standard, dtype)
    except WorkerError as error:
        return Result(Failure(), str(error), command=command)
    if save is not None:
        for name, own in runs.items():
            trace = Path(save, f"{name}.csv")
            save_model_run(trace, own, held_in([own]), problem, recipe, steps, conditions, [port])
    return replace(result, command=command)


def _set_up(reference: Side, source: Problem | Target) -> tuple[Problem, Recipe]:
    if isinstance(source, Problem):
        return FlatProblem.of(source), Recipe()
    return reference.ask(Setup(source))


def _reference_functions(reference: object, data: object) -> tuple[Target, Problem | Target]:
    """The reference's `train`, and its `setup` or else the `Problem` that was given."""
    if not (data is None or isinstance(data, Problem)):
        raise InputError("With --reference, the data and the start come from that file's setup().")
    train = targets.describe(getattr(reference, "train", reference))
    if train is None:
        raise InputError(
            f"--reference takes a Python file that defines train and setup, not {reference}."
        )
    if data is not None:
        return train, data
    if isinstance(train, InFile):
        return train, replace(train, function="setup")
    setup = getattr(reference, "setup", None) or getattr(reference, "__globals__", {}).get("setup")
    if setup is None:
        raise InputError(
            "The reference has no setup(). Define one beside train, or pass a Problem."
        )
    return train, targets.describe_function(setup)
