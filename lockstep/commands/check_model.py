"""`lockstep check --reference`: judge a port of any model against the user's own reference."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lockstep.checking.measured.causes import diagnose
from lockstep.checking.measured.lengths import Lengths
from lockstep.checking.measured.spread import LAST_BIT, REPEAT, Spread
from lockstep.checking.measured.verdict import described, judge
from lockstep.commands.setting import port_name
from lockstep.options import Options
from lockstep.recording.formats import FLOAT32
from lockstep.results import Result, outcome_of
from lockstep.running import targets
from lockstep.running.launcher import launching
from lockstep.running.requests import Load, Setup
from lockstep.running.side import Side, both
from lockstep.running.targets import InFile, Target
from lockstep.storage.files import PathLike
from lockstep.storage.runs import load_model_run, save_model_run
from lockstep_spec import InputError, Problem, Recipe, WorkerError

MOST_STEPS = 1_000_000
NOT_IN_THE_FORWARD_PASS = {"initial-values", "loss-after-update", "loss-scale"}


def check_model(
    port: object, reference: object, data: object, options: Options, save: PathLike | None
) -> Result:
    pythons, devices = options.running.sides(["port", "reference"])
    train, setup = _reference_functions(reference, data, options)
    target = targets.describe(port)
    command = options.command("check", port_name(port), reference=port_name(reference))
    try:
        with launching(pythons, devices, options.time_limit()) as launch:
            known = launch.port("reference", train)
            set_up = partial(_set_up, known, setup or data)
            candidate: Side | Lengths
            if target:  # the port imports its framework while the reference does
                candidate = launch.port("port", target)
                load = partial(candidate.ask, Load(target))
                problem, recipe = both(set_up, load)[0]
            else:
                problem, _ = set_up()
                saved, recipe = load_model_run(Path(str(port)), problem)
                candidate = Lengths(saved)
            recipe = options.recipe(recipe)
            result, recordings = judge_model(
                candidate, known, problem, recipe, options.training.dtype
            )
            if save is not None:
                for name, own in recordings.items():
                    save_model_run(
                        Path(save, f"{name}.csv"), own.run, own.format, problem, recipe, [port]
                    )
    except WorkerError as error:
        return Result(verdict="error", message=str(error), command=command)
    return replace(result, command=command)


def _set_up(reference: Side, source: Any) -> tuple[Problem, Recipe]:
    """From the user's own `Problem`, or else from the `setup` function that `source` describes."""
    if isinstance(source, Problem):
        start = {name: np.asarray(value) for name, value in source.start.items()}
        return Problem(np.asarray(source.features), np.asarray(source.labels), start), Recipe()
    problem, recipe = reference.ask(Setup(source))
    return problem, recipe


def judge_model(
    port: Side | Lengths, reference: Side, problem: Problem, recipe: Recipe, dtype: str | None
) -> tuple[Result, dict[str, Lengths]]:
    """Run the reference, then its nudged re-runs beside the port, and judge."""
    base = Lengths.of(reference, problem, recipe, MOST_STEPS + 1)
    _require_usable(base)
    spread = Spread(reference, problem, recipe, base, base.format)

    def measure(spread: Spread) -> Spread:
        for nudge in REPEAT, LAST_BIT:
            spread.measure(nudge, len(base))
        return spread

    side = port if isinstance(port, Side) else None
    if isinstance(port, Side):
        run = partial(Lengths.of, port, problem, recipe, len(base) + 1)
        own, spread = both(run, partial(measure, spread))
    else:
        own, spread = port, measure(spread)
    # As for logistic regression: a float32 port is judged as one unless --dtype says otherwise.
    if own.format.bits <= FLOAT32.bits < base.format.bits and dtype != "float64":
        spread = measure(Spread(reference, problem, recipe, base, FLOAT32))

    judgement = judge(own, spread)
    diagnoses = (
        diagnose(own, side, spread, judgement) if judgement.finding.verdict == "mismatch" else []
    )
    finding = replace(judgement.finding, causes=[diagnosis.id for diagnosis in diagnoses])
    result = Result(
        **outcome_of(finding),
        diagnoses=diagnoses,
        recipe=recipe,
        runs={"port": finding, "reference": described("reference", base)},
        cases=[replace(finding, name="setup")],
        power_through_step=judgement.power_through_step,
        fault_in=judgement.fault_in if NOT_IN_THE_FORWARD_PASS.isdisjoint(finding.causes) else None,
        tensors=judgement.tensors,
        parameter_names=[f"‖{name}‖" for name in base.shapes],
    )
    return result, {"port": own, "reference": base}


def _reference_functions(
    reference: object, data: object, options: Options
) -> tuple[Target, Target | None]:
    """The reference's `train` and `setup`. With a `Problem` as the data, no `setup` is needed."""
    unusable = options.given().keys() & {
        "target",
        "features",
        "standardize",
        "init_weights",
        "init_bias",
        "init_seed",
    }
    if unusable or not (data is None or isinstance(data, Problem)):
        raise InputError("With --reference, the data and the start come from that file's setup().")
    train = targets.describe(getattr(reference, "train", reference))
    if train is None:
        raise InputError(
            f"--reference takes a Python file that defines train and setup, not {reference}."
        )
    if isinstance(train, InFile):
        return train, replace(train, function="setup") if data is None else None
    setup = getattr(reference, "setup", None) or getattr(reference, "__globals__", {}).get("setup")
    if setup is None and data is None:
        raise InputError(
            "The reference has no setup(). Define one beside train, or pass a Problem."
        )
    return train, targets.describe(setup) if data is None else None


def _require_usable(base: Lengths) -> None:
    if base.run.error:
        raise WorkerError(base.run.error)
    if base.run.odd_step:
        raise WorkerError(
            f"At step {len(base) + 1} the reference yields a loss that is not one number, or "
            "other names or shapes than before."
        )
    if not 0 < len(base) <= MOST_STEPS:
        raise WorkerError(f"The reference must yield from 1 to {MOST_STEPS:,} steps.")
