"""Trace files: a CSV that any language can write, with a row per step."""

import csv
import re
from dataclasses import replace
from decimal import Decimal

import numpy as np

from lockstep.options import Reading
from lockstep.recording import sketch
from lockstep.recording.values import Recording, tensors_of
from lockstep.storage.files import PathLike, writing
from lockstep.wording import listing
from lockstep_spec import Array, InputError

STEP_NAMES = ("step", "epoch", "iteration", "iter")
WEIGHT_NAME = re.compile(r"w(?:eights?)?[_ \[]?(\d*)\]?")
NOT_A_NUMBER = re.compile(r"[+\-]?nan(\(\w*\))?|na", re.IGNORECASE)  # as C, Windows and R print it
DIGITS_SAMPLED = 500  # cells of a column: enough to meet one that ends in no zero
ALL_DIGITS = 17  # what float64 needs, and what a column with no finite number is taken to keep


def write_trace(path: PathLike, recording: Recording) -> None:
    """Write every digit, so that the file loses nothing."""
    with writing(path) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["step", "loss", *_headings(recording)])
        writer.writerows([step, *row.tolist()] for step, row in enumerate(recording.table, 1))


def _headings(recording: Recording) -> list[str]:
    if not recording.sketched:
        return [*(f"w{i + 1}" for i in range(recording.tensors[0].size)), "b"]
    # A leading dot keeps a name from being taken for the loss, or for a spreadsheet's formula.
    return [f".{t.name}[{i}]" for t in recording.tensors for i in range(sketch.width(t.size))]


def read_trace(path: PathLike, reading: Reading, sketches: Recording | None = None) -> Recording:
    """Read a run of logistic regression, or else the table that `sketches` still lacks."""
    import polars as pl

    from lockstep.tables.cells import plain_numerals
    from lockstep.tables.sources import opened

    with opened(path, Reading(encoding=reading.encoding, decimal=reading.decimal)) as table:
        headings = [heading.lower() for heading in table.headings]
        wanted = _logistic_columns(headings) if sketches is None else [
            table.find(name, "the trace") for name in ("loss", *_headings(sketches))
        ]  # fmt: skip
        counter = [i for i, name in enumerate(headings) if name in STEP_NAMES and i not in wanted]
        chunks = list(table.chunks(()))
        cells = pl.concat(chunk.cells for chunk in chunks).select(pl.all().cast(pl.String))
        filled = cells.select(pl.any_horizontal(pl.all().str.strip_chars() != "")).to_series()
        filled = filled.fill_null(False)
        lines = np.concatenate([chunk.lines for chunk in chunks])[filled.to_numpy()]
        columns, values = cells.filter(filled).get_columns(), []
        texts = [plain_numerals(columns[i].fill_null(""), table.decimal) for i in wanted]
        for i, text in zip(wanted, texts, strict=True):
            numbers = text.cast(pl.Float64, strict=False)
            for row in numbers.is_null().arg_true():
                if not NOT_A_NUMBER.fullmatch(text[row]):
                    where = f"line {lines[row]}, column {table.names[i]!r}"
                    raise InputError(f"{where}: {columns[i][row] or ''!r:.40} is not a number.")
            values.append(numbers.to_numpy())
        if len(counter) == 1 and headings[counter[0]] != "epoch":
            steps = columns[counter[0]].str.strip_chars().cast(pl.Float64, strict=False).to_numpy()
            if (jumps := np.flatnonzero(np.diff(steps) != 1)).size:
                raise InputError(
                    f"line {lines[jumps[0] + 1]}: step {steps[jumps[0] + 1]:g} follows step "
                    f"{steps[jumps[0]]:g}. A trace needs every step, in order."
                )
    numbers_read = np.column_stack(values)
    if sketches is not None:
        return replace(sketches, table=numbers_read)
    samples = [text.gather_every(len(text) // DIGITS_SAMPLED + 1).to_list() for text in texts]
    tensors = tensors_of({"weights": [len(wanted) - 2], "bias": []})
    return Recording(tensors, numbers_read, rounding=_rounding(numbers_read, samples))


def _logistic_columns(headings: list[str]) -> list[int]:
    loss = [i for i, name in enumerate(headings) if name == "loss"]
    bias = [i for i, name in enumerate(headings) if name in ("b", "bias")]
    matches = ((WEIGHT_NAME.fullmatch(name), i) for i, name in enumerate(headings))
    weights = [i for _, i in sorted((int(match[1] or 0), i) for match, i in matches if match)]
    if headings[-1].startswith("."):
        raise InputError("This is a saved run of another model: add --reference REF.py.")
    if len(loss) != 1 or len(bias) != 1 or not weights:
        raise InputError(
            "A trace needs a header with the columns loss, w1, w2, ... and b, but this has "
            f"{listing(filter(None, headings)) or 'no header'}."
        )
    return [*loss, *weights, *bias]


def _rounding(values: Array, samples: list[list[str]]) -> Array:
    """Half a unit in the last place that each value's format keeps.

    `%.6f` keeps decimals and `%g` keeps significant digits, and `%g` drops trailing zeros, so one
    cell does not show its format. A column's longest cells do, unless it hardly varies; then
    the other parameters' columns speak for it.
    """

    def kept(texts: list[str]) -> tuple[int, int]:
        numbers = [
            Decimal(text) for text in texts if re.search(r"\d", text) and "n" not in text.lower()
        ]
        shapes = [number.as_tuple() for number in numbers]
        decimals = max((-int(shape.exponent) for shape in shapes), default=ALL_DIGITS)
        return decimals, max((len(shape.digits) for shape in shapes), default=ALL_DIGITS)

    own = np.array([kept(texts) for texts in samples])
    varied = np.array([len(set(texts)) > 2 for texts in samples])
    decimals, digits = np.where(varied[:, None], own, np.maximum(own, own[1:].max(axis=0))).T
    with np.errstate(all="ignore"):
        magnitudes = np.floor(np.log10(np.abs(np.nan_to_num(values, posinf=0, neginf=0))))
        return np.maximum(10.0**-decimals, 10.0 ** (magnitudes + 1 - digits)) / 2
