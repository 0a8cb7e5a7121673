"""Turning a table's columns into features and classes, and doing the same to other tables."""

from collections import Counter
from collections.abc import Generator, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from lockstep.options import Columns, Reading, listed
from lockstep.tables.cells import CellReader, Cells
from lockstep.tables.choosing import choose_columns, find_columns, holds_text, row_counters
from lockstep.tables.coded import Coded, Features
from lockstep.tables.dataset import Column, Dataset, Encoding, Gather
from lockstep.tables.layout import is_number_like
from lockstep.tables.sources import opened, source_name
from lockstep.tables.table import MAX_LEVELS, Table, folded, level_key
from lockstep.wording import listing
from lockstep_spec import Array, InputError, shards

IDENTIFYING_SHARE = 0.8  # a text column with more levels per row than this is an id or a date
MOST_NUMERAL_LEVELS = 15  # bands such as 18-24 are few; dates and amounts with units are many
NEGATIVE_WORDS = ("0", "-1", "no", "false")
FEW_LEVELS = 3  # are no sign of an id, however few the rows


def read_dataset(source: object, chosen: Columns, reading: Reading, gather: Gather) -> Dataset:
    """Read a table for training. Processes that each read a part agree through `gather`."""
    with opened(source, reading) as table:
        names, notes = table.names, list(table.notes)
        target, features = choose_columns(table, chosen, notes)
        forced = {table.find(name, "--categorical") for name in listed(chosen.categorical or [])}
        worded = [i for i in (*features, target) if i in forced or holds_text(table.samples[i])]
        headings = gather([[names[i] for i in (*features, target)], worded])
        if any(own != headings[0][0] for own, _ in headings):
            raise InputError("The workers' files must have the same columns, in the same order.")
        text = {i for _, own in headings for i in own}
        reader = CellReader(table, features, target, text, bool(reading.drop_missing))
        cells = reader.whole()
        notes += reader.notes
        n_rows = _require_rows(sum(gather(len(cells.lines))))

        columns = []
        for at, i in enumerate(features):
            if i in text - forced:
                _require_text(reader, cells, i, cells.values[:, at])
            own = (
                list(reader.categories[i].spellings(cells.values[:, at]).values())
                if i in text
                else None
            )
            columns.append(
                Column(
                    names[i],
                    None if own is None else _levels(names[i], gather(own), n_rows, i in forced),
                )
            )
        if single := [column.name for column in columns if len(column.levels or "..") == 1]:
            notes.append(f"Left out as constant: {', '.join(single)}.")
        matrix = _encoded(reader, cells, columns)

        classes = _classes(reader, cells)
        counts = Counter(
            {name: int((cells.target == code).sum()) for code, name in classes.items()}
        )
        total: Counter[str] = sum(map(Counter, gather(counts)), Counter())
        negative, positive = _two_classes(table, target, cells, classes, total, chosen.positive)
        unnamed = None if any(table.headings) else len(names)
        kept = [column for column in columns if column.features]
        encoding = Encoding(kept, names[target], negative, positive, unnamed)
        if repeated := [name for name, n in Counter(encoding.features).items() if n > 1]:
            raise InputError(f"Several columns are named {repeated[0]!r}. Rename one.")
        if not encoding.features:
            raise InputError("No column is left to be a feature.")
        labels = np.isin(cells.target, [c for c, name in classes.items() if _same(name, positive)])
        counters = [] if chosen.features else row_counters(reader, cells, gather)
        return Dataset(
            source_name(source),
            matrix,
            labels.astype(float),
            encoding,
            notes,
            row_counters=counters,
        )


def read_encoded(
    source: object, reading: Reading, encoding: Encoding, keep: object = None
) -> Generator[tuple[Dataset, pl.DataFrame], None, None]:
    """A table in blocks with a model's encoding, each with the columns to keep.

    A label is NaN where the table gives none. The last block has the notes on all of them.
    """
    with opened(source, reading) as table:
        table = _with_model_names(table, encoding)
        if absent := [column.name for column in encoding.columns if not table.named(column.name)]:
            raise InputError(
                f"The model needs the column(s) {listing(map(repr, absent))}, but the columns "
                f"are {listing(table.names)}."
            )
        features = [table.find(column.name, "the file") for column in encoding.columns]
        target = next(iter(table.named(encoding.target)), None)
        text = {i for i, column in zip(features, encoding.columns, strict=True) if column.levels}
        text |= {target} if target is not None and holds_text(table.samples[target]) else set()
        kept = find_columns(table, keep, "--keep")
        reader = CellReader(table, features, target, text, bool(reading.drop_missing), False, kept)
        n_rows = 0
        for cells in reader.blocks():
            n_rows += len(cells.lines)
            matrix, labels = (
                _encoded(reader, cells, encoding.columns),
                _labels(reader, cells, encoding),
            )
            notes = table.notes + reader.notes
            yield Dataset(source_name(source), matrix, labels, encoding, notes), cells.kept
        _require_rows(n_rows)


def _labels(reader: CellReader, cells: Cells, encoding: Encoding) -> Array:
    labels = np.full(len(cells.lines), np.nan)
    for code, name in _classes(reader, cells).items():
        if _same(name, encoding.positive):
            labels[cells.target == code] = 1
        elif _same(name, encoding.negative) or encoding.negative == f"not {encoding.positive}":
            labels[cells.target == code] = 0
    return labels


def _require_rows(n_rows: int) -> int:
    if not n_rows:
        raise InputError("The table is empty: no row has a value in every column that is used.")
    return n_rows


def _require_text(reader: CellReader, cells: Cells, column: int, codes: Array) -> None:
    """Its first rows made this a text column. If most of it is numbers, that text is stray."""
    if not any(map(is_number_like, reader.categories[column].levels.values())):
        return
    table, spellings = reader.table, reader.categories[column].spellings(codes)
    is_number = np.isin(codes, [code for code, level in spellings.items() if is_number_like(level)])
    if len(codes) and 2 * is_number.sum() > len(codes) and not is_number.all():
        row = int(np.argmin(is_number))
        raise InputError(
            f"{table.line_word} {cells.lines[row]}, column {table.names[column]!r}: "
            f"{spellings[int(codes[row])]!r:.60} is text, but most of the column is numbers. "
            "Correct it, or one-hot the column with --categorical."
        )


def _levels(name: str, parts: list[list[str]], n_rows: int, forced: bool) -> list[str]:
    """All parts' levels in sorted order, each in one spelling."""
    spellings = sorted((level for part in parts for level in part), reverse=True)
    levels = sorted({level_key(level): level for level in spellings}.values(), key=level_key)
    if len(levels) > min(MAX_LEVELS, max(FEW_LEVELS, IDENTIFYING_SHARE * n_rows)):
        raise InputError(
            f"Column {name!r} is text with {len(levels):,} different values in {n_rows:,} rows, "
            "like an id or a date. Leave it out with --exclude."
        )
    numerals = [level for level in levels if level[0].isdigit()]
    if not forced and len(numerals) > max(MOST_NUMERAL_LEVELS, len(levels) / 2):
        raise InputError(
            f"Column {name!r} is text, but its values look like numbers or dates "
            f"({listing(numerals, 3)}). Make them plain numbers, leave the column out with "
            "--exclude, or one-hot it with --categorical."
        )
    return levels


def _encoded(reader: CellReader, cells: Cells, columns: list[Column]) -> Features:
    if not any(column.levels for column in columns):
        return cells.values
    spans = shards.ranges(len(column.features) for column in columns)
    numeric = [at for at, column in enumerate(columns) if column.levels is None]
    worded = [at for at, column in enumerate(columns) if column.levels]
    return Coded(
        numbers=cells.values.take(numeric, axis=1),
        numeric=np.array([spans[at].start for at in numeric], int),
        codes=[_places_of_levels(reader, cells, at, columns[at]) for at in worded],
        spans=[spans[at] for at in worded],
        heights=np.ones(spans[-1].stop),
    )


def _places_of_levels(reader: CellReader, cells: Cells, at: int, column: Column) -> Array:
    """Each row's, among the column's sorted levels."""
    assert column.levels
    values, categories = cells.values[:, at], reader.categories[reader.features[at]]
    known = {level_key(level): place for place, level in enumerate(column.levels)}
    places = np.zeros(len(categories.levels), int)
    for code, level in categories.spellings(values).items():
        if level_key(level) not in known:
            raise InputError(
                f"{reader.table.line_word} {cells.lines[np.argmax(values == code)]}, column "
                f"{column.name!r}: the model has not seen the level {level!r}. It knows "
                f"{listing(column.levels)}."
            )
        places[code] = known[level_key(level)]
    return places[values.astype(int)]


def _classes(reader: CellReader, cells: Cells) -> dict[float, str]:
    """The name of each value in the target."""
    if reader.target in reader.text:
        spellings = reader.categories[reader.target].spellings(cells.target)
        return {float(code): name for code, name in spellings.items()}
    values = pl.Series(cells.target).unique().sort()  # NumPy would sort every row
    finite = values.filter(values.is_finite()).head(MAX_LEVELS + 1)
    return {value: repr(value + 0.0).removesuffix(".0") for value in finite}


def _two_classes(
    table: Table,
    target: int,
    cells: Cells,
    classes: dict[float, str],
    counts: Mapping[str, int],
    positive: object,
) -> tuple[str, str]:
    """The negative and the positive class."""
    names = sorted(
        {level_key(name): name for name in sorted(counts, reverse=True)}.values(), key=level_key
    )
    described = f"The target {table.names[target]!r} has"
    if len(names) > MAX_LEVELS:
        raise InputError(f"{described} over {MAX_LEVELS:,} values. Name another with --target.")
    if positive is not None:
        chosen = next((name for name in names if _same(name, str(positive))), None)
        if chosen is None:
            raise InputError(
                f"{described} no value {positive!r} for --positive, only {listing(names)}."
            )
        others = [name for name in names if name != chosen]
        return others[0] if len(others) == 1 else f"not {chosen}", chosen
    if len(names) > 2:
        rarest = min(counts, key=counts.__getitem__)
        rows = np.isin(cells.target, [code for code, name in classes.items() if name == rarest])
        where = "".join(f", first on {table.line_word} {line}" for line in cells.lines[rows][:1])
        raise InputError(
            f"{described} {len(names)} values ({listing(names, 6)}), but two are needed. "
            f"The rarest is {rarest!r}{where}. "
            "Pick one against the rest with --positive, or another column with --target."
        )
    if len(names) == 2:
        return names[0], names[1]
    return (names[0], "1") if folded(names[0]) in NEGATIVE_WORDS else (f"not {names[0]}", names[0])


def _same(one: str, other: str) -> bool:
    return level_key(one) == level_key(other)


def _with_model_names(table: Table, encoding: Encoding) -> Table:
    """Name a headerless table's columns as the model does, if its width leaves no doubt."""
    if any(table.headings):
        return table
    width, names = len(table.headings), [column.name for column in encoding.columns]
    if encoding.unnamed_columns is None:
        # The features of an array are in the order that the model was given them.
        if table.skips_empty_rows or width != len(names):
            raise InputError(
                f"There is no header to find the model's columns by: {listing(names)}."
            )
        return replace(table, headings=names)
    trained = [f"column{i + 1}" for i in range(encoding.unnamed_columns)]
    for headings in trained, [name for name in trained if name != encoding.target]:
        if len(headings) == width:
            return replace(table, headings=headings)
    raise InputError(
        f"There are {width} columns and no header. The model was trained on {len(trained)}, so it "
        "needs those, with or without the target."
    )
