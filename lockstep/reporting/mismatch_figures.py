"""The figures that show where a mismatch is: the layers in order, and the tensors by step."""

from collections.abc import Iterator

import numpy as np

from lockstep.findings import LayerGap
from lockstep.reporting.plots import (
    BLUE,
    GREY,
    MOST_STEPS,
    RED,
    Figure,
    Json,
    axes,
    curve,
    label,
    numbers,
    rule,
    thinned,
)
from lockstep.results import Result

MOST_ROWS = 24  # of layers or tensors, so that a figure fits on a screen
LEAST_GAP = 1e-16
NAME_LENGTH = 32
SHARES = 1e-3, 1e3  # of a budget: the ends of the colour scale


def mismatch_figures(result: Result) -> Iterator[Figure]:
    if result.location and result.location.layers:
        yield _layers(result.location.layers)
    if result.first_divergence and result.tensor_shares:
        yield _tensors_by_step(result, result.first_divergence.step)


def _layers(layers: list[LayerGap]) -> Figure:
    """Those around the one that is blamed."""
    blamed = next((place for place, layer in enumerate(layers) if layer.is_blamed), 0)
    first = int(np.clip(blamed - MOST_ROWS // 2, 0, max(0, len(layers) - MOST_ROWS)))
    shown = layers[first : first + MOST_ROWS]
    marker = {
        "color": [RED if layer.is_blamed else BLUE for layer in shown],
        "size": [14 if layer.is_blamed else 7 for layer in shown],
    }
    gaps = [max(LEAST_GAP, layer.gap) for layer in shown]
    line = curve(gaps, range(len(shown)), "", {"color": GREY}, mode="lines+markers", marker=marker)
    rows = _rows([layer.name for layer in shown])
    return Figure(
        f"The port's layers in order{_some(shown, layers)}, the blamed one in orange.",
        [line],
        axes("distance from the reference's nearest tensor", "", {"type": "log"}, rows),
        height=_height(shown),
    )


def _tensors_by_step(result: Result, wrong: int) -> Figure:
    shares = result.tensor_shares or {}
    names = [tensor.name for tensor in result.tensors if tensor.name in shares] or list(shares)
    shown = names[:MOST_ROWS]
    steps = thinned(len(shares[shown[0]]), MOST_STEPS, wrong)
    # Each cell stands for the steps up to the next, so thinning hides no spike.
    table = np.maximum.reduceat([shares[name] for name in shown], steps - 1, axis=1)
    low, high = np.log10(SHARES)
    cells = {
        "type": "heatmap",
        "x": numbers(steps),
        "z": numbers(np.log10(table.clip(*SHARES)), 3),
        "zmin": low,
        "zmax": high,
        "colorscale": [[0, "#eef4f9"], [0.5, "#b4d7ee"], [0.5, "#f3c3a0"], [1, RED]],
        "colorbar": {
            "tickvals": [low, 0, high],
            "ticktext": [f"{SHARES[0]:g}", "budget", f"{SHARES[1]:g}×"],
            "thickness": 10,
            "outlinewidth": 0,
        },
        "ygap": 1,
        "hoverinfo": "x",
    }
    return Figure(
        f"Each tensor's error by step, the worst first{_some(shown, names)}.",
        [cells],
        axes("step", "", y_axis=_rows(shown), shapes=[rule("x", wrong - 0.5)]),
        height=_height(shown),
    )


def _rows(names: list[str]) -> Json:
    """A long name keeps its end, which tells it from its neighbours."""
    short = ["…" * (len(name) > NAME_LENGTH) + name[-NAME_LENGTH:] for name in names]
    ticks = {"tickvals": list(range(len(names))), "ticktext": list(map(label, short))}
    return ticks | {"range": [len(names) - 0.5, -0.5], "zeroline": False}


def _some(shown: list[str] | list[LayerGap], whole: list[str] | list[LayerGap]) -> str:
    return f" ({len(shown)} of {len(whole):,})" * (len(shown) < len(whole))


def _height(rows: list[str] | list[LayerGap]) -> int:
    return max(340, 80 + 18 * len(rows))
