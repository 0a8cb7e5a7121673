"""What the user's own lines leave in their variables.

NumPy has no hook for its operations, and no framework has one for an assignment.
"""

import linecache
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Any

import numpy as np

from lockstep.recording.callers import file_of, is_users
from lockstep.recording.fingerprints import fingerprint
from lockstep.recording.traces import Line, Operation, Value
from lockstep.recording.tracing.nodes import Node

MOST_ELEMENTS = 1 << 26  # in an array, whose sums then take a second
MOST_TURNS = 8  # of one line in one step, as in a loop over rows
ASSIGNED = re.compile(r"\s*([\w\s,]+?)(\[.*\])?\s*[-+*/]?=(?!=)")
IN_PLACE = re.compile(r".*\b(?:shuffle|putmask|fill_diagonal)\((\w+)|\s*(\w+)\.(?:sort|fill)\(")


class Variables:
    def __init__(
        self, traced_step: int, step: Callable[[], int], node_of: Callable[[Any], Node | None]
    ) -> None:
        self.arrays: list[Value] = []
        self._traced_step, self._step, self._node_of = traced_step, step, node_of
        self._turns: Counter[tuple[Line, int]] = Counter()
        self._before = sys.gettrace()

    @contextmanager
    def watching(self) -> Iterator[None]:
        sys.settrace(self._enter)
        try:
            yield
        finally:
            sys.settrace(self._before)

    def _enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        return self._follower(frame) if is_users(frame) else None

    def _follower(self, entered: FrameType) -> Any:
        """A statement of several lines ends on its first, which is when its value is stored."""
        last = [entered.f_lineno]
        held = {name: self._node_of(own) for name, own in entered.f_locals.items()}

        def follow(frame: FrameType, event: str, result: Any) -> Any:
            line, last[0] = Line(file_of(frame), last[0]), frame.f_lineno
            if (step := self._step()) > self._traced_step:
                sys.settrace(self._before)  # following makes every call slower
                return None
            if 1 < step < self._traced_step - 1:
                return follow
            text = linecache.getline(line.file, line.number)
            written = [(name, frame.f_locals.get(name)) for name in written_by(text)]
            for name, own in written:
                earlier, held[name] = held.get(name), (node := self._node_of(own))
                if earlier and node:
                    earlier.note_overwritten(node, line)
            self._turns[line, step] += 1
            if self._turns[line, step] <= MOST_TURNS:
                results = result if type(result) is tuple else [result]
                for name, own in *written, *((frame.f_code.co_name, own) for own in results):
                    self._note_array(own, name, line)
            return follow

        return follow

    def _note_array(self, array: object, name: str, line: Line) -> None:
        if (
            type(array) is np.ndarray
            and array.dtype.kind in "fiub"
            and 1 < array.size <= MOST_ELEMENTS
        ):
            seen = fingerprint(array), None, None
            self.arrays.append(Value(Operation(name, line), [], 0, False, True, *seen))


@cache
def written_by(text: str) -> list[str]:
    """The variables that a line assigns to, or whose array it changes in place."""
    if assigned := ASSIGNED.match(text):
        return re.findall(r"\w+", assigned[1])
    changed = IN_PLACE.match(text)
    return [changed[1] or changed[2]] if changed else []
