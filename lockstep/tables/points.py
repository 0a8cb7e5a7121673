"""Where no number shows the decimal mark, 1.787 may be a European spreadsheet's 1787."""

from dataclasses import dataclass, field

import polars as pl

from lockstep.tables.table import Chunk
from lockstep_spec import InputError

EITHER_WAY = r"^[+\-−]?[1-9]\d{0,2}(\.\d{3})+$"
WITH_A_POINT = r"^[+\-−]?[\d,]*\.\d+([eE][+\-]?\d+)?$"
WHOLE = r"^[+\-−]?\d+$"


@dataclass
class Points:
    """Watches a file's cells until some number shows that a point is the decimal mark."""

    separator: str
    settled: bool
    _doubtful: dict[str, tuple[int, str]] = field(default_factory=dict)
    """By column, the first line and number that could be read either way."""
    _with_whole_numbers: set[str] = field(default_factory=set)

    def watch(self, chunk: Chunk) -> None:
        for column in () if self.settled else chunk.cells.select(pl.all().str.strip_chars()):
            doubtful = column.str.contains(EITHER_WAY)
            self.settled |= (column.str.contains(WITH_A_POINT) & ~doubtful).any()
            if column.str.contains(WHOLE).any():
                self._with_whole_numbers.add(column.name)
            for row in doubtful.arg_true().head(1):
                self._doubtful.setdefault(column.name, (int(chunk.lines[row]), column[row]))

    def require_plain(self) -> None:
        """Between tabs, a column that always has three decimals is taken to mean them."""
        for name, (line, cell) in () if self.settled else self._doubtful.items():
            if self.separator == ";" or name in self._with_whole_numbers:
                raise InputError(
                    f"line {line}: {cell} may have a decimal point or a thousands point. Say which "
                    "mark is the decimal one, with --decimal . or --decimal ,"
                )
