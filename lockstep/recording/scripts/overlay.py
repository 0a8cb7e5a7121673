"""A private layer over the file system: a run sees its own writes, and the user's files stay.

The layer's state is all on disk, so that data loaders and the workers of one run share it.
"""

import hashlib
import os
import shutil
import stat
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import getcwd, lstat, readlink  # as they are before anything is redirected
from pathlib import Path
from typing import NamedTuple

MOST_LINKS = 40  # that one path may lead through, as on Linux


class Found(NamedTuple):
    seen: str
    """The absolute path in the script's view, with the links of that view followed."""
    place: str
    """Where that is on the disk: in the layer, or else at the same path."""
    is_untouched: bool
    """Whether the disk would lead there by itself."""


class Overlay:
    """The methods `to_…` take a path as the script spells it, and give the one to use for it."""

    def __init__(self, folder: Path, unprotected: Iterable[Path]) -> None:
        self._written, self._removed = (str(folder.resolve() / k) for k in ("written", "removed"))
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
        if not _mode(self._written):
            return path
        found = self.find(path, follow)
        return path if found.is_untouched else found.place

    def to_write(self, path: str, follow: bool = True) -> str:
        """For a file that is made anew."""
        seen, place, is_untouched = self.find(path, follow)
        if self._is_unprotected(seen):
            return path if is_untouched else seen
        own = Path(self._own(seen))
        if stat.S_ISDIR(_mode(self.find(str(Path(seen).parent)).place)):
            own.parent.mkdir(parents=True, exist_ok=True)
        if follow and stat.S_ISDIR(_mode(place)):  # so that writing to it fails
            own.mkdir(exist_ok=True)
        return str(own)

    def to_change(self, path: str, follow: bool = True) -> str:
        """For a file whose content is kept. Of a folder, this makes only the folder itself."""
        old, own = self.find(path, follow).place, self.to_write(path, follow)
        if _mode(old) and not _mode(own):
            if stat.S_ISDIR(_mode(old)):
                Path(own).mkdir()
            else:
                shutil.copy2(old, own, follow_symlinks=False)
        return own

    def to_fill(self, path: str, follow: bool = True) -> str:
        """For a folder that is moved, or that compiled code will work in: all of it is copied."""
        own = self.to_change(path, follow)
        if own.startswith(self._written) and stat.S_ISDIR(_mode(own)):
            for name in self.names_in(path):
                self.to_fill(str(Path(path, name)), follow=False)
        return own

    def to_enter(self, folder: str) -> str:
        """The user's own folder, where there is one, since compiled code will look there."""
        found = self.find(folder)
        return found.seen if self._shows_users(found.seen) else found.place

    def names_in(self, folder: str) -> list[str]:
        found = self.find(folder)
        names = {entry.name for entry in Path(found.place).iterdir()}
        for entry in Path(found.seen).iterdir() if self._shows_users(found.seen) else ():
            names |= set() if _mode(self._mark_of(str(entry))) else {entry.name}
        return sorted(names)

    def hide(self, path: str) -> None:
        """From now on, the run does not see what the user has at this path."""
        seen = self.find(path, follow=False).seen
        if _mode(seen) and not self._is_unprotected(seen):
            self.to_write(path, follow=False)  # so that its folder counts as changed
            Path(self._removed).mkdir(exist_ok=True)
            Path(self._mark_of(seen)).touch()

    def is_users(self, path: str) -> bool:
        real = Path(path).resolve()
        return not (real.is_relative_to(self._written) or self._is_unprotected(str(real)))

    def private_folders(self) -> list[str]:
        """Those that the run has made, and that compiled code and other programs cannot see."""
        own = (
            self.find(str(path)).seen for path in Path(self._written).rglob("*") if path.is_dir()
        )
        return [folder for folder in own if not _mode(folder)]

    def find(self, path: str, follow: bool = True, links: int = MOST_LINKS) -> Found:
        """Every file call comes here, so this works on plain strings."""
        whole = os.path.join(getcwd(), path)  # noqa: PTH109, PTH118
        inside = whole.startswith(self._written + os.sep)  # as from one of the run's open files
        drive, rest = os.path.splitdrive(whole.removeprefix(self._written) if inside else whole)
        names = [name for name in rest.replace(os.sep, "/").split("/") if name not in ("", ".")]
        seen, place, in_layer, is_removed = drive, drive + os.sep, True, False
        for done, name in enumerate(names, start=1):
            folder, seen = seen, seen + os.sep + name
            if name == "..":
                target = folder.rpartition(os.sep)[0] + os.sep
            else:
                is_removed |= in_layer and bool(_mode(self._mark_of(seen)))
                in_layer = in_layer and bool(_mode(self._own(seen)))
                place = self._own(seen) if in_layer or is_removed else seen
                if not (links and (follow or names[done:]) and stat.S_ISLNK(_mode(place))):
                    continue
                target, links = os.path.join(folder + os.sep, readlink(place)), links - 1  # noqa: PTH115, PTH118
            found = self.find(os.sep.join([target, *names[done:]]), follow, links)  # noqa: PTH118
            is_plain = not inside and (place == seen or (name == ".." and bool(_mode(folder))))
            return found._replace(is_untouched=found.is_untouched and is_plain)
        return Found(seen or os.sep, place, place == seen and not inside)

    def _own(self, seen: str) -> str:
        drive, rest = os.path.splitdrive(seen)
        return self._written + (os.sep + drive.strip(":\\")) * bool(drive) + rest

    def _shows_users(self, folder: str) -> bool:
        marks = (self._mark_of(str(own)) for own in (Path(folder), *Path(folder).parents))
        return stat.S_ISDIR(_mode(folder)) and not any(map(_mode, marks))

    def _mark_of(self, seen: str) -> str:
        return self._removed + os.sep + hashlib.sha256(os.fsencode(seen)).hexdigest()

    def _is_unprotected(self, seen: str) -> bool:
        return any(Path(seen).is_relative_to(folder) for folder in self._unprotected)


def _mode(path: str) -> int:
    """Of the file or link itself, or 0 if there is none."""
    try:
        return lstat(path).st_mode
    except (OSError, ValueError):
        return 0
