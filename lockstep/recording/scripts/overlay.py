"""A private layer over the file system: a run sees its own writes, and the user's files stay.

The layer's state is all on disk, so that data loaders and the workers of one run share it.
"""

import hashlib
import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath

MOST_LINKS = 40  # that one path may lead through, as on Linux


class Overlay:
    """Its methods take a path as the script spells it, and give the one to use in its place."""

    def __init__(self, folder: Path, unprotected: Iterable[Path]) -> None:
        folder = folder.resolve()
        self._written, self._removed = folder / "written", folder / "removed"
        self._unprotected = [path.resolve() for path in unprotected]
        self._thread = threading.local()

    @contextmanager
    def busy(self) -> Iterator[bool]:
        """Marks this thread's file calls as the overlay's own. Gives False if they already were."""
        was_busy, self._thread.busy = getattr(self._thread, "busy", False), True
        try:
            yield not was_busy
        finally:
            self._thread.busy = was_busy

    def to_read(self, path: str, follow: bool = True) -> str:
        if not self._written.exists() and not self._removed.exists():
            return path
        seen = self._as_seen(path, follow)
        place = self._place(seen)
        return path if place == Path(os.path.realpath(path)) else str(place)

    def to_write(self, path: str, follow: bool = True) -> str:
        """For a file that is made anew."""
        seen = self._as_seen(path, follow)
        if self._is_unprotected(seen):
            return path
        if self._place(seen.parent).is_dir():
            self._own(seen).parent.mkdir(parents=True, exist_ok=True)
        if follow and self._place(seen).is_dir():  # so that writing to it fails
            self._own(seen).mkdir(exist_ok=True)
        return str(self._own(seen))

    def to_change(self, path: str, follow: bool = True) -> str:
        """For a file whose content is kept. Of a folder, this makes only the folder itself."""
        old, own = self._place(self._as_seen(path, follow)), self.to_write(path, follow)
        if own != path and not os.path.lexists(own) and os.path.lexists(old):
            if old.is_dir() and not old.is_symlink():
                Path(own).mkdir()
            else:
                shutil.copy2(old, own, follow_symlinks=False)
        return own

    def to_fill(self, path: str, follow: bool = True) -> str:
        """For a folder that is moved, or that compiled code will work in: all of it is copied."""
        own = self.to_change(path, follow)
        if own != path and Path(own).is_dir() and not Path(own).is_symlink():
            for name in self.names_in(path):
                self.to_fill(str(Path(path, name)), follow=False)
        return own

    def names_in(self, folder: str) -> list[str]:
        seen = self._as_seen(folder)
        names = {entry.name for entry in self._place(seen).iterdir()}
        if seen.is_dir() and not self._is_removed(seen):
            names |= {e.name for e in seen.iterdir() if not self._mark_of(e).exists()}
        return sorted(names)

    def has_changed(self, folder: str) -> bool:
        return self.to_read(folder) != folder

    def hide(self, path: str) -> None:
        """From now on, the run does not see what the user has at this path."""
        seen = self._as_seen(path, follow=False)
        if os.path.lexists(seen) and not self._is_unprotected(seen):
            self.to_write(path, follow=False)  # so that its folder counts as changed
            self._removed.mkdir(parents=True, exist_ok=True)
            self._mark_of(seen).touch()

    def _as_seen(self, path: str, follow: bool = True, links: int = MOST_LINKS) -> Path:
        """The absolute path in the script's view, with the links of that view followed."""
        whole = Path(path).absolute()
        if whole.is_relative_to(self._written):  # the script got it from one of its own files
            whole = Path(whole.anchor, whole.relative_to(self._written))
        seen = Path(whole.anchor)
        for left, name in enumerate(whole.parts[1:], start=2 - len(whole.parts)):
            seen = seen.parent if name == ".." else seen / name
            if links and (follow or left) and (place := self._place(seen)).is_symlink():
                seen = self._as_seen(str(seen.parent / place.readlink()), links=links - 1)
        return seen

    def _place(self, seen: Path) -> Path:
        own = self._own(seen)
        return own if os.path.lexists(own) or self._is_removed(seen) else seen

    def _own(self, seen: PurePath) -> Path:
        return self._written / seen.drive.strip(":\\") / seen.relative_to(seen.anchor)

    def _is_removed(self, seen: Path) -> bool:
        marks = map(self._mark_of, (seen, *seen.parents))
        return self._removed.exists() and any(mark.exists() for mark in marks)

    def _mark_of(self, seen: PurePath) -> Path:
        return self._removed / hashlib.sha256(os.fsencode(seen)).hexdigest()

    def _is_unprotected(self, seen: Path) -> bool:
        return any(seen.is_relative_to(folder) for folder in self._unprotected)
