"""Sending Python's own file functions through the overlay."""

import builtins
import errno
import gc
import io
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

from lockstep.recording.patching import Call, wrap
from lockstep.recording.scripts.overlay import Overlay

Handler = Callable[..., Any]
"""Takes the overlay, the original function, and its arguments."""

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT

_overlay: Overlay | None = None


def protect(overlay: Overlay) -> None:
    global _overlay
    _overlay = overlay


def redirect(owner: Any, name: str, handler: Handler) -> None:
    """Until `protect` is called, and inside the overlay's own work, the function is as it was."""

    def around(original: Call, *arguments: Any, **named: Any) -> Any:
        by_descriptor = any(key.endswith("dir_fd") and named[key] is not None for key in named)
        if _overlay is None or by_descriptor:
            return original(*arguments, **named)
        with _overlay.busy() as is_the_scripts_call:
            call = partial(original, *arguments, **named)
            if is_the_scripts_call:
                call = handler(_overlay, original, *arguments, **named)
        return call()

    if original := getattr(owner, name, None):
        wrap(owner, name, around)
        for able in os.supports_follow_symlinks, os.supports_fd, os.supports_effective_ids:
            able |= {getattr(owner, name)} if original in able else set()


def local_path(value: object) -> str | None:
    """None for an open file, a descriptor or an address."""
    if not isinstance(value, str | bytes | os.PathLike):
        return None
    path = os.fsdecode(value).removeprefix("file://")
    return None if "://" in path or not path else path


def moved(how: str, place: int = 0, keyword: str = "path", **options: bool) -> Handler:
    """The handler that passes one argument through the overlay's method `how`."""

    def handler(overlay: Overlay, original: Call, *arguments: Any, **named: Any) -> Call:
        def in_overlay(value: Any) -> Any:
            if (path := local_path(value)) is None:
                return value
            own = getattr(overlay, how)(
                path, **{"follow": named.get("follow_symlinks", True)} | options
            )
            return value if own == path else os.fsencode(own) if isinstance(value, bytes) else own

        changed = [in_overlay(v) if i == place else v for i, v in enumerate(arguments)]
        named |= {keyword: in_overlay(named[keyword])} if keyword in named else {}
        return partial(original, *changed, **named)

    return handler


def by_mode(place: int, keyword: str) -> Handler:
    """For a function whose path is followed by a mode such as "w"."""

    def handler(overlay: Overlay, original: Call, *arguments: Any, **named: Any) -> Call:
        mode = str(next(iter(arguments[place + 1 :]), named.get("mode", "r")))
        if "x" in mode or mode == "w-":
            own = _make(place, keyword)
        elif "w" in mode:
            own = moved("to_write", place, keyword)
        else:
            own = moved("to_change" if "a" in mode or "+" in mode else "to_read", place, keyword)
        return own(overlay, original, *arguments, **named)

    return handler


def _open(
    overlay: Overlay, original: Call, path: Any, flags: int, *more: Any, **named: Any
) -> Call:
    handler = moved("to_change" if flags & WRITING else "to_read", follow=not flags & os.O_EXCL)
    return handler(overlay, original, path, flags, *more, **named)


def _make(place: int, keyword: str) -> Handler:
    """For what must be new, so that the call fails where the user has something."""
    return moved("to_change", place, keyword, follow=False)


def _link(overlay: Overlay, original: Call, src: Any, dst: Any, **named: Any) -> Call:
    ends = (overlay.to_change(os.fsdecode(end), follow=False) for end in (src, dst))
    return partial(original, *ends, **named)


def _remove(overlay: Overlay, original: Call, path: Any, *more: Any, **named: Any) -> Call:
    path = os.fsdecode(path)
    if original.__name__ != "rmtree":
        _require_empty(overlay, path)
    with _stand_in(overlay, path) as own:
        original(own, *more, **named)
    overlay.hide(path)
    return lambda: None


def _rename(overlay: Overlay, original: Call, src: Any, dst: Any, **named: Any) -> Call:
    source, target = os.fsdecode(src), os.fsdecode(dst)
    moving = overlay.to_fill(source, follow=False)
    if moving != overlay.to_write(target, follow=False):
        _require_empty(overlay, target)
    with _stand_in(overlay, target) as own:
        original(moving, own)
    overlay.hide(source)
    overlay.hide(target)
    return lambda: None


@contextmanager
def _stand_in(overlay: Overlay, path: str) -> Iterator[Path]:
    """An empty file or folder in the place of the user's, so that a call fails just as it would."""
    old, own = Path(overlay.to_read(path, follow=False)), Path(overlay.to_write(path, follow=False))
    is_needed = os.path.lexists(old) and not os.path.lexists(own)
    is_folder = old.is_dir() and not old.is_symlink()
    if is_needed:
        own.mkdir() if is_folder else own.touch()
    try:
        yield own
    except OSError:
        if is_needed:
            own.rmdir() if is_folder else own.unlink()
        raise


def _require_empty(overlay: Overlay, path: str) -> None:
    place = Path(overlay.to_read(path, follow=False))
    if place.is_dir() and not place.is_symlink() and overlay.names_in(path):
        raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), path)


def _change_folder(overlay: Overlay, original: Call, path: Any) -> Call:
    return partial(original, overlay.to_enter(folder) if (folder := local_path(path)) else path)


def _current_folder(overlay: Overlay, original: Call) -> Call:
    return partial(str, overlay.find(".").seen)


def _list(overlay: Overlay, original: Call, path: Any = ".") -> Call:
    if (folder := local_path(path)) is None or overlay.find(folder).is_untouched:
        return partial(original, path)
    names = overlay.names_in(folder)
    own = list(map(os.fsencode, names)) if isinstance(path, bytes) else names
    return lambda: own if original.__name__ == "listdir" else _Entries(os.fspath(path), own)


class _Entry:
    """As `os.DirEntry`, which cannot be made."""

    def __init__(self, folder: Any, name: Any) -> None:
        self.name, self.path = name, os.path.join(folder, name)  # noqa: PTH118 (it may be bytes)
        self._path = Path(os.fsdecode(self.path))

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return self._path.stat(follow_symlinks=follow_symlinks)

    def is_symlink(self) -> bool:
        return self._path.is_symlink()

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._path.is_dir() and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._path.is_file() and (follow_symlinks or not self.is_symlink())


class _Entries(Iterator[_Entry]):
    """As what `os.scandir` returns."""

    def __init__(self, folder: Any, names: list[Any]) -> None:
        self._entries = (_Entry(folder, name) for name in names)

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries.close()


@cache
def redirect_python() -> None:
    """Before any library is imported, since it may keep these functions under its own names."""
    for owner in builtins, io:
        redirect(owner, "open", by_mode(0, "file"))
    handlers: dict[str, Handler] = {
        "stat access statvfs listxattr getxattr": moved("to_read"),
        "lstat readlink": moved("to_read", follow=False),
        "chmod chown utime truncate setxattr": moved("to_change"),
        "mkdir": _make(0, "path"),
        "symlink": _make(1, "dst"),
        "link": _link,
        "open": _open,
        "remove unlink rmdir": _remove,
        "rename replace": _rename,
        "listdir scandir": _list,
        "chdir": _change_folder,
        "getcwd": _current_folder,
    }
    for names, handler in handlers.items():
        for name in names.split():
            redirect(os, name, handler)
    redirect(shutil, "rmtree", _remove)
    _replace_kept_copies_of(builtins.open)
    sys.addaudithook(_refuse_other_writes)


def _replace_kept_copies_of(wrapper: Any) -> None:
    """NumPy and bz2 are imported already, and have put `open` into tables of their own."""
    original, imports_own = wrapper.__wrapped__, vars(sys.modules["_io"])
    for table in gc.get_referrers(original):
        if isinstance(table, dict) and table is not imports_own and "__wrapped__" not in table:
            table |= {key: wrapper for key, value in table.items() if value is original}


def _refuse_other_writes(event: str, arguments: tuple[Any, ...]) -> None:
    """Python announces each file that it opens, also by ways that cannot be redirected."""
    if (
        event == "open"
        and _overlay
        and arguments[2] & WRITING
        and (path := local_path(arguments[0]))
    ):
        with _overlay.busy() as is_the_scripts_call:
            if is_the_scripts_call and "__pycache__" not in path and _overlay.is_users(path):
                raise PermissionError(f"Lockstep cannot keep this way of writing off {path}.")
