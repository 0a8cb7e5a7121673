"""`lockstep tour`: write the illustrated derivation."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from lockstep.commands.setting import backend_names
from lockstep.files import PathLike, writing
from lockstep.options import Options, listed
from lockstep.reporting.summary import Summary, summarise
from lockstep.reporting.tour.facts import gather
from lockstep.reporting.tour.page import render
from lockstep.results import Shown
from lockstep.running.targets import BACKENDS
from lockstep_spec import WorkerError


@dataclass(frozen=True)
class Tour(Shown):
    output: str
    absent: dict[str, str]


def tour(output: PathLike = "tour.html", *, backends: str | Sequence[str] = BACKENDS) -> Tour:
    """Write the page. A framework that is not installed is marked as absent in it."""
    facts = gather(backend_names(["numpy", *listed(backends)], Options()))
    for result in facts.training, facts.squared:
        if result.verdict == "error":
            raise WorkerError(result.message)
    with writing(output) as file:
        file.write(render(facts))
    return Tour(os.fspath(output), facts.absent)


@summarise.register
def _tour(result: Tour) -> Summary:
    said = [(name, f"{why}, so its column is absent.") for name, why in result.absent.items()]
    return Summary([], [], "match", f"wrote {result.output}", said)
