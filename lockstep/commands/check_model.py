"""`lockstep check --reference`: judge a port of any model against the user's own reference."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from lockstep.commands.setting import port_name
from lockstep.data.saved_models import load_recording, save_recordings
from lockstep.files import PathLike
from lockstep.judging.any_model.causes import diagnose
from lockstep.judging.any_model.recording import Recording
from lockstep.judging.any_model.spread import Spread
from lockstep.judging.any_model.verdict import described, judge
from lockstep.judging.precision import DTYPES, FLOAT32
from lockstep.options import Options
from lockstep.results import Result, outcome_of
from lockstep.running import targets
from lockstep.running.side import Side, launching, together
from lockstep.running.wire import Message
from lockstep_spec import InputError, Problem, Recipe, WorkerError

MOST_STEPS = 1_000_000
NOT_IN_THE_FORWARD_PASS = {"initial-values", "loss-after-update", "loss-scale"}


def check_model(
    port: object, reference: object, data: object, options: Options, save: PathLike | None
) -> Result:
    pythons, devices = options.sides(["port", "reference"])
    train, setup = _reference_functions(reference, data, options)
    target = targets.describe(port)
    command = options.command("check", port_name(port), reference=port_name(reference))
    try:
        with launching(pythons, devices, options.time_limit()) as launch:
            known = launch.port("reference", train)
            side = target and launch.port("port", target)

            def set_up() -> tuple[Problem, Recipe]:
                if isinstance(data, Problem):
                    start = {name: np.asarray(value) for name, value in data.start.items()}
                    return Problem(
                        np.asarray(data.features), np.asarray(data.labels), start
                    ), options.recipe()
                answer = known.ask({"job": "setup", "target": setup})[0]
                recipe = options.recipe(Recipe(**answer.pop("recipe")))
                return Problem(**answer), recipe

            # The port imports its framework while the reference does.
            loading = [partial(side.ask, {"job": "load", "target": target})] if side else []
            problem, recipe = together([set_up, *loading])[0]  # type: ignore[misc]
            saved = (
                None
                if side
                else load_recording(Path(str(port)), problem, options, launch.scratch.path())
            )
            if saved:
                recipe = options.recipe(saved[1])
            result, recordings = judge_model(
                side or saved[0], known, problem, recipe, options.dtype
            )  # type: ignore[index]
            if save is not None:
                save_recordings(save, recordings, problem, recipe, inputs=[port])
    except WorkerError as error:
        return Result(verdict="error", message=str(error), command=command)
    return replace(result, command=command)


def judge_model(
    port: Side | Recording, reference: Side, problem: Problem, recipe: Recipe, dtype: str | None
) -> tuple[Result, dict[str, Recording]]:
    """Run the reference, then its nudged re-runs beside the port, and judge."""
    base = Recording.of(reference, problem, recipe, MOST_STEPS + 1)
    _require_usable(base)
    spread = Spread(reference, problem, recipe, base, base.format)

    def measure(spread: Spread) -> Spread:
        for last_bits in 0, 1:
            spread.measure(last_bits, len(base))
        return spread

    side = port if isinstance(port, Side) else None
    run = partial(Recording.of, side, problem, recipe, len(base) + 1) if side else lambda: port
    own = together([run, partial(measure, spread)])[0]
    assert isinstance(own, Recording)
    # As for logistic regression: a float32 port is judged as one unless --dtype says otherwise.
    wanted = DTYPES[dtype] if dtype else FLOAT32 if own.format.bits <= FLOAT32.bits else base.format
    if wanted.bits < base.format.bits:
        spread = measure(Spread(reference, problem, recipe, base, wanted))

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
) -> tuple[Message, Message | None]:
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
    if "file" in train:
        return train, train | {"function": "setup"}
    setup = getattr(reference, "setup", None) or getattr(reference, "__globals__", {}).get("setup")
    if setup is None and data is None:
        raise InputError(
            "The reference has no setup(). Define one beside train, or pass a Problem."
        )
    return train, targets.describe(setup) if data is None else None


def _require_usable(base: Recording) -> None:
    if base.run.error:
        raise WorkerError(base.run.error)
    if base.run.odd_shapes:
        raise WorkerError(
            f"At step {len(base) + 1} the reference yields a loss that is not one number, or "
            "other names or shapes than before."
        )
    if not 0 < len(base) <= MOST_STEPS:
        raise WorkerError(f"The reference must yield from 1 to {MOST_STEPS:,} steps.")
