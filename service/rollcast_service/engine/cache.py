"""A memo: a series' cached answer and its scorecard, under a key that says what they were computed from.

key | layout, the card's size | the card | the answer's lines

After a restart of the store, the lines may be missing.
"""

import struct
from collections.abc import Sequence

from rollcast_service.engine.answer import Answer
from rollcast_service.engine.served_model import ServedModel
from rollcast_service.stores.contract import MEMO_KEY_BYTES, STAMP_BYTES

_LAYOUT = 1
_HEAD = struct.Struct("<II")
_CARD_AT = MEMO_KEY_BYTES + _HEAD.size


def make_memos(
    model: ServedModel, stamps: Sequence[bytes], cards: Sequence[bytes], lines: Sequence[bytes]
) -> list[bytes]:
    """The cards are of one size."""
    head = model.tag + _HEAD.pack(_LAYOUT, len(cards[0]))
    parts = [stamp[:STAMP_BYTES] for stamp in stamps], [head] * len(stamps), cards, lines
    return list(map(b"".join, zip(*parts, strict=True)))


def cached_answer(model: ServedModel, stamp: bytes, memo: bytes) -> Answer | None:
    """Only if it is this model's, of the series as it is now."""
    if not memo.startswith(stamp[:STAMP_BYTES] + model.tag):
        return None
    layout, card_size = _HEAD.unpack_from(memo, MEMO_KEY_BYTES)
    lines = memo[_CARD_AT + card_size :]
    return Answer(model, lines) if lines and layout == _LAYOUT else None


def card_in(memo: bytes) -> bytes:
    layout, size = _HEAD.unpack_from(memo, MEMO_KEY_BYTES) if memo else (0, 0)
    return memo[_CARD_AT : _CARD_AT + size] if layout == _LAYOUT else b""
