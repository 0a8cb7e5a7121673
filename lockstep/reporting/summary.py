"""What a result says, as words and tables. The terminal and the page lay out the same summary."""

from dataclasses import replace
from functools import singledispatch

from lockstep.fitting.results import Fit, Predictions
from lockstep.reporting.verdict import summarise_verdict
from lockstep.reporting.words import Grid, Summary, described, percent, recipe_words
from lockstep.results import Benchmark, Recorded, Timing, Tour


@singledispatch
def summarise(result: object) -> Summary:
    raise TypeError(type(result))


summarise.register(summarise_verdict)

COEFFICIENTS_SHOWN = 100  # in the terminal. JSON and the model file have them all.


@summarise.register
def _fit(fit: Fit) -> Summary:
    errors = fit.standard_errors or {}
    terms: list[tuple[str, float, float | None, float | None]]
    terms = [("(intercept)", fit.intercept, fit.intercept_standard_error, None)]
    terms += [
        (n, value, errors.get(n), fit.odds_ratios[n]) for n, value in fit.coefficients.items()
    ]
    rows = [
        [
            name,
            f"{value:.9g}",
            *([f"{error:.6g}", f"{value / error:.2f}"] if error else ["", ""]),
            "" if odds is None else f"{odds:.6g}",
        ]
        for name, value, error, odds in terms
    ]
    how = "Newton's method" + f", l2 {fit.l2:g}" * bool(fit.l2)
    how = recipe_words(fit.recipe) if fit.recipe else how
    setting = f"{how}; {fit.version} on {fit.device}, {fit.dtype}"
    majority = f"against {percent(fit.majority_accuracy)} for always the more frequent class"
    said = [
        ("log-likelihood", f"{fit.log_likelihood:.10g}"),
        ("accuracy", f"{percent(fit.accuracy)}, {majority}"),
    ]
    if baselines := [f"{c.name}={c.levels[0]}" for c in fit.model.encoding.columns if c.levels]:
        said.append(("baseline levels", ", ".join(baselines)))
    if not errors:
        said.append(("", "Only a converged, unpenalised cross-entropy fit has standard errors."))
    if fit.saved_to:
        said.append(("saved", fit.saved_to))
    return Summary(
        [*described(fit.data), setting],
        [
            Grid(
                "Coefficients, in the data's units",
                ["", "coefficient", "standard error", "z", "odds ratio"],
                rows,
                terminal_rows=COEFFICIENTS_SHOWN,
            )
        ],
        "match" if fit.converged else "inconclusive",
        f"{'converged' if fit.converged else 'not converged'} after {fit.steps:,} steps",
        said,
    )


@summarise.register
def _predictions(result: Predictions) -> Summary:
    scores = (
        [("accuracy", f"{result.accuracy:.4f}"), ("log-loss", f"{result.log_loss:.6g}")]
        if result.accuracy is not None
        else []
    )
    return Summary(
        described(result.data), [], "match", f"predicted {result.data.rows:,} rows", scores
    )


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


@summarise.register
def _tour(result: Tour) -> Summary:
    said = [(name, f"{why}, so its column is absent.") for name, why in result.absent.items()]
    return Summary([], [], "match", f"wrote {result.output}", said)


@summarise.register
def _recorded(result: Recorded) -> Summary:
    if result.output is None:
        return Summary([], [], "match", "ran along with the first worker, which stores the run")
    setting = (
        f"{result.steps:,} steps of {result.tensors:,} tensors; {result.version} on {result.device}"
    )
    sides = f"{result.output} PORT" if result.can_be_reference else f"REFERENCE {result.output}"
    return Summary(
        [setting], [], "match", f"wrote {result.output}", [("to compare", f"lockstep diff {sides}")]
    )
