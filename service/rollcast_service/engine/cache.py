"""The forecast cache, which lives in the store, and the saving of scores along with it.

An entry is the series' revision, the model's tag and the encoded forecast. It is current while the first two are.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from rollcast_core.arrays import Floats, Mask
from rollcast_core.errors import RollcastError
from rollcast_core.forecast.results import Forecasts, Leads
from rollcast_core.table import POINT, VALUE
from rollcast_core.time.steps import Step
from rollcast_service.engine.encoding import EncodedForecast
from rollcast_service.engine.scoring import PackedScorecard, Scorecards, ScoreUpdate
from rollcast_service.engine.served_model import ServedModel
from rollcast_service.errors import unknown_series
from rollcast_service.metrics import Metrics
from rollcast_service.stores.contract import REVISION_BYTES, SCORECARD_ID_BYTES, CacheUpdate, SeriesBatch, Store

_NEWEST_BYTES = 5 * POINT.itemsize


def cached_result(
    series_id: str, model: ServedModel, revision: bytes, entry: bytes
) -> EncodedForecast | RollcastError | None:
    """The entry's forecast, an error if there is no such series, or None if the model has to run."""
    if not revision:
        return unknown_series(series_id)
    key = revision[:REVISION_BYTES] + model.tag
    return EncodedForecast(model, entry[len(key) :]) if entry.startswith(key) else None


class NewForecasts(NamedTuple):
    """Forecasts that are yet to be cached, with what they were made from."""

    model: ServedModel
    forecasts: Forecasts
    ids: Sequence[str]
    revisions: Sequence[bytes]
    scorecards: Sequence[bytes]
    newest_points: Sequence[bytes]
    lines: Sequence[bytes]

    @classmethod
    def of(cls, model: ServedModel, batch: SeriesBatch, forecasts: Forecasts, lines: Sequence[bytes]) -> Self:
        newest = [points[-_NEWEST_BYTES:] for points in batch.columns[VALUE]]
        return cls(model, forecasts, batch.ids, batch.revisions, batch.scorecards, newest, lines)


class CacheWriter:
    def __init__(self, store: Store, metrics: Metrics, scoring: bool) -> None:
        self._store, self._metrics, self._scoring = store, metrics, scoring

    async def save(self, batches: list[NewForecasts]) -> list[None]:
        """Scores the earlier forecasts against the actuals that led to these, and saves both."""
        alike: defaultdict[tuple[ServedModel, Leads, int], list[NewForecasts]] = defaultdict(list)
        for batch in batches:
            alike[batch.model, batch.forecasts.leads, batch.forecasts.histories.shape[2]].append(batch)
        prepared = [(model, *self._prepare(model, some)) for (model, _, _), some in alike.items()]
        saved = iter(await self._store.save_cache([update for _, updates, _ in prepared for update in updates]))
        for model, updates, added in prepared:
            # Only what was saved: where two replicas scored the same actuals, one of them was refused.
            totals = added[np.fromiter(saved, bool, len(updates))].sum(axis=0).tolist()
            for counter, total in zip(self._metrics.scores(model.name), totals, strict=True):
                counter.inc(total)
        return [None] * len(batches)

    def _prepare(self, model: ServedModel, batches: list[NewForecasts]) -> tuple[list[CacheUpdate], Floats]:
        """The updates, and what each adds to the score metrics."""
        _, forecasts, *parts = zip(*batches, strict=True)
        ids, revisions, old_cards, newest_points, lines = (list(chain.from_iterable(part)) for part in parts)
        cards, unchanged = [PackedScorecard(b"", 0)] * len(ids), np.full(len(ids), np.nan)
        scores = ScoreUpdate(np.zeros((len(ids), 5)), unchanged, unchanged)
        if self._scoring and model.targets:
            leads = forecasts[0].leads
            scorecards = Scorecards(old_cards, leads)
            scores = scorecards.update(forecasts, _is_filling_a_step(newest_points, leads.step))
            cards = scorecards.pack()
        entries = [
            revision[:REVISION_BYTES] + model.tag + text for revision, text in zip(revisions, lines, strict=True)
        ]
        replaced, ranks = [old[:SCORECARD_ID_BYTES] for old in old_cards], (scores.worst, scores.anomalous)
        updates = map(
            CacheUpdate, ids, entries, *zip(*cards, strict=True), replaced, *(rank.tolist() for rank in ranks)
        )
        return list(updates), scores.added


def _is_filling_a_step(newest_points: Sequence[bytes], step: Step) -> Mask:
    """Whether a series' points are finer than the step, so that its last step is not yet whole."""
    padded = b"".join([points.rjust(_NEWEST_BYTES) for points in newest_points])
    times = np.frombuffer(padded, POINT)["time"].reshape(len(newest_points), -1)
    gaps = np.array(list(map(len, newest_points))) // POINT.itemsize - 1
    span = times[:, -1] - times[np.arange(len(times)), -1 - gaps]
    is_finer: Mask = span < 0.6 * gaps * step.duration
    return is_finer
