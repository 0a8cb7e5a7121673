"""Files that Lockstep writes: each is either whole or as it was, and says which format it has."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from lockstep.tables.dataset import Parts
from lockstep_spec import InputError

PathLike = str | os.PathLike[str]

# A file name that is not UTF-8 may be part of the text. Escaped, it is still valid in JSON.
AS_TEXT: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}


@contextmanager
def writing(path: PathLike) -> Iterator[IO[str]]:
    """Open a text file that takes the place of `path` only if the block ends well."""
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        if Path(path).exists() and not Path(path).is_file():  # such as a pipe: nothing to replace
            with Path(path).open("w", **AS_TEXT) as file:
                yield file
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", **AS_TEXT) as file:
                if target.exists():  # a private file stays private
                    shutil.copymode(target, draft)
                yield file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def protect(inputs: list[object], outputs: list[PathLike | None]) -> None:
    """Refuse to write over a file that the same command reads or writes."""
    taken: list[Path] = []
    for source in inputs:
        if parts := Parts.of(source):
            taken += parts.paths
        elif isinstance(source, str | os.PathLike):
            taken.append(Path("/dev/stdin" if source == "-" else source))
    for output in (output for output in outputs if output is not None):
        if not isinstance(output, str | os.PathLike):
            raise InputError(
                f"An output must be a path, not a {type(output).__name__}. Features and labels "
                "are given as one pair: (features, labels)."
            )
        if Path(output).suffix == ".py":  # as when the output's own name was left out
            raise InputError(f"{output} is a Python file, which Lockstep does not write over.")
        if any(_is_same(Path(output), path) for path in taken):
            raise InputError(f"{output} is already in use by this command: choose another name.")
        taken.append(Path(output))


def _is_same(one: Path, other: Path) -> bool:
    """Only the file system knows of links, and of whether letter case counts."""
    return (
        one.samefile(other)
        if one.is_file() and other.exists()
        else one.resolve() == other.resolve()
    )


def write_stored(path: PathLike, kind: str, version: int, content: dict[str, Any]) -> None:
    """Write JSON that begins with its format and that format's version."""
    with writing(path) as file:
        stored = {"format": kind, "format_version": version} | content
        json.dump(stored, file, indent=2, ensure_ascii=False, allow_nan=False, default=str)
        file.write("\n")


@contextmanager
def read_stored(path: PathLike, kind: str, version: int) -> Iterator[dict[str, Any]]:
    """The content of such a file. A field that the block cannot use makes it a damaged file."""
    try:
        content = json.loads(Path(path).read_bytes())
        if not isinstance(content, dict) or content.get("format") != kind:
            raise ValueError(f'it lacks "format": "{kind}"')
        if content["format_version"] > version:
            raise ValueError(
                f"it has format version {content['format_version']}, and this release reads up to "
                f"{version}. Upgrade Lockstep"
            )
        yield content
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except KeyError as error:
        raise InputError(f"{path} is a damaged {kind} file: it lacks {error}.") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a usable {kind} file: {str(error).rstrip('.')}.") from None
