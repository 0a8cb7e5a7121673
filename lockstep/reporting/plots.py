"""The few kinds of Plotly figure that both pages are made of, as the JSON that Plotly draws."""

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from impl_numpy import model
from lockstep_spec import Array

Json = dict[str, Any]

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, RED, GREEN, ORANGE, PINK, SKY = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#E69F00",
    "#CC79A7",
    "#56B4E9",
)
INK, GREY = "#1c2430", "#7a8494"
PALETTE = [BLUE, RED, GREEN, PINK, ORANGE, SKY]

# Runs that agree lie exactly on top of each other, so each is narrower and darker than the last.
RUN_LINES: list[Json] = [
    {"color": SKY, "width": 8},
    {"color": RED, "width": 3.5, "dash": "dash"},
    {"color": INK, "width": 1.5, "dash": "dot"},
]

LABEL_WIDTH = 30  # characters, which leave room for the plot on a phone
MOST_STEPS = 800  # about one per pixel
MOST_POINTS = 1500  # more would hide each other
GRID = 36  # cells along a heat map's side, which the browser smooths


@dataclass(frozen=True)
class Figure:
    caption: str
    data: list[Json]
    layout: Json
    frames: list[Json] = field(default_factory=list)
    height: int = 340
    first_frame: int = 0


def numbers(values: ArrayLike, digits: int = 10) -> Any:
    """Nested lists for JSON: short, and with null for what is not finite."""
    array = np.asarray(values, float)
    if array.ndim:
        return [numbers(item, digits) for item in array]
    return float(f"{array:.{digits}g}") if np.isfinite(array) else None


def thinned(steps: int, most: int, wrong: int | None = None) -> Array:
    """Step numbers, evenly spread. The first wrong step and its neighbours are always there."""
    near = np.arange(-1, 2) + (wrong or 0)
    return np.unique(np.append(np.linspace(1, steps, most).round(), near).clip(1, steps)).astype(
        int
    )


def label(text: str) -> str:
    """Plotly reads tags and entities in its labels, and users' names must stay text."""
    return html.escape(text, quote=False)


def wrapped(text: str) -> str:
    """A label on as many lines as it takes, since names may differ only at their ends."""
    lines = (text[first : first + LABEL_WIDTH] for first in range(0, len(text), LABEL_WIDTH))
    return "<br>".join(map(label, lines))


def curve(
    x: ArrayLike, y: ArrayLike, name: str = "", line: Json | None = None, **more: Any
) -> Json:
    trace = {"x": numbers(x), "y": numbers(y), "name": wrapped(name), "showlegend": bool(name)}
    return (
        trace
        | {"type": "scatter", "mode": "lines", "line": line or {"color": BLUE, "width": 2.5}}
        | more
    )


def dots(x: ArrayLike, y: ArrayLike, name: str = "", **marker: Any) -> Json:
    return curve(x, y, name, mode="markers", marker={"color": RED, "size": 10} | marker)


def axes(
    x: str, y: str, x_axis: Json | None = None, y_axis: Json | None = None, **more: Any
) -> Json:
    def axis(title: str, own: Json | None) -> Json:
        common = {"gridcolor": "#e9ecf1", "zerolinecolor": "#c9cfd9", "automargin": True}
        return (
            common
            | {"title": {"text": label(title), "standoff": 8}, "exponentformat": "power"}
            | (own or {})
        )

    return {
        "xaxis": axis(x, x_axis),
        "yaxis": axis(y, y_axis),
        "font": {"family": "system-ui, sans-serif", "size": 13, "color": INK},
        "margin": {"l": 10, "r": 14, "t": 10, "b": 10},
        "legend": {"orientation": "h", "x": 0, "y": 1.01, "yanchor": "bottom"},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "dragmode": False,  # or a finger could not scroll the page
    } | more


def rule(axis: str, at: float, text: str = "", text_before: bool = False) -> Json:
    """A dashed line across the plot. Near the right edge, its text must come before it."""
    other = "y" if axis == "x" else "x"
    place = {
        "textposition": "end",
        "textangle": 0,
        "xanchor": "left" if axis == "x" and not text_before else "right",
        "yanchor": "top",
    }
    return {
        "type": "line",
        f"{axis}0": at,
        f"{axis}1": at,
        f"{other}ref": "paper",
        f"{other}0": 0,
        f"{other}1": 1,
        "line": {"color": GREY, "width": 1.5, "dash": "dash"},
        "label": {"text": text, "padding": 4, "font": {"size": 12}} | place,
    }


def animated(
    caption: str, still: list[Json], moving: Mapping[int, list[Json]], layout: Json, first: int = 0
) -> Figure:
    """A figure with a step slider. The moving traces of each step lie beneath the still ones."""
    frames = [{"name": str(step), "data": traces} for step, traces in moving.items()]
    return Figure(caption, moving[first] + still, layout, frames, 420, list(moving).index(first))


@dataclass(frozen=True)
class Plane:
    """Rows of two features, and what a model makes of the plane around them."""

    features: Array
    labels: Array
    names: Sequence[str] = ("x₁", "x₂")

    @property
    def ranges(self) -> Array:
        low, high = self.features.min(axis=0).astype(float), self.features.max(axis=0).astype(float)
        margin = np.where(high > low, (high - low) / 10, 1)
        return np.column_stack([low - margin, high + margin])

    def layout(self) -> Json:
        x, y = (
            {"range": numbers(ends), "showgrid": False, "zeroline": False} for ends in self.ranges
        )
        return axes(self.names[0], self.names[1], x, y)

    def points(self) -> list[Json]:
        taken = np.random.default_rng(0).permutation(len(self.labels))[:MOST_POINTS]
        (x, y), labels = self.features[taken].T, self.labels[taken]
        size, outline = 11 if len(taken) < 200 else 5, {"color": "white", "width": 1}
        return [
            dots(
                x[labels == value],
                y[labels == value],
                name,
                color=colour,
                symbol=symbol,
                size=size,
                line=outline,
            )
            for value, name, colour, symbol in [
                (0, "negative", RED, "circle"),
                (1, "positive", BLUE, "diamond"),
            ]
        ]

    def heat(self, parameters: Array) -> Json:
        x, y = (np.linspace(low, high, GRID) for low, high in self.ranges)
        grid = np.dstack(np.meshgrid(x, y))
        return {
            "type": "heatmap",
            "x": numbers(x),
            "y": numbers(y),
            "z": numbers(model.probabilities(grid, parameters[:2], parameters[2]).round(3)),
            "zmin": 0,
            "zmax": 1,
            "zsmooth": "best",
            "colorscale": [[0, "#f3c3a0"], [0.5, "#ffffff"], [1, "#b4d7ee"]],
            "colorbar": {"title": {"text": "p"}, "thickness": 10, "outlinewidth": 0, "dtick": 0.5},
            "hovertemplate": "p = %{z}<extra></extra>",
        }

    def boundary(self, parameters: Array, name: str, line: Json) -> Json:
        """Where the logit is 0. It is solved for the feature that keeps it within the picture."""
        solved = int(np.argmax(np.abs(parameters[:2]) * np.ptp(self.ranges, axis=1)))
        given = self.ranges[1 - solved]
        found = -(parameters[2] + parameters[1 - solved] * given) / parameters[solved]
        x, y = (given, found) if solved else (found, given)
        return curve(x, y, name, line)

    def training(
        self, caption: str, paths: Mapping[str, Array], steps: Iterable[int], first: int
    ) -> Figure:
        """Every run's boundary over the first run's probabilities. Row 0 of a path is its start."""

        def traces(step: int) -> list[Json]:
            now = {name: path[min(step, len(path) - 1)] for name, path in paths.items()}
            lines = zip(now.items(), RUN_LINES, strict=False)
            return [
                self.heat(next(iter(now.values()))),
                *(self.boundary(p, name, line) for (name, p), line in lines),
            ]

        return animated(
            caption, self.points(), {step: traces(step) for step in steps}, self.layout(), first
        )
