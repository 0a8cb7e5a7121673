"""The figures of each kind of result."""

from collections.abc import Iterator
from functools import singledispatch
from itertools import cycle

import numpy as np

from lockstep.fitting.results import Fit
from lockstep.reporting.mismatch_figures import mismatch_figures
from lockstep.reporting.plots import (
    BLUE,
    GREY,
    INK,
    MOST_STEPS,
    ORANGE,
    PALETTE,
    RUN_LINES,
    Figure,
    Json,
    Plane,
    axes,
    curve,
    dots,
    numbers,
    rule,
    thinned,
    wrapped,
)
from lockstep.results import Benchmark, Result, Run
from lockstep_spec import Array

MOST_FRAMES = 40  # each holds a heat map, so more would swell the page
MOST_COEFFICIENTS = 60  # two screens of them
NORMAL_95 = 1.959964  # the standard errors that a 95% interval reaches to each side
DIAGONAL = curve([0, 1], [0, 1], line={"color": GREY, "width": 1, "dash": "dash"}, hoverinfo="skip")


@singledispatch
def figures(result: object) -> Iterator[Figure]:
    return iter(())


@figures.register
def _parity(result: Result) -> Iterator[Figure]:
    runs = [run for run in result.runs.values() if run.losses]
    if not runs:
        return
    yield from mismatch_figures(result)
    wrong = result.first_divergence.step if result.first_divergence else None
    is_late = 2 * (wrong or 0) > max(len(run.losses) for run in runs)
    marks = [rule("x", wrong, "first wrong step", text_before=is_late)] if wrong else []
    styled = list(zip(runs, RUN_LINES, strict=False))

    def over_steps(values: Array, name: str, line: Json) -> Json:
        steps = thinned(len(values), MOST_STEPS, wrong)
        return curve(
            steps, values[steps - 1], name, line, mode="lines" if len(steps) > 1 else "markers"
        )

    losses = [over_steps(np.array(run.losses), run.name, line) for run, line in styled]
    yield Figure(
        "The loss before each update.",
        losses,
        axes("step", "loss", shapes=marks, hovermode="x unified"),
    )

    if audited := [
        (run, line) for run, line in styled if run.shares is not None and len(run.shares)
    ]:
        yield _errors(audited, wrong, marks)

    names = result.parameter_names or []
    shown = _telling_parameters(result, names)
    paths = [
        over_steps(
            run.parameters[:, i],
            "" if place else names[i],
            line | ({"color": INK, "width": 1.5} if place else {"color": colour, "width": 5}),
        )
        for place, (run, line) in enumerate(styled)
        for i, colour in zip(shown, PALETTE, strict=False)
        if run.parameters is not None and run.parameters.shape[1] == len(names)
    ]
    key = ", ".join(
        f"{run.name} {style}"
        for run, style in zip(runs, ("in colour", "dashed", "dotted"), strict=False)
    )
    some = f" ({len(shown)} of {len(names):,})" * (len(shown) < len(names))
    yield Figure(
        f"The parameters{some}: {key}.",
        paths,
        axes("step", "value", shapes=marks),
    )

    if result.points is not None and result.data:
        features, labels, start = result.points
        whole = {
            run.name: np.vstack([start, run.parameters])
            for run in runs
            if run.parameters is not None
        }
        steps = [0, *thinned(max(len(run.losses) for run in runs), MOST_FRAMES, wrong).tolist()]
        caption = f"Decision boundaries, over {runs[0].name}'s probabilities."
        yield Plane(features, labels, result.data.features).training(
            caption, whole, steps, min(wrong or steps[-1], steps[-1])
        )


def _telling_parameters(result: Result, names: list[str]) -> list[int]:
    """As many as there are colours. The wrong or weakest come first, and the bias next."""
    entry = result.wrong_value.entry if result.wrong_value else ""
    tensors = [f"‖{tensor.name}‖" for tensor in result.tensors]
    first = [name for name in names if name.startswith(f"{entry} (")] + tensors + ["bias"]
    places = {name: i for i, name in enumerate(names)}
    order = dict.fromkeys([*(places[name] for name in first if name in places), *range(len(names))])
    return sorted(list(order)[: len(PALETTE)])


def _errors(audited: list[tuple[Run, Json]], wrong: int | None, marks: list[Json]) -> Figure:
    traces = []
    for (run, line), symbol in zip(audited, cycle(["circle", "diamond", "x"]), strict=False):
        assert run.shares is not None
        steps = thinned(len(run.shares), MOST_STEPS, wrong)
        # Each point stands for the steps up to the next, so thinning hides no spike.
        shares = np.maximum.reduceat(run.shares, steps - 1).clip(1e-4, 1e18)
        marker = {"symbol": symbol, "size": 7 if len(steps) < 100 else 2}
        traces.append(
            curve(steps, shares, run.name, line | {"width": 2}, mode="lines+markers", marker=marker)
        )
    top = max(1, 1.2 * np.log10(max(max(trace["y"]) for trace in traces)) + 0.5)
    layout = axes(
        "step",
        "error / budget",
        y_axis={"type": "log", "range": [-4.3, top]},
        shapes=[*marks, rule("y", 1, "budget")],
    )
    return Figure(
        "Each step's largest error, against its budget.",
        traces,
        layout,
    )


def _coefficients(fit: Fit) -> Figure:
    """On a scale that all share, since their own units may differ by any factor."""
    values, names = np.array(list(fit.coefficients.values())), list(fit.coefficients)
    title, caption, marks = (
        "coefficient × spread",
        "Each coefficient, times its feature's spread",
        [],
    )
    if fit.standard_errors:
        sizes = values / list(fit.standard_errors.values())
        title, caption = "z", "Each coefficient in standard errors. Beyond the lines, p < 0.05"
        marks = [rule("x", NORMAL_95), rule("x", -NORMAL_95)]
    else:
        assert fit.spreads is not None
        sizes = values * fit.spreads
    shown = np.sort(np.argsort(-np.abs(sizes), kind="stable")[:MOST_COEFFICIENTS])
    caption += f" (the largest {len(shown)} of {len(names):,})" * (len(shown) < len(names))
    labels = [wrapped(names[i]) for i in shown]
    ticks = {"tickvals": list(range(len(shown))), "ticktext": labels, "zeroline": False}
    rows = ticks | {"range": [len(shown) - 0.5, -0.5]}
    lines = len(shown) * (1 + max(text.count("<br>") for text in labels))
    return Figure(
        f"{caption}.",
        [dots(sizes[shown], range(len(shown)), color=BLUE, size=8)],
        axes(title, "", {"rangemode": "tozero"}, rows, shapes=marks),
        height=max(340, 90 + 20 * lines),
    )


@figures.register
def _fit(fit: Fit) -> Iterator[Figure]:
    yield _coefficients(fit)

    negatives, positives, _ = filled = fit.histogram[:, fit.histogram[:2].any(axis=0)]
    if negatives.any() and positives.any():
        false, true = (
            np.append(0, np.cumsum(own[::-1]) / own.sum()) for own in (negatives, positives)
        )
        area = np.diff(false) @ (true[1:] + true[:-1]) / 2
        layout = axes("false positive rate", "true positive rate")
        yield Figure(
            f"The ROC curve on the training rows. Its area is {area:.3f}.",
            [DIAGONAL, curve(false, true)],
            layout,
        )

    rows = np.cumsum(negatives + positives)
    starts = np.unique(np.searchsorted(rows, np.arange(10) * rows[-1] / 10, "right"))
    negatives, positives, predicted = np.add.reduceat(filled, starts, axis=1)
    observed = curve(
        *(own / (negatives + positives) for own in (predicted, positives)), mode="lines+markers"
    )
    caption = "Calibration on the training rows, in tenths."
    yield Figure(
        caption, [DIAGONAL, observed], axes("predicted probability", "observed share of positives")
    )

    steps = thinned(len(fit.losses), MOST_STEPS)
    yield Figure(
        "The objective before each step.",
        [curve(steps, fit.losses[steps - 1])],
        axes("step", "loss"),
    )


@figures.register
def _benchmark(result: Benchmark) -> Iterator[Figure]:
    timed = [(run, run.seconds_per_epoch) for run in result.runs if run.seconds_per_epoch]
    bars = [
        {
            "type": "bar",
            "orientation": "h",
            "name": mode,
            "marker": {"color": colour},
            "y": [
                f"{run.backend}, {run.device}, {run.dtype}" for run, _ in timed if run.mode == mode
            ],
            "x": numbers([1e3 * seconds for run, seconds in timed if run.mode == mode], 4),
        }
        for mode, colour in (("eager", ORANGE), ("compiled", BLUE))
    ]
    layout = axes("milliseconds per epoch", "", y_axis={"autorange": "reversed"})
    yield Figure(
        "The time of an epoch. Shorter is better.", bars, layout, height=140 + 26 * len(timed)
    )
