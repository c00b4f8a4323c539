"""Counts and lists as they appear in messages."""

from collections.abc import Sequence

_LONGEST_QUOTE = 60


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, such as `1 row` or `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(text: str | None) -> str:
    """Returns the text in quotation marks, cut short if it is long."""
    text = text or ""
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def listed(names: Sequence[str], most: int = 12) -> str:
    """Returns the first few names in quotation marks, and how many more there are."""
    shown = ", ".join(map(quoted, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
