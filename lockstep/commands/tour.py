"""`lockstep tour`: write the illustrated derivation."""

import os
from collections.abc import Sequence

from lockstep.commands.setting import backend_names
from lockstep.options import BACKENDS, Options, listed
from lockstep.results import Tour
from lockstep.storage.files import PathLike, writing
from lockstep.touring.facts import gather
from lockstep.touring.page import render
from lockstep_spec import WorkerError


def tour(output: PathLike = "tour.html", *, backends: str | Sequence[str] = BACKENDS) -> Tour:
    """Write the page. A framework that is not installed is marked as absent in it."""
    facts = gather(backend_names(["numpy", *listed(backends)], Options()))
    for result in facts.training, facts.squared:
        if result.verdict == "error":
            raise WorkerError(result.message)
    with writing(output) as file:
        file.write(render(facts))
    return Tour(os.fspath(output), facts.absent)
