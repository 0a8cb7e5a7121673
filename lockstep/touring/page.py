"""Putting the tour together: its numbers, tables, figures, formulas and source files."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
from latex2mathml.converter import convert
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from impl_numpy import model
from lockstep.options import BACKENDS
from lockstep.reporting.page import fill
from lockstep.reporting.summary import summarise
from lockstep.reporting.words import Grid
from lockstep.touring.facts import GIVEN, QUERIES, ROW, Facts, descent, three_losses
from lockstep.touring.pictures import pictures

TITLES = {"numpy": "NumPy", "tf": "TensorFlow", "torch": "PyTorch"}


def render(facts: Facts) -> str:
    parabola, bowl = descent([6.0], lambda x: 2 * x + 6), descent([-3.2, -3.2], lambda x: 2 * x)
    problem, path = facts.case.problem, facts.path(facts.training)
    folded = np.column_stack([problem.features, np.ones(facts.case.n_rows)])
    with np.errstate(all="ignore"):  # the tour shows formulas that overflow
        return fill(
            "tour.html",
            facts=facts,
            pictures=pictures(facts, parabola, bowl),
            given=GIVEN,
            predictions=_predictions(),
            likelihoods=_likelihoods(),
            parabola=parabola[-1, 0],
            bowl=bowl[-1, 0],
            point=problem.features[ROW],
            derivatives={graph: _derivatives(facts, graph) for graph in ("toy", "neuron")},
            spellings=_spellings(),
            rights=[facts.right(parameters) for parameters in path],
            folded_loss=model.sums(folded, problem.labels, path[-1], np.zeros(()), "cross-entropy")[
                0
            ]
            / len(folded),
            final_loss=facts.loss(path[-1]),
            absent=[
                f"{TITLES[name]} ({_why_absent(facts, name)})"
                for name in BACKENDS
                if name not in facts.graphs
            ],
            sources={TITLES[name]: (f"impl_{name}/model.py", _source(name)) for name in BACKENDS},
            parity=summarise(facts.training),
            m=lambda latex: Markup(convert(latex)),
            formula=lambda *parts: Markup('<div class="formula">{}</div>').format(
                Markup("".join(convert(latex, display="block") for latex in parts))
            ),
        )


def _why_absent(facts: Facts, name: str) -> str:
    return facts.absent.get(name, "left out")


def _predictions() -> Grid:
    arguments = QUERIES, GIVEN[:2], GIVEN[2]
    columns = (
        QUERIES,
        model.logits(*arguments),
        model.probabilities(*arguments),
        model.classes(*arguments),
    )
    rows = [
        [f"({x[0]:g}, {x[1]:g})", f"{z:.3f}", f"{p:.10g}", str(int(c))]
        for x, z, p, c in zip(*columns, strict=True)
    ]
    return Grid("The two starred points", ["point", "logit z", "probability p", "class"], rows)


def _likelihoods() -> Grid:
    rows = []
    for name, given in ("A", np.array([0.9, 0.4, 0.8])), ("B", np.full(3, 0.7)):
        loss = model.cross_entropy(np.log(given / (1 - given)), np.ones(3))[0].mean()
        rows.append([name, " · ".join(map(str, given)), f"{given.prod():.3f}", f"{loss:.3f}"])
    return Grid(
        "Two models on three rows", ["model", "given to the truth", "likelihood", "loss"], rows
    )


def _derivatives(facts: Facts, graph: str) -> Grid:
    by_hand = facts.graphs["numpy"][graph]
    last = list(by_hand)[-1]
    rows = [
        [
            f"∂{last}/∂{node}",
            *(
                f"{facts.graphs[b][graph][node][1]:.8g}" if b in facts.graphs else "absent"
                for b in BACKENDS
            ),
        ]
        for node in reversed(by_hand)
    ]
    return Grid("The same derivatives, three ways", ["", "by hand", "TensorFlow", "PyTorch"], rows)


def _spellings() -> Grid:
    z, y = np.array([[-200, -100, -10, 10, 20, 20], [1, 0, 1, 0, 0, 1]])
    losses = three_losses(z, y)
    names = list(reversed(losses))
    rows = [
        [f"z = {z[i]}, y = {y[i]}", *(f"{losses[name][i]:.6g}" for name in names)]
        for i in range(len(z))
    ]
    return Grid("One loss in three spellings, in float32", ["", *names], rows)


def _source(backend: str) -> Markup:
    """Found without importing it, so that it shows even where its framework is missing."""
    spec = find_spec(f"impl_{backend}")
    assert spec
    text = Path(str(spec.origin)).with_name("model.py").read_text(encoding="utf-8")
    formatter = HtmlFormatter(nowrap=True, noclasses=True, style="friendly")
    lines = highlight(text, PythonLexer(), formatter).splitlines()
    return Markup("".join(f"<span>{line}</span>" for line in lines))  # so that each can hang
