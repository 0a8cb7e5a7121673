"""Excel workbooks."""

import io
import re
import zipfile
from typing import Any

import fastexcel
import polars as pl

from lockstep.options import Reading
from lockstep.tables.columnar import spelled
from lockstep.tables.layout import find_layout, sample
from lockstep.tables.table import Table, chunk_of, table_of
from lockstep.wording import listing
from lockstep_spec import InputError

ERROR_VALUE = re.compile(rb'(t="e"(?:(?!</c>).)*?<v>)#[^<]*', re.DOTALL)


def read_workbook(data: bytes, reading: Reading) -> Table:
    try:
        book = fastexcel.read_excel(_with_known_errors(data))
        names = book.sheet_names
        visible = (name for name in names if book.load_sheet(name, n_rows=0).visible == "visible")
        sheets = [reading.sheet] if reading.sheet else list(visible) or names
        if sheets[0] not in book.sheet_names:
            raise InputError(
                f"--sheet must be one of {listing(book.sheet_names)}, not {sheets[0]!r}."
            )

        def load(sheet: str, kind: Any) -> pl.DataFrame:
            return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_polars()

        filled = (
            (sheet, text) for sheet in sheets if not (text := load(sheet, "string")).is_empty()
        )
        sheet, text = next(filled, (sheets[0], pl.DataFrame()))
        # As text, a workbook's numbers lose digits, so they are read as numbers too.
        cells = pl.DataFrame(
            words.zip_with(
                words.cast(pl.Float64, strict=False).is_null() | numbers.is_null(), spelled(numbers)
            )
            for words, numbers in zip(text, load(sheet, "float"), strict=True)
        ).select(pl.all().fill_null("").str.strip_chars())
    except fastexcel.FastExcelError as error:
        raise InputError(f"It is no readable workbook ({str(error).splitlines()[0]}).") from None
    rows = [(line, list(row)) for line, row in enumerate(cells.iter_rows(), start=1)]
    layout = find_layout(sample(rows), reading.header)
    body = rows[layout.body[0][0] - 1 :]
    table = table_of(layout, lambda numeric: iter([chunk_of(body, layout, "row")]), "row")
    if len(sheets) > 1:
        table.notes.append(f"Read the sheet {sheet!r} of {len(sheets)}; --sheet picks another.")
    return table


def _with_known_errors(data: bytes) -> bytes:
    """Every error value as #N/A, since the reader refuses newer ones such as #SPILL!."""
    rewritten = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as book, zipfile.ZipFile(rewritten, "w") as copy:
        for name in book.namelist():
            copy.writestr(name, ERROR_VALUE.sub(rb"\1#N/A", book.read(name)))
    return rewritten.getvalue()
