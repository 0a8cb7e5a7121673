"""`lockstep bench`: time each backend, mode, device and dtype. Only audited runs get a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lockstep.cases import Case, case_under, generated
from lockstep.checking.logistic.examination import examine_with_probes, observe, sum_up
from lockstep.commands.setting import backend_names, path_of
from lockstep.findings import GRAVEST_FIRST
from lockstep.options import BACKENDS, Options, refuse
from lockstep.reporting import deliver, reporting_errors
from lockstep.results import Benchmark, Timing
from lockstep.running.bandwidth import seconds_to_read
from lockstep.running.launcher import launching
from lockstep.storage.files import PathLike, protect
from lockstep.tables.loading import load
from lockstep_spec import InputError

GENERATED_SHAPE = 200_000, 100  # too large for a cache, and still done in seconds


@reporting_errors
def bench(
    data: object = None,
    *,
    backends: str | Sequence[str] = BACKENDS,
    report: PathLike | None = None,
    **options: Any,
) -> Benchmark:
    """Time training, one run at a time, on `data` or else on generated rows.

    Both modes, both dtypes and each device at hand are timed, unless an option names one. The
    other keywords are the command's options: see `lockstep.options.Options`.
    """
    settings = Options.of(options)
    names = backend_names(backends, settings)
    refuse({"steps": settings.running.steps}, "to bench. Use --epochs")
    protect([data], [report])
    dataset = load(generated(*GENERATED_SHAPE, "float64") if data is None else data, settings)
    dataset = replace(dataset, source="generated") if data is None else dataset
    problem = dataset.problem(settings.columns.standardize)
    asked = settings.training
    timings: list[Timing] = []
    for dtype in [asked.dtype] if asked.dtype else ["float64", "float32"]:
        case = case_under(settings.updated(dtype=dtype), "data", problem)
        if case.steps < 2:
            raise InputError("Timing needs two steps or more, since the first one warms up.")
        one_pass = seconds_to_read(case.problem.features)
        for name in names:
            for mode in [asked.mode] if asked.mode else ["eager", "compiled"]:
                timings += _timings(name, case, settings.updated(mode=mode), names, one_pass)
    verdicts = {timing.verdict for timing in timings}
    result = Benchmark(
        verdict=next(verdict for verdict in GRAVEST_FIRST if verdict in verdicts),
        runs=sorted(timings, key=lambda timing: names.index(timing.backend)),
        bytes_per_second=case.problem.features.nbytes / one_pass,
        recipe=case.recipe,
        data=dataset.understood(),
        command=settings.command("bench", path_of(data), backends=names),
    )
    return deliver(result, report)


def _timings(
    name: str, case: Case, options: Options, names: list[str], one_pass: float
) -> Iterator[Timing]:
    """On the device that the recipe picks and, where `auto` picked a GPU, on the CPU as well."""
    pythons, devices = options.running.sides(names)
    own = Options.of({"mode": options.training.mode, "device": devices.get(name)})
    recipe = own.recipe(case.recipe)
    case = replace(case, recipe=recipe)
    with launching(pythons, {}, options.time_limit(case.problem.features.size)) as launch:
        side = launch.backend(name, recipe.workers)
        warm_up = observe(side, case)
        audits = {} if warm_up.error else examine_with_probes(side, case, recipe.dtype)
    timing = Timing(
        name,
        recipe.mode,
        warm_up.device or recipe.device,
        recipe.dtype,
        "error",
        warm_up.error or "",
    )
    if audits:
        outcome, run = sum_up(audits), next(iter(audits)).recording
        timing = replace(timing, verdict=outcome.verdict, message=outcome.message)
    if timing.verdict == "match":
        epoch = (run.seconds - run.first_seconds) / (case.steps - 1) * case.steps / recipe.epochs
        timing = replace(
            timing,
            seconds_per_epoch=epoch,
            compile_seconds=max(0, warm_up.seconds - run.seconds),
            peak_bytes=run.peak_bytes,
            bandwidth_share=one_pass / epoch if run.device == "cpu" else None,
        )
    yield timing
    if recipe.device == "auto" and warm_up.device not in (None, "cpu"):
        on_cpu = replace(case, recipe=replace(recipe, device="cpu"))
        yield from _timings(name, on_cpu, options.updated(device=None), names, one_pass)
