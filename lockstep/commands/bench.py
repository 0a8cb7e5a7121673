"""`lockstep bench`: time each backend, mode, device and dtype. Only audited runs get a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lockstep.cases import Case, generated
from lockstep.commands.setting import backend_names, path_of
from lockstep.data.dataset import load
from lockstep.files import PathLike, protect
from lockstep.judging.examination import examine_with_probes, observe, sum_up
from lockstep.options import Options
from lockstep.reporting import deliver
from lockstep.reporting.summary import Grid, Summary, described, percent, recipe_words, summarise
from lockstep.results import Record, Shown, Understood, Verdict
from lockstep.running.bandwidth import seconds_to_read
from lockstep.running.side import launching
from lockstep.running.targets import BACKENDS
from lockstep_spec import InputError, Recipe

GENERATED_SHAPE = 200_000, 100


@dataclass(frozen=True)
class Timing(Record):
    backend: str
    mode: str
    device: str
    dtype: str
    verdict: Verdict
    message: str = ""
    seconds_per_epoch: float | None = None
    compile_seconds: float | None = None
    """How much longer the first run took than the second: compiling, and other warming up."""
    peak_bytes: int | None = None
    """Of the largest worker process, with its framework and its data."""
    bandwidth_share: float | None = None
    """The time of one pass over the data, over that of an epoch. For the CPU only."""


@dataclass(frozen=True)
class Benchmark(Shown):
    verdict: Verdict
    runs: list[Timing]
    bytes_per_second: float
    recipe: Recipe
    data: Understood
    command: str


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
    protect([data], [report])
    dataset = load(generated(*GENERATED_SHAPE, "float64") if data is None else data, settings)
    dataset = replace(dataset, source="generated") if data is None else dataset
    problem = dataset.problem(settings.standardize)
    timings: list[Timing] = []
    for dtype in [settings.dtype] if settings.dtype else ["float64", "float32"]:
        case = replace(settings, dtype=dtype).case("data", problem)
        if case.steps < 2:
            raise InputError("Timing needs two steps or more, since the first one warms up.")
        one_pass = seconds_to_read(case.problem.features)
        for name in names:
            for mode in [settings.mode] if settings.mode else ["eager", "compiled"]:
                timings += _timings(name, case, replace(settings, mode=mode), names, one_pass)
    verdicts = {timing.verdict for timing in timings}
    ranking: list[Verdict] = ["mismatch", "error", "inconclusive", "match"]
    result = Benchmark(
        verdict=next(verdict for verdict in ranking if verdict in verdicts),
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
    pythons, devices = options.sides(names)
    own = Options(mode=options.mode, device=devices.get(name))
    recipe = own.recipe(case.recipe)
    case = replace(case, recipe=recipe)
    with launching(pythons, {}, options.time_limit(case.problem.features.size)) as launch:
        side = launch.backend(name, recipe.workers)
        _, warm_up = observe(side, case)
        trials = [] if warm_up.error else examine_with_probes(side, case, recipe.dtype)
    timing = Timing(
        name,
        recipe.mode,
        warm_up.device or recipe.device,
        recipe.dtype,
        "error",
        warm_up.error or "",
    )
    if trials:
        outcome, run = sum_up(trials), trials[0].run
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
        yield from _timings(name, on_cpu, replace(options, device=None), names, one_pass)


@summarise.register
def _benchmark(result: Benchmark) -> Summary:
    def figures(run: Timing) -> list[str]:
        if run.seconds_per_epoch is None:
            return [run.verdict, "", "", ""]
        memory = "" if run.peak_bytes is None else f"{run.peak_bytes / 1e6:,.0f}"
        return [
            f"{1e3 * run.seconds_per_epoch:.4g}",
            f"{run.compile_seconds:.1f}",
            memory,
            percent(run.bandwidth_share),
        ]

    header = ["backend", "mode", "device", "dtype", "ms/epoch", "warm-up s", "peak MB", "bandwidth"]
    rows = [[run.backend, run.mode, run.device, run.dtype, *figures(run)] for run in result.runs]
    said = [
        (f"{r.backend}, {r.mode}, {r.dtype}", r.message)
        for r in result.runs
        if r.verdict != "match"
    ]
    rate = f"{result.bytes_per_second / 1e9:.1f} GB/s"
    said.append(("bandwidth", f"Shares are of {rate}, measured by reading this data once."))
    headline = "every timed run passed its audit" if result.verdict == "match" else result.verdict
    setting = [*described(result.data), recipe_words(replace(result.recipe, mode="eager"))]
    return Summary(setting, [Grid("Timings", header, rows)], result.verdict, headline, said)
