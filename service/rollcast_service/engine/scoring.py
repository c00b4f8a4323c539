"""Scores series' forecasts as their actuals arrive, a batch of series at a time.

One forecast is held until every one of its steps has been scored; then the newest takes its place. So each actual
counts once, however often it is sent, and all leads from 1 to the horizon count alike. A reading that is wild
beyond doubt is not scored.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollcast_core.arrays import Floats, Ints, Mask
from rollcast_core.forecast.results import Forecasts, Leads
from rollcast_core.preprocess.wild import wild_readings
from rollcast_core.spec import DEFAULT_BUFFER
from rollcast_service.stores.contract import SCORECARD_ID_BYTES

ANOMALY_DISTANCE = 4.0
"""A point this many times as far from the median as the band's edge is anomalous: 5 sigma, for normal errors."""

_FIRST_RANKED_AT = 3
_FARTHEST = 1e6
_STEPS_PER_PERIOD = 168
"""A series' scores cover the present period and the one before it."""
_LARGEST_SCALED_ERROR = 10.0

# Times are axis positions, and a band is p10, the median and p90. The held forecast's bands follow a card, in float32
# and as shares of their span: float32 alone would lose a wave of 10 on top of 1e9.
_CARD = np.dtype(
    [
        ("id", f"V{SCORECARD_ID_BYTES}"),
        ("sums", "<f8", 4),  # steps scored, those in the band, their error, seasonal naive's
        *((name, "<i8") for name in ("width", "origin", "next_lead", "last_lead")),  # the held forecast
        ("lowest", "<f8"),
        ("span", "<f8"),
        ("upcoming_at", "<i8"),  # the newest forecast's first row
        ("upcoming", "<f8", 3),
        ("newest_at", "<i8"),  # how the newest point fared
        ("expected", "<f8", 3),
        ("distance", "<f8"),
        ("scale", "<f8"),  # the usual change over a season
        ("forgotten", "<f8"),  # steps scored in older periods
        ("earlier_sums", "<f8", 4),
    ]
)
_BAND_BYTES = 12


class ScoreUpdate(NamedTuple):
    added: Floats
    """[B, 5]: the steps scored, those in the band, both errors in the series' scale, and the new anomalies."""
    worst: Floats
    anomalous: Floats
    """[B]: the places in the two rankings, with NaN for no change."""


class PackedScorecard(NamedTuple):
    scorecard: bytes
    changed_bytes: int


class _ScoredSteps(NamedTuple):
    """Each field is [steps]."""

    rows: Ints
    is_in_band: Mask
    error: Floats
    naive_error: Floats


class Scorecards:
    """Of series whose new forecasts have the same leads. Those that they hold may reach further, or less far."""

    def __init__(self, packed: Sequence[bytes], leads: Leads) -> None:
        """An empty card starts at zero."""
        self._leads, size = leads, _CARD.itemsize
        self.cards = np.frombuffer(bytearray().join([card[:size] or bytes(size) for card in packed]), _CARD)
        self._shares = [card[size:] for card in packed]
        self._all_shares = np.frombuffer(b"".join(self._shares), np.float32).reshape(-1, 3)
        self._held_leads = np.array(list(map(len, self._shares))) // _BAND_BYTES
        self._is_replaced = np.zeros(len(packed), dtype=bool)

    def pack(self) -> list[PackedScorecard]:
        self.cards["id"] = np.frombuffer(os.urandom(SCORECARD_ID_BYTES), _CARD["id"])
        cards = map(bytes.__add__, self.cards.view(f"V{_CARD.itemsize}").tolist(), self._shares)
        return [
            PackedScorecard(card, len(card) if is_replaced else _CARD.itemsize)
            for card, is_replaced in zip(cards, self._is_replaced.tolist(), strict=True)
        ]

    @property
    def recent_sums(self) -> Floats:
        """[B, 4]: the steps scored, those in the band, their error, and seasonal naive's."""
        sums: Floats = self.cards["sums"] + self.cards["earlier_sums"]
        return sums

    def relative_errors(self) -> Floats:
        """Against seasonal naive's. Above 1 the model does worse."""
        error, naive_error = self.recent_sums.T[2:]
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
        was_ranked, was_anomalous = self.recent_sums[:, 0] >= _FIRST_RANKED_AT, cards["distance"] > ANOMALY_DISTANCE

        added = np.zeros((len(cards), 5))
        actuals = np.where(is_open, histories[:, -2], histories[:, -1])
        season = next((season for season in step.seasons[:1] if season < histories.shape[1]), 1)
        added[:, :4] = self._score(histories, steps_on, np.where(holds, steps_on - is_open, 0), season)
        is_new = self._judge_newest(actuals, origins - is_open * width, steps_on - is_open, holds, width // 2)
        is_anomalous = cards["distance"] > ANOMALY_DISTANCE
        added[:, 4] = is_anomalous & (is_new | ~was_anomalous)

        cards["upcoming_at"], cards["upcoming"] = origins + first_lead * width, bands[..., 0]
        is_spent = holds & (cards["next_lead"] > cards["last_lead"])
        if len(rows := (~holds | is_spent | (origins == cards["origin"])).nonzero()[0]):
            self._hold(rows, origins[rows], bands[rows])
            cards["scale"][rows] = _usual_change(histories[rows, -DEFAULT_BUFFER - season :], season)
        # Between two held forecasts, so that a period has all leads alike.
        if len(rows := (is_spent & (cards["sums"][:, 0] >= _STEPS_PER_PERIOD)).nonzero()[0]):
            cards["forgotten"][rows] += cards["earlier_sums"][rows, 0]
            cards["earlier_sums"][rows], cards["sums"][rows] = cards["sums"][rows], 0
        # Ranked early once, and then whenever a held forecast has been scored to its end.
        is_ranked = (self.recent_sums[:, 0] >= _FIRST_RANKED_AT) & (is_spent | ~was_ranked)
        anomalous = np.where(is_anomalous, cards["distance"], np.where(was_anomalous, 0, np.nan))
        return ScoreUpdate(added, np.where(is_ranked, self.relative_errors(), np.nan), anomalous)

    def _score(self, histories: Floats, steps_on: Ints, reached: Ints, season: int) -> Floats:
        """Scores each held forecast up to the lead that its series has `reached`. Returns [B, 4] for the metrics."""
        cards, length = self.cards, histories.shape[1]
        steps = self._compare(histories, steps_on, reached, season)
        is_suspect = np.maximum(steps.error, steps.naive_error) > _LARGEST_SCALED_ERROR * cards["scale"][steps.rows]
        if is_suspect.any():
            for row in set(steps.rows[is_suspect].tolist()):
                wild = wild_readings(histories[row], self._leads.step.seasons, beyond_doubt=True)
                histories[row, wild] = np.nan
                # A wild newest reading waits, since it may be corrected, or borne out by the next ones.
                while reached[row] - steps_on[row] + length - 1 in wild:
                    reached[row] -= 1
            steps = self._compare(histories, steps_on, reached, season)
        cards["next_lead"] = np.maximum(cards["next_lead"], np.minimum(reached, cards["last_lead"]) + 1)

        def by_row(*parts: Floats | Mask | None) -> Floats:
            return np.array([np.bincount(steps.rows, part, len(cards)) for part in parts], np.float64).T

        larger, scale = np.maximum(steps.error, steps.naive_error), cards["scale"][steps.rows]
        # Both errors of a step shrink alike, so that no one step decides a whole model's figure.
        unit = np.where(scale > 0, np.maximum(scale, larger / _LARGEST_SCALED_ERROR), np.where(larger > 0, larger, 1))
        sums = by_row(
            None, steps.is_in_band, steps.error, steps.naive_error, steps.error / unit, steps.naive_error / unit
        )
        cards["sums"] += sums[:, :4]
        return sums[:, [0, 1, 4, 5]]

    def _compare(self, histories: Floats, steps_on: Ints, reached: Ints, season: int) -> _ScoredSteps:
        cards, length = self.cards, histories.shape[1]
        firsts, lasts = np.maximum(cards["next_lead"], steps_on - length + 1), np.minimum(reached, cards["last_lead"])
        counts = np.maximum(lasts - firsts + 1, 0) * (lasts > 0)
        rows = np.arange(len(cards)).repeat(counts)
        leads = np.arange(len(rows)) + (firsts + counts - counts.cumsum())[rows]
        at = length - 1 - steps_on[rows] + leads
        # Seasonal naive as it would have run at the held origin, going back a season for each missing reading.
        earlier = at - (leads + season - 1) // season * season
        while (is_missing := (earlier >= 0) & np.isnan(naive := histories[rows, np.maximum(earlier, 0)])).any():
            earlier -= season * is_missing
        actual, (low, median, high) = histories[rows, at], self._held(rows, leads).T
        counted = (earlier >= 0) & ~np.isnan(actual)
        parts = rows, (low <= actual) & (actual <= high), np.abs(actual - median), np.abs(actual - naive)
        return _ScoredSteps._make(part[counted] for part in parts)

    def _judge_newest(self, actuals: Floats, times: Ints, leads: Ints, holds: Mask, slack: int) -> Mask:
        """Returns which points are new. A correction is judged by the same band as the point it replaces."""
        cards = self.cards
        is_new: Mask = holds & (np.abs(times - cards["newest_at"]) > slack)
        expected = np.where(is_new[:, None], cards["upcoming"], np.where(holds[:, None], cards["expected"], np.nan))
        if len(rows := (is_new & (np.abs(times - cards["upcoming_at"]) > slack)).nonzero()[0]):
            from_last = cards["last_lead"][rows] - leads[rows]
            within = rows[(from_last >= 0) & (from_last < self._held_leads[rows])]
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
        shares = self._all_shares[self._held_leads.cumsum()[rows] + leads - self.cards["last_lead"][rows] - 1]
        bands: Floats = self.cards["lowest"][rows, None] + self.cards["span"][rows, None] * shares
        return bands

    def _hold(self, rows: Ints, origins: Ints, bands: Floats) -> None:
        lowest = bands[:, 0].min(axis=1)
        span = bands[:, 2].max(axis=1) - lowest
        shares = (bands.transpose(0, 2, 1) - lowest[:, None, None]) / np.where(span > 0, span, 1)[:, None, None]
        step, first_lead, last_lead = self._leads
        fields = {"width": step.width, "origin": origins, "next_lead": first_lead, "last_lead": last_lead}
        for name, values in (fields | {"lowest": lowest, "span": span}).items():
            self.cards[name][rows] = values
        self._is_replaced[rows] = True
        for row, own in zip(rows.tolist(), shares.astype(np.float32, order="C"), strict=True):
            self._shares[row] = own.tobytes()


def _usual_change(histories: Floats, season: int) -> Floats:
    """[rows]: the mean absolute change over a season, without the largest twentieth."""
    changes = np.sort(np.abs(histories[:, season:] - histories[:, :-season]))
    counts = (~np.isnan(changes)).sum(axis=1) * 19 // 20
    kept = np.where(np.arange(changes.shape[1]) < counts[:, None], changes, 0)
    means: Floats = kept.sum(axis=1) / np.maximum(counts, 1)
    return means
