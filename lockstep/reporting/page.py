"""Pages: single HTML files that hold everything they need, and so work offline."""

import html
from dataclasses import asdict
from datetime import datetime
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from lockstep.reporting.figures import figures
from lockstep.reporting.summary import summarise
from lockstep.reporting.words import MOST_TABLE_ROWS

templates = Environment(
    loader=PackageLoader("lockstep.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters["fields"] = asdict
templates.globals["most_rows"] = MOST_TABLE_ROWS


def fill(template: str, **values: Any) -> str:
    now = datetime.now().astimezone().replace(microsecond=0)
    return templates.get_template(template).render(plotly=get_plotlyjs(), now=now, **values)


def render(result: object) -> str:
    """The report of any result."""
    summary = summarise(result)
    with np.errstate(all="ignore"):  # a run that overflowed is drawn as far as it goes
        drawn = list(figures(result))
    command, location = getattr(result, "command", ""), getattr(result, "location", None)
    return fill("report.html", summary=summary, figures=drawn, command=command, location=location)


def embedded(result: object) -> str:
    """The report in a frame, which keeps its styles and scripts apart from a notebook's."""
    style = "width: 100%; height: 760px; border: 0"
    page = html.escape(render(result))
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
