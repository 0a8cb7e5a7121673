"""What a summary says of how the two sides' tensors were paired."""

from lockstep.reporting.words import Grid
from lockstep.results import Paired
from lockstep.wording import listing

NAMES_SHOWN = 5  # in the terminal; the page and JSON have all


def grids(paired: Paired) -> list[Grid]:
    starts = [
        [
            own.name,
            _spread(own.reference_mean, own.reference_spread),
            _spread(own.port_mean, own.port_spread),
        ]
        for own in paired.starts
    ]
    pairs = [[name, ", ".join(sources)] for name, sources in paired.tensors.items()]
    title = "Starts that differ, as mean ± spread"
    return [
        *[Grid(title, ["tensor", "reference", "port"], starts, terminal_rows=NAMES_SHOWN)]
        * bool(starts),
        *[Grid("Pairs", ["reference", "port"], pairs, page_only=True)]
        * any(k != v for k, v in pairs),
    ]


def statements(paired: Paired, names_strays: bool) -> list[tuple[str, str]]:
    said = []
    if paired.copied_into:
        source = "port" if paired.copied_into == "reference" else "reference"
        text = (
            f"{len(paired.starts):,} of {len(paired.tensors):,} tensors begin at other values, so "
            f"the {paired.copied_into} was given the {source}'s. The initialisers were not judged."
        )
        said.append(("start", text))
    if by_use := paired.by_order_of_use:
        said.append(
            (
                "paired",
                f"{len(by_use):,} tensors by their order of use, and any others by value or name.",
            )
        )
    own, other = paired.only_in_reference, paired.only_in_port
    alone = {
        "only in the reference": [name for name in own if name not in other],
        "only in the port": [name for name in other if name not in own],
        "unlike on the two sides": [name for name in own if name in other],
    }
    listed = [(label, f"{listing(names, NAMES_SHOWN)}.") for label, names in alone.items() if names]
    return said + listed * names_strays


def _spread(mean: float, spread: float) -> str:
    return f"{mean:.2g} ± {spread:.2g}"
