"""The tour's figures, by the names that its template uses."""

from typing import Any

import numpy as np

from impl_numpy import model
from lockstep.reporting.figures import figures
from lockstep.reporting.plots import (
    BLUE,
    INK,
    RED,
    RUN_LINES,
    Figure,
    Json,
    Plane,
    animated,
    axes,
    curve,
    dots,
    numbers,
    rule,
)
from lockstep.results import Result
from lockstep.touring.facts import GIVEN, QUERIES, Facts, three_losses
from lockstep_spec import Array

FIRST, SECOND = {"color": BLUE, "width": 2.5}, {"color": RED, "width": 2.5, "dash": "dash"}
LIFT = 0.015  # of the surface's height, so that the path is not drawn half inside it
BLUES = [[0, "#eef6fb"], [1, "#4d9fd1"]]


def pictures(facts: Facts, parabola: Array, bowl: Array) -> dict[str, Figure]:
    plane = Plane(facts.case.problem.features, facts.case.problem.labels)
    paths = {name: facts.path(facts.training, name) for name in facts.training.runs}
    path, steps = paths["numpy"], np.arange(len(paths["numpy"]))
    losses, errors, *_ = figures(facts.training)
    asked = dots(QUERIES[:, 0], QUERIES[:, 1], "asked", color=INK, symbol="star", size=14)
    given = [
        plane.heat(GIVEN),
        plane.boundary(GIVEN, "p = 0.5", {"color": INK, "width": 2}),
        *plane.points(),
        asked,
    ]
    both = [
        curve(
            steps,
            [facts.right(p) for p in facts.path(result)],
            result.recipe.loss,
            line,
            mode="lines+markers",
        )
        for result, line in ((facts.training, FIRST), (facts.squared, SECOND))
        if result.recipe
    ]
    right = axes(
        "updates made", "points classed rightly", y_axis={"range": [0, facts.case.n_rows + 1]}
    )
    return {
        "points": Figure("The 17 points.", plane.points(), plane.layout(), height=400),
        "prediction": Figure(
            "What the given weights make of the plane.", given, plane.layout(), height=400
        ),
        "sigmoid": _sigmoid(),
        "staircase": _staircase(facts),
        "parabola": _parabola(parabola[:, 0]),
        "bowl": _bowl(bowl),
        "logarithm": _logarithm(),
        "breakdown": _breakdown(),
        "losses": losses,
        "accuracy": Figure("Accuracy along the way.", both[:1], right | {"showlegend": False}),
        "boundary": plane.training(
            "The boundary moves. Drag the slider, or press play.", paths, range(len(path)), 0
        ),
        "surface": _surface(
            facts, facts.training, "The descent on the cross-entropy. Drag to turn it."
        ),
        "plateau": _surface(facts, facts.squared, "The squared loss: the run stays on a plateau."),
        "race": Figure("The same start and rate, under both losses.", both, right),
        "errors": errors,
    }


def _sigmoid() -> Figure:
    z = np.linspace(-8, 8, 161)
    p = model.sigmoid(z)
    curves = [curve(z, p, "σ(z)", FIRST), curve(z, p * (1 - p), "σ′(z)", SECOND)]
    return Figure("The sigmoid and its derivative.", curves, axes("logit z", ""))


def _staircase(facts: Facts) -> Figure:
    first = np.linspace(-6, 8, 281)
    along = [np.array([w, *GIVEN[1:]]) for w in first]
    wrong = [1 - facts.right(p) / facts.case.n_rows for p in along]
    curves = [
        curve(first, [facts.loss(p) for p in along], "cross-entropy", FIRST),
        curve(first, wrong, "share classed wrongly", {"color": RED, "width": 2.5, "shape": "hv"}),
    ]
    layout = axes("w₁", "", y_axis={"range": [0, 1.5]})
    return Figure(
        "One weight varied, and the others held. Only the loss has a slope to follow.",
        curves,
        layout,
    )


def _trail(x: Array, y: Array, step: int) -> Json:
    sizes = [6] * step + [13]
    line = {"color": RED, "width": 1.5}
    return curve(
        x[: step + 1],
        y[: step + 1],
        "",
        line,
        mode="lines+markers",
        marker={"size": sizes, "opacity": 1},
        zorder=1,
    )


def _parabola(path: Array) -> Figure:
    def height(x: Array) -> Array:
        return x**2 + 6 * x + 5

    x = np.linspace(-9, 7, 81)
    moving = {step: [_trail(path, height(path), step)] for step in range(len(path))}
    return animated(
        "Descent on x² + 6x + 5.", [curve(x, height(x))], moving, axes("x", "f(x)"), len(path) - 1
    )


def _bowl(path: Array) -> Figure:
    x = np.linspace(-4, 4, 41)
    heights = numbers(x[:, None] ** 2 + x**2, 4)
    contours = {
        "type": "contour",
        "x": numbers(x),
        "y": numbers(x),
        "z": heights,
        "colorscale": BLUES,
    }
    contours |= {"showscale": False, "line": {"color": "white"}, "hoverinfo": "skip"}
    moving = {step: [_trail(path[:, 0], path[:, 1], step)] for step in range(len(path))}
    square: dict[str, Any] = {"range": [-4, 4], "constrain": "domain"}
    layout = axes("x₁", "x₂", square, square | {"scaleanchor": "x"})
    return animated(
        "Descent on x₁² + x₂², seen from above.", [contours], moving, layout, len(path) - 1
    )


def _logarithm() -> Figure:
    z = np.linspace(-7, 7, 141)
    losses = model.cross_entropy(z, np.ones_like(z))[0]
    layout = axes("probability given to the true class", "loss")
    return Figure(
        "−log p grows without limit as p nears 0.", [curve(model.sigmoid(z), losses)], layout
    )


def _breakdown() -> Figure:
    z = np.linspace(-120, 120, 961)
    losses = three_losses(z, z < 0)
    curves = [
        curve(z, own, name, line)
        for (name, own), line in zip(losses.items(), RUN_LINES, strict=True)
    ]
    broken = {name: z[~np.isfinite(own)] for name, own in losses.items()}
    ends = [
        rule("x", float(broken["half-stable"].max()), "half-stable ends"),
        rule("x", float(broken["naive"][broken["naive"] > 0].min()), "naive ends"),
    ]
    return Figure(
        "The loss of a wrong answer, in float32.", curves, axes("logit z", "loss", shapes=ends)
    )


def _surface(facts: Facts, result: Result, caption: str) -> Figure:
    """The loss over both weights, with the bias held where the cross-entropy run leaves it."""
    assert result.recipe
    loss, bias = result.recipe.loss, facts.path(facts.training)[-1, 2]

    def height(w1: float, w2: float) -> float:
        return facts.loss(np.array([w1, w2, bias]), loss)

    def hover(field: str) -> str:
        return f"w₁ %{{x:.2f}}<br>w₂ %{{y:.2f}}<br>loss %{{{field}:.3f}}<extra></extra>"

    first, second = np.linspace(-15, 20, 45), np.linspace(-15, 35, 45)
    heights = np.array([[height(w1, w2) for w1 in first] for w2 in second])
    surface = {
        "type": "surface",
        "x": numbers(first),
        "y": numbers(second),
        "z": numbers(heights, 4),
    }
    surface |= {"colorscale": BLUES, "showscale": False, "hovertemplate": hover("z")}
    w1, w2, _ = facts.path(result).T
    losses = np.array(list(map(height, w1, w2)))
    lifted = losses + LIFT * heights.max()
    trail = curve(
        w1,
        w2,
        "",
        {"color": RED, "width": 5},
        type="scatter3d",
        z=numbers(lifted),
        customdata=numbers(losses),
        hovertemplate=hover("customdata"),
        mode="lines+markers",
        marker={"size": 4, "color": RED},
    )
    scene: Json = {
        f"{axis}axis": {"title": {"text": title}, "nticks": 4}
        for axis, title in zip("xyz", ("w₁", "w₂", "loss"), strict=True)
    }
    scene |= {
        "camera": {"eye": {"x": 1.75, "y": -1.45, "z": 1.0}, "center": {"z": -0.15}},
        "dragmode": "turntable",
    }
    scene |= {"aspectmode": "manual", "aspectratio": {"x": 1, "y": 1, "z": 0.7}}
    return Figure(caption, [surface, trail], axes("", "", scene=scene), height=400)
