"""Says which legacy code page was guessed, since the bytes of a file do not settle it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from rollcast.readers.cells import Cells
from rollcast.readers.wording import quoted
from rollcast_core.errors import RollcastError

_NOT_ASCII = r"[^\x00-\x7f]"
_CELL_BOUNDARY = re.compile(r'[,;\t|"\r\n]')


def describe_guess(encoding: str, head: bytes, cells: Cells | None = None) -> str | None:
    """A remark that lets the user check a guessed code page. Unicode and plain ASCII need none."""
    if encoding.lower().startswith("utf"):
        return None
    example = _name_in(cells) if cells else None
    if example is None and not head.isascii():
        line = next(line for line in head.splitlines() if not line.isascii())
        texts = _CELL_BOUNDARY.split(line.decode(encoding, errors="replace"))
        example = next(text.strip() for text in texts if not text.isascii())
    if example is None:
        return None
    return (
        f"the encoding is guessed to be {encoding}, which gives {quoted(example)}: "
        "if that is garbled, name the right one with --encoding, such as cp1250, cp1251 or cp932"
    )


def _name_in(cells: Cells) -> str | None:
    for name in cells.names:
        if not name.isascii():
            return name
    for column in cells.frame:
        if len(texts := column.filter(column.str.contains(_NOT_ASCII))):
            return str(texts[0])
    return None


@contextmanager
def mentioning(guess: str | None) -> Iterator[None]:
    """Adds the remark to any error, since a wrong guess can be the cause of each."""
    try:
        yield
    except RollcastError as error:
        if guess:
            error.args = (f"{error}. Note: {guess}",)
        raise
