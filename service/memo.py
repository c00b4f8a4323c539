"""A memo: a series' cached forecast and its scorecard, under a key that says what they were computed from."""

import struct
from functools import lru_cache
from typing import get_args

import numpy as np
import orjson

from forecast_core.forecast import BAND_LEVELS, Forecast, Method
from forecast_core.steps import Step, Unit
from service.scorecard import Scorecard
from service.served_model import ServedModel
from service.stores.contract import MEMO_KEY_BYTES, STAMP_BYTES, Stored

_LAYOUT = 1
_METHODS: tuple[Method, ...] = get_args(Method)
_UNITS: tuple[Unit, ...] = get_args(Unit)
# The layout, the scorecard's size; the method, step, origin, imputed steps, leads and targets. The band follows,
# then the notes and the label as JSON if there are any, and last the scorecard.
_HEADER = struct.Struct("<BI BBq q I HH H 7x")
_BAND_AT = MEMO_KEY_BYTES + _HEADER.size


def make_memo(stored: Stored, model: ServedModel, forecast: Forecast, card: Scorecard | None) -> bytes:
    packed_card, step, band = card.pack() if card else b"", forecast.step, forecast.band
    header = _HEADER.pack(
        _LAYOUT,
        len(packed_card),
        _METHODS.index(forecast.method),
        _UNITS.index(step.unit),
        step.count,
        forecast.origin,
        forecast.imputed,
        forecast.first_lead,
        forecast.horizon,
        len(band),
    )
    words = orjson.dumps((forecast.notes, forecast.label)) if forecast.notes or forecast.label else b""
    return b"".join((stored.stamp[:STAMP_BYTES], model.tag, header, band.tobytes(), words, packed_card))


def cached_forecast(stored: Stored, model: ServedModel) -> Forecast | None:
    """Only if it is this model's, of the series as it is now."""
    memo = stored.memo
    if not memo or not memo.startswith(stored.stamp[:STAMP_BYTES] + model.tag) or memo[MEMO_KEY_BYTES] != _LAYOUT:
        return None
    _, card_size, method, unit, count, origin, imputed, first, last, targets = _HEADER.unpack_from(memo, MEMO_KEY_BYTES)
    band = np.ndarray((targets, len(BAND_LEVELS), last + 1 - first), np.float64, memo, _BAND_AT)
    forecast = Forecast(_METHODS[method], _step(count, unit), origin, imputed, [], first, last, band)
    if words := memo[_BAND_AT + band.nbytes : len(memo) - card_size]:
        forecast.notes, forecast.label = orjson.loads(words)
    return forecast


def scorecard_in(memo: bytes | None) -> Scorecard:
    if memo and memo[MEMO_KEY_BYTES] == _LAYOUT and (card_size := _HEADER.unpack_from(memo, MEMO_KEY_BYTES)[1]):
        return Scorecard.unpack(memo[-card_size:])
    return Scorecard()


@lru_cache(maxsize=256)
def _step(count: int, unit: int) -> Step:
    return Step(count, _UNITS[unit])
