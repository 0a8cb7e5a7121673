"""A scoreboard's table, in which every run is counted in exactly one row."""

from collections import Counter
from collections.abc import Iterable
from typing import get_args

from lockstep.findings import Verdict

VERDICTS = get_args(Verdict)


class Tally:
    def __init__(self, rows: Iterable[str], columns: Iterable[str]) -> None:
        self.columns = ["Runs", *columns]
        self.counts: dict[str, Counter[str]] = {row: Counter() for row in rows}

    def add(self, row: str, *columns: str) -> None:
        """Count one run, in its row and in each of these columns."""
        assert set(columns) <= set(self.columns), columns
        self.counts.setdefault(row, Counter()).update(["Runs", *columns])

    def __str__(self) -> str:
        lines = [f"| | {' | '.join(self.columns)} |", "|---|" + "---:|" * len(self.columns)]
        for row, counts in self.counts.items():
            lines.append(f"| {row} | {' | '.join(f'{counts[own]:,}' for own in self.columns)} |")
        return "\n".join(lines)
