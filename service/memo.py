"""A memo: a series' cached forecast and its scorecard, under a key that says what they were computed from.

key | layout, the card's size | the card | the forecast's shape | its numbers | its band | notes and label as JSON
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import get_args

import numpy as np
import orjson

from forecast_core.forecast import BAND_LEVELS, Forecast
from forecast_core.steps import Step, Unit
from service.served_model import ServedModel
from service.stores.contract import MEMO_KEY_BYTES, STAMP_BYTES, Stored

_LAYOUT = 1
_UNITS: tuple[Unit, ...] = get_args(Unit)
_HEAD = struct.Struct("<II")
_SHAPE = struct.Struct("<qHHHH")  # the step's count and unit, the first and last lead, the targets
_NUMBERS = struct.Struct("<qI?3x")  # the origin, the imputed steps, whether the model answered
_CARD_AT = MEMO_KEY_BYTES + _HEAD.size


@dataclass(slots=True)
class Answer:
    """A forecast, new or cached, with what it was made from."""

    series_id: str
    stored: Stored
    model: ServedModel
    forecast: Forecast


def make_memos(batch: Sequence[Answer], cards: Sequence[bytes]) -> list[bytes]:
    """For one model's forecasts of one shape."""
    like = batch[0].forecast
    head = batch[0].model.tag + _HEAD.pack(_LAYOUT, len(cards[0]))
    shape = _SHAPE.pack(like.step.count, _UNITS.index(like.step.unit), like.first_lead, like.horizon, len(like.band))
    memos = []
    for answer, card in zip(batch, cards, strict=True):
        forecast, stamp = answer.forecast, answer.stored.stamp[:STAMP_BYTES]
        numbers = _NUMBERS.pack(forecast.origin, forecast.imputed, forecast.method == "model")
        words = orjson.dumps((forecast.notes, forecast.label)) if forecast.notes or forecast.label else b""
        memos.append(b"".join((stamp, head, card, shape, numbers, forecast.band.tobytes(), words)))
    return memos


def cached_forecast(stored: Stored, model: ServedModel) -> Forecast | None:
    """Only if it is this model's, of the series as it is now."""
    memo = stored.memo
    if not memo or memo[:MEMO_KEY_BYTES] != stored.stamp[:STAMP_BYTES] + model.tag:
        return None
    layout, card_size = _HEAD.unpack_from(memo, MEMO_KEY_BYTES)
    if layout != _LAYOUT:
        return None
    numbers_at = _CARD_AT + card_size + _SHAPE.size
    step, first_lead, horizon, shape = _read_shape(memo[numbers_at - _SHAPE.size : numbers_at])
    origin, imputed, by_model = _NUMBERS.unpack_from(memo, numbers_at)
    band = np.ndarray(shape, np.float64, memo, numbers_at + _NUMBERS.size)
    forecast = Forecast("model" if by_model else "baseline", step, origin, imputed, [], first_lead, horizon, band)
    if words := memo[numbers_at + _NUMBERS.size + band.nbytes :]:
        forecast.notes, forecast.label = orjson.loads(words)
    return forecast


def card_in(memo: bytes | None) -> bytes:
    layout, size = _HEAD.unpack_from(memo, MEMO_KEY_BYTES) if memo else (0, 0)
    return memo[_CARD_AT : _CARD_AT + size] if memo and layout == _LAYOUT else b""


@lru_cache(maxsize=256)
def _read_shape(packed: bytes) -> tuple[Step, int, int, tuple[int, int, int]]:
    count, unit, first_lead, horizon, targets = _SHAPE.unpack(packed)
    return Step(count, _UNITS[unit]), first_lead, horizon, (targets, len(BAND_LEVELS), horizon + 1 - first_lead)
