"""Which of a table's columns are the target and the features, and which only count the rows."""

import re

import numpy as np

from lockstep.options import Columns, listed
from lockstep.tables.cells import CellReader, Cells
from lockstep.tables.dataset import FIRST_ROWS, Gather
from lockstep.tables.layout import is_missing, is_numeric
from lockstep.tables.table import Table
from lockstep.wording import listing
from lockstep_spec import InputError

LEAST_COUNTED_ROWS = 10  # in fewer, a measurement can well be 1, 2, 3
INDEX_HEADING = re.compile(r"Unnamed: \d+(\.\d+)?|index")  # as pandas names an earlier index


def find_columns(table: Table, wanted: object, option: str) -> list[int]:
    """An option's columns. A name may have a comma in it."""
    whole = table.named(wanted) if wanted and isinstance(wanted, str) else []
    return whole or list(dict.fromkeys(table.find(one, option) for one in listed(wanted or [])))


def choose_columns(table: Table, chosen: Columns, notes: list[str]) -> tuple[int, list[int]]:
    names, excluded = table.names, find_columns(table, chosen.exclude, "--exclude")
    usable = [i for i in range(len(names)) if i not in (*excluded, *table.index)]
    if not usable:
        raise InputError("No column is left to be the target.")
    target = usable[-1] if chosen.target is None else table.find(chosen.target, "--target")
    if chosen.features is None:
        index = [i for i in (*table.index, *_row_names(table)) if i not in (target, *excluded)]
        features = [i for i in usable if i not in (target, *index)]
        if index:
            notes.append(f"Left out as the table's index: {listing(names[i] for i in index)}.")
        unused = [names[i] for i in excluded if i != target]
    else:
        features = [
            i for i in find_columns(table, chosen.features, "--features") if i not in excluded
        ]
        if target in features:
            raise InputError(f"{names[target]!r} is the target, so it cannot be a feature too.")
        unused = [name for i, name in enumerate(names) if i not in (*features, target)]
    if unused:
        notes.append(f"Not used: {listing(unused)}.")
    if not features:
        raise InputError(
            f"The only column is {names[target]!r}. A feature and a target are needed."
        )
    return target, features


def holds_text(sample: list[str]) -> bool:
    return not is_numeric(sample) and not all(map(is_missing, sample))


def _row_names(table: Table) -> list[int]:
    """R and pandas write them first, under no heading."""
    first = table.samples[0]
    are_names = holds_text(first) and len(set(first)) == len(first)
    return [0] if are_names and _is_unnamed(table, 0) else []


def _is_unnamed(table: Table, column: int) -> bool:
    heading = table.headings[column]
    return bool(
        INDEX_HEADING.fullmatch(heading) or (any(table.headings) and not (heading or column))
    )


def row_counters(reader: CellReader, cells: Cells, gather: Gather) -> list[str]:
    """Columns that give each row a whole number of its own: from 0 or 1 up, or as an index."""
    table, features = reader.table, reader.features
    n_rows = sum(gather(len(cells.lines) + reader.dropped))

    def counts(at: int) -> bool:
        values, unnamed = cells.values[:, at], _is_unnamed(table, features[at])
        if features[at] in reader.text or not (unnamed or n_rows >= LEAST_COUNTED_ROWS):
            return False
        # The first rows rule nearly every column out, and spare it the sorting.
        return all(
            (own == np.rint(own)).all()
            and (unnamed or 0 <= own.min(initial=0) <= own.max(initial=0) <= n_rows)
            and len(np.unique(own)) == len(own)
            for own in (values[:FIRST_ROWS], values)
        )

    everywhere = np.all(gather([bool(counts(at)) for at in range(len(features))]), axis=0)
    return [table.names[i] for i, counted in zip(features, everywhere, strict=True) if counted]
