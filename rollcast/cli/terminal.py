from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A plain-text table whose first row is the header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
