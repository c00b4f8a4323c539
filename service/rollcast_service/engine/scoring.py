"""Scores series' forecasts as their actuals arrive, a batch of series at a time.

One forecast is held until every one of its steps has been scored; then the newest takes its place. So each actual
counts once, however often it is sent, and all leads from 1 to the horizon count alike.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from rollcast_core.arrays import Floats, Ints, Mask
from rollcast_core.forecast.results import Forecasts, Leads

ANOMALY_DISTANCE = 4.0
"""A point this many times as far from the median as the band's edge is anomalous: 5 sigma, for normal errors."""

_FIRST_RANKED_AT = 3
_FARTHEST = 1e6
_SUMS_BYTES = 32


@cache
def _card_type(leads: int) -> np.dtype[np.void]:
    """Times are axis positions, and a band is p10, the median and p90."""
    sums = [("sums", "<f8", 4)]  # steps scored, those in the band, their error, seasonal naive's
    # The band of each lead as shares of its span: float32 alone would lose a wave of 10 on top of 1e9.
    held = [(name, "<i8") for name in ("width", "origin", "next_lead", "last_lead")]
    shares = [("lowest", "<f8"), ("span", "<f8"), ("shares", "<f4", (leads, 3))]
    upcoming = [("upcoming_at", "<i8"), ("upcoming", "<f8", 3)]  # the newest forecast's first row
    newest = [("newest_at", "<i8"), ("expected", "<f8", 3), ("distance", "<f8")]  # how the newest point fared
    return np.dtype([*sums, *held, *shares, *upcoming, *newest])


class ScoreUpdate(NamedTuple):
    added: Floats
    """[B, 5]: to each of the sums, and then the new anomalies."""
    worst: Floats
    anomalous: Floats
    """[B]: the places in the two rankings, with NaN for no change."""


class Scorecards:
    """Of series whose forecasts have the same leads."""

    def __init__(self, packed: Sequence[bytes], leads: Leads) -> None:
        """A card for other leads keeps its sums alone, and an empty one starts at zero."""
        self._leads, card_type = leads, _card_type(leads.last + 1 - leads.first)
        size = card_type.itemsize
        fitted = [card if len(card) == size else card[:_SUMS_BYTES].ljust(size, b"\0") for card in packed]
        self.cards = np.frombuffer(bytearray().join(fitted), card_type)

    def pack(self) -> list[bytes]:
        packed: list[bytes] = self.cards.view(f"V{self.cards.itemsize}").tolist()
        return packed

    def relative_errors(self) -> Floats:
        """Against seasonal naive's. Above 1 the model does worse."""
        error, naive_error = self.cards["sums"].T[2:]
        with np.errstate(all="ignore"):
            return np.where(error == naive_error, 1.0, np.minimum(error / naive_error, _FARTHEST))

    def update(self, batches: Sequence[Forecasts], is_open: Mask) -> ScoreUpdate:
        """Takes in the actuals that led to new forecasts. Where a last step `is_open`, it is not yet whole."""
        cards, (step, first_lead, _) = self.cards, self._leads
        width, origins = step.width, np.concatenate([batch.origins for batch in batches])
        histories = np.concatenate([batch.histories[:, 0] for batch in batches])
        bands = np.concatenate([batch.bands[:, 0] for batch in batches])
        holds = cards["width"] == width
        steps_on = (origins - cards["origin"] + width // 2) // width
        was_ranked, was_anomalous = cards["sums"][:, 0] >= _FIRST_RANKED_AT, cards["distance"] > ANOMALY_DISTANCE

        added = np.zeros((len(cards), 5))
        season = next((season for season in step.seasons[:1] if season < histories.shape[1]), 1)
        added[:, :4] = self._score(histories, steps_on, np.where(holds, steps_on - is_open, 0), season)
        cards["sums"] += added[:, :4]
        actuals = np.where(is_open, histories[:, -2], histories[:, -1])
        is_new = self._judge_newest(actuals, origins - is_open * width, steps_on - is_open, holds, width // 2)
        is_anomalous = cards["distance"] > ANOMALY_DISTANCE
        added[:, 4] = is_anomalous & (is_new | ~was_anomalous)

        cards["upcoming_at"], cards["upcoming"] = origins + first_lead * width, bands[..., 0]
        is_spent = holds & (cards["next_lead"] > cards["last_lead"])
        if len(rows := (~holds | is_spent | (origins == cards["origin"])).nonzero()[0]):
            self._hold(rows, origins[rows], bands[rows])
        # Ranked early once, and then whenever a held forecast has been scored to its end.
        is_ranked = (cards["sums"][:, 0] >= _FIRST_RANKED_AT) & (is_spent | ~was_ranked)
        anomalous = np.where(is_anomalous, cards["distance"], np.where(was_anomalous, 0, np.nan))
        return ScoreUpdate(added, np.where(is_ranked, self.relative_errors(), np.nan), anomalous)

    def _score(self, histories: Floats, steps_on: Ints, reached: Ints, season: int) -> Floats:
        """Scores each held forecast up to the lead that its series has `reached`."""
        cards, length = self.cards, histories.shape[1]
        firsts, lasts = np.maximum(cards["next_lead"], steps_on - length + 1), np.minimum(reached, cards["last_lead"])
        counts = np.maximum(lasts - firsts + 1, 0) * (lasts > 0)
        cards["next_lead"] = np.maximum(cards["next_lead"], lasts + 1)
        rows = np.arange(len(cards)).repeat(counts)
        leads = np.arange(len(rows)) + (firsts + counts - counts.cumsum())[rows]
        at = length - 1 - steps_on[rows] + leads
        # Seasonal naive as it would have run at the held origin, going back a season for each missing reading.
        earlier = at - (leads + season - 1) // season * season
        while (is_missing := (earlier >= 0) & np.isnan(naive := histories[rows, np.maximum(earlier, 0)])).any():
            earlier -= season * is_missing
        actual, (low, median, high) = histories[rows, at], self._held(rows, leads).T
        counted = (earlier >= 0) & ~np.isnan(actual)
        parts = counted, (low <= actual) & (actual <= high), np.abs(actual - median), np.abs(actual - naive)
        return np.array([np.bincount(rows[counted], part[counted], len(cards)) for part in parts], np.float64).T

    def _judge_newest(self, actuals: Floats, times: Ints, leads: Ints, holds: Mask, slack: int) -> Mask:
        """Returns which points are new. A correction is judged by the same band as the point it replaces."""
        cards = self.cards
        is_new: Mask = holds & (np.abs(times - cards["newest_at"]) > slack)
        expected = np.where(is_new[:, None], cards["upcoming"], np.where(holds[:, None], cards["expected"], np.nan))
        if len(rows := (is_new & (np.abs(times - cards["upcoming_at"]) > slack)).nonzero()[0]):
            from_last = cards["last_lead"][rows] - leads[rows]
            within = rows[(from_last >= 0) & (from_last < cards["shares"].shape[1])]
            expected[rows] = np.nan
            expected[within] = self._held(within, leads[within])
        low, median, high = expected.T
        # A bound at zero can leave one side of the band with no width, and a constant series both.
        edge = np.maximum(np.maximum(high - median, median - low), 1e-6 * np.abs(median) + 1e-200)
        cards["distance"] = np.fmax(np.minimum(np.abs(actuals - median) / edge, _FARTHEST), 0)
        cards["newest_at"], cards["expected"] = np.where(is_new, times, cards["newest_at"]), expected
        return is_new

    def _held(self, rows: Ints, leads: Ints) -> Floats:
        """[rows, 3]"""
        shares = self.cards["shares"][rows, leads - self.cards["last_lead"][rows] - 1]
        bands: Floats = self.cards["lowest"][rows, None] + self.cards["span"][rows, None] * shares
        return bands

    def _hold(self, rows: Ints, origins: Ints, bands: Floats) -> None:
        lowest = bands[:, 0].min(axis=1)
        span = bands[:, 2].max(axis=1) - lowest
        shares = (bands.transpose(0, 2, 1) - lowest[:, None, None]) / np.where(span > 0, span, 1)[:, None, None]
        step, first_lead, last_lead = self._leads
        fields = {"width": step.width, "origin": origins, "next_lead": first_lead, "last_lead": last_lead}
        for name, values in (fields | {"lowest": lowest, "span": span, "shares": shares}).items():
            self.cards[name][rows] = values
