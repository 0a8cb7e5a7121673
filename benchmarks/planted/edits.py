"""Edits to a script's text. Each finds exactly one line, or raises `NoSuchLineError`."""

from dataclasses import dataclass
from difflib import SequenceMatcher


class NoSuchLineError(ValueError):
    """The script has no line, or several, with the text that an edit looks for."""


@dataclass(frozen=True)
class Edit:
    """On the line that holds `on`, put `new` for `old`. Added lines take its indentation."""

    on: str
    old: str
    new: str


def swap(old: str, new: str, on: str = "") -> Edit:
    return Edit(on or old, old, new)


def swap_if(old: str, new: str, on: str = "", *, when: str) -> Edit:
    """Swap an expression in only one of the layers that share its line."""
    return swap(old, f"({new} if {when} else {old})", on)


def before(statement: str, *lines: str) -> Edit:
    return swap(statement, "\n".join([*lines, statement]))


def after(statement: str, *lines: str) -> Edit:
    return swap(statement, "\n".join([statement, *lines]))


def delete(statement: str) -> Edit:
    return swap(statement, "")


def find(lines: list[str], text: str) -> int:
    """Return the index of the one line that holds the text."""
    found = [index for index, line in enumerate(lines) if text in line]
    if len(found) != 1:
        raise NoSuchLineError(f"{text!r} is on {len(found)} lines; it must be on one")
    return found[0]


def apply(lines: list[str], edits: list[Edit]) -> list[str]:
    lines = list(lines)
    for edit in edits:
        index = find(lines, edit.on)
        code = lines[index].lstrip()
        if code.count(edit.old) != 1:
            raise NoSuchLineError(f"{edit.old!r} must be exactly once in {code!r}")
        indent = lines[index].removesuffix(code)
        edited = code.replace(edit.old, edit.new).splitlines()
        lines[index : index + 1] = [indent + line for line in edited]
    return lines


def changed(old: list[str], new: list[str]) -> set[int]:
    """Return the indices of the new lines that differ. A deletion gives the line in its place."""
    indices = set()
    for kind, _, _, start, stop in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind != "equal":
            indices.update(range(start, max(stop, start + 1)))
    return indices
