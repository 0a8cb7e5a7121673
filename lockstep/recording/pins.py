"""Whole tensors in a file, by which one run hands its values to another."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lockstep.recording.formats import FLOAT64
from lockstep.recording.tensors import to_array
from lockstep.recording.values import Quantity
from lockstep_spec import Array, InputError, shards


@dataclass(frozen=True)
class Pins:
    """A file of tensors' raw values, one step after another."""

    path: str
    tensors: list[Quantity]
    every: int = 1
    """The steps between pins. It is more than 1 where all steps would not fit on the disk."""
    only: list[str] | None = None
    """The tensors to read, if not all."""

    def append(self, values: Mapping[str, object]) -> None:
        try:
            with Path(self.path).open("ab") as file:
                for tensor in self.tensors:
                    own = np.ascontiguousarray(to_array(values[tensor.name]), stored_type(tensor))
                    file.write(own.data)
        except OSError as error:
            raise InputError(
                f"Cannot write to {Path(self.path).parents[1]} ({error.strerror}). If that is for "
                "temporary files, set TMPDIR to a folder with more room."
            ) from error

    def clear(self) -> None:
        Path(self.path).write_bytes(b"")

    def remove(self) -> None:
        Path(self.path).unlink(missing_ok=True)

    def read(self, step: int) -> dict[str, Array]:
        """The values after a step, if that step has a pin. They are read when they are used."""
        size = bytes_per_pin(self.tensors)
        place = (step // self.every - 1) * size
        if step % self.every or not size or place + size > Path(self.path).stat().st_size:
            return {}
        block = np.asarray(np.memmap(self.path, np.uint8, "c", place, size))
        spans = shards.ranges(bytes_per_pin([tensor]) for tensor in self.tensors)
        return {
            tensor.name: block[span].view(stored_type(tensor)).reshape(tensor.shape)
            for tensor, span in zip(self.tensors, spans, strict=True)
            if self.only is None or tensor.name in self.only
        }


def stored_in(folder: str | Path, tensors: list[Quantity]) -> tuple[Pins, Pins]:
    """A recording's values and gradients."""
    return Pins(str(Path(folder, "values.bin")), tensors), Pins(
        str(Path(folder, "gradients.bin")), tensors
    )


def require_room(folder: str, tensors: list[Quantity], steps: int) -> None:
    needed, free = (2 * steps + 1) * bytes_per_pin(tensors), shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"Recording {steps:,} steps of this model takes {needed / 1e9:,.1f} GB, and the disk "
            f"has {free / 1e9:,.1f} GB free. Give fewer --steps."
        )


def bytes_per_pin(tensors: list[Quantity]) -> int:
    return sum(tensor.size * stored_type(tensor).itemsize for tensor in tensors)


def stored_type(tensor: Quantity) -> np.dtype:
    return np.dtype("<f8" if tensor.format == FLOAT64 else "<f4")
