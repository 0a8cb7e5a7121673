"""What the messages of every layer share."""

from collections.abc import Iterable

CONTROL_CHARACTERS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"  # a terminal would obey them


def listing(items: Iterable[str], most: int = 12, total: int | None = None) -> str:
    """`total` is how many there are, where only the first were kept."""
    shown = list(items)
    total = len(shown) if total is None else total
    more = f" and {total - most:,} more" if total > most else ""
    return ", ".join(shown[:most]) + more
