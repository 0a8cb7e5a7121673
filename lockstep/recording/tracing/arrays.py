"""The NumPy arrays that the user's own lines leave in their variables.

NumPy has no hook for its operations, so this goes by lines.
"""

import linecache
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import numpy as np

from lockstep.recording.callers import file_of, is_users
from lockstep.recording.fingerprints import fingerprint
from lockstep.recording.traces import Line, Operation, Value

MOST_ELEMENTS = 1 << 26  # in an array, whose sums then take a second
MOST_TURNS = 8  # of one line in one step, as in a loop over rows
ASSIGNED = re.compile(r"\s*([\w\s,]+?)(\[.*\])?\s*[-+*/]?=(?!=)")


class Arrays:
    def __init__(self, traced_step: int, step: Callable[[], int]) -> None:
        self.values: list[Value] = []
        self._traced_step, self._step = traced_step, step
        self._is_users: dict[CodeType, bool] = {}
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
        if frame.f_code not in self._is_users:
            self._is_users[frame.f_code] = is_users(frame)
        return self._follower(frame) if self._is_users[frame.f_code] else None

    def _follower(self, entered: FrameType) -> Any:
        """A statement of several lines ends on its first, which is when its value is stored."""
        last = [entered.f_lineno]

        def follow(frame: FrameType, event: str, result: Any) -> Any:
            line, last[0] = Line(file_of(frame), last[0]), frame.f_lineno
            if (step := self._step()) > self._traced_step:
                sys.settrace(self._before)  # following makes every call slower
                return None
            self._turns[line, step] += 1
            if self._turns[line, step] <= MOST_TURNS and (
                step == 1 or step >= self._traced_step - 1
            ):
                assigned = ASSIGNED.match(linecache.getline(line.file, line.number))
                for name in re.findall(r"\w+", assigned[1]) if assigned else ():
                    self._note(frame.f_locals.get(name), name, line)
                for own in result if type(result) is tuple else [result]:
                    self._note(own, frame.f_code.co_name, line)
            return follow

        return follow

    def _note(self, array: object, name: str, line: Line) -> None:
        if (
            type(array) is np.ndarray
            and array.dtype.kind in "fiub"
            and 1 < array.size <= MOST_ELEMENTS
        ):
            seen = fingerprint(array), None, None
            self.values.append(Value(Operation(name, line), [], 0, False, True, *seen))
