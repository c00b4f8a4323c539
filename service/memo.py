"""A memo: a series' cached forecast and its scorecard, under a key that says what they were computed from."""

import struct

from forecast_core.forecast import Forecast
from service.scorecard import Scorecard
from service.served_model import ServedModel
from service.stores.contract import MEMO_KEY_BYTES, STAMP_BYTES, Stored

_LAYOUT = 1
_HEADER = struct.Struct("<BI")  # the layout, and the size of the scorecard
_CARD_AT = MEMO_KEY_BYTES + _HEADER.size


def make_memo(stored: Stored, model: ServedModel, forecast: Forecast, card: Scorecard | None) -> bytes:
    packed_card = card.pack() if card else b""
    header = _HEADER.pack(_LAYOUT, len(packed_card))
    return b"".join((stored.stamp[:STAMP_BYTES], model.tag, header, packed_card, forecast.pack()))


def cached_forecast(stored: Stored, model: ServedModel) -> Forecast | None:
    """Only if it is this model's, of the series as it is now."""
    memo = stored.memo
    if not memo or not memo.startswith(stored.stamp[:STAMP_BYTES] + model.tag):
        return None
    layout, card_size = _HEADER.unpack_from(memo, MEMO_KEY_BYTES)
    return Forecast.unpack(memo[_CARD_AT + card_size :]) if layout == _LAYOUT else None


def scorecard_in(memo: bytes | None) -> Scorecard:
    if memo:
        layout, card_size = _HEADER.unpack_from(memo, MEMO_KEY_BYTES)
        if card_size and layout == _LAYOUT:
            return Scorecard.unpack(memo[_CARD_AT : _CARD_AT + card_size])
    return Scorecard()
