"""Rows that wait on the disk, so that memory does not grow with their number."""

import io
import weakref
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, Any

from lockstep_spec.errors import no_temporary_file

if TYPE_CHECKING:
    import polars as pl

MOST_BYTES_IN_MEMORY = 16 << 20


class Spool:
    def __init__(self, blocks: "Iterable[pl.DataFrame]" = ()) -> None:
        self._file = SpooledTemporaryFile(MOST_BYTES_IN_MEMORY)  # noqa: SIM115 (closed with this)
        weakref.finalize(self, self._file.close)
        self._ends = [0]
        for block in blocks:
            self.append(block)

    def append(self, block: "pl.DataFrame") -> None:
        try:
            self._file.seek(self._ends[-1])
            self._file.write(block.write_ipc(None).getbuffer())
            self._file.flush()
        except OSError as error:
            raise no_temporary_file(error) from None
        self._ends.append(self._file.tell())

    def __iter__(self) -> "Iterator[pl.DataFrame]":
        import polars as pl

        for first, end in zip(self._ends, self._ends[1:], strict=False):
            self._file.seek(first)
            yield pl.read_ipc(io.BytesIO(self._file.read(end - first)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, (list(self),)
