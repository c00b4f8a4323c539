"""Scores new forecasts and saves them as memos, behind the requests that asked for them."""

import asyncio
import contextlib
from collections import defaultdict

from forecast_core.forecast import Forecast
from service.errors import UnavailableError
from service.memo import make_memo, scorecard_in
from service.metrics import Metrics
from service.scorecard import Tally
from service.served_model import ServedModel
from service.stores.contract import MEMO_KEY_BYTES, PACKED_POINT, VALUE, MemoUpdate, Store, Stored, time_at

_MAX_UNSAVED = 20_000
_MEMOS_PER_SAVE = 1024
_FIRST_RANKED_AT = 3


class Keeper:
    def __init__(self, store: Store, metrics: Metrics, scoring: bool) -> None:
        self._store, self._metrics, self._scoring = store, metrics, scoring
        self._unsaved: list[tuple[MemoUpdate, str, Tally | None]] = []
        self._saving: asyncio.Task[None] | None = None

    def keep(self, series_id: str, stored: Stored, model: ServedModel, forecast: Forecast) -> bytes:
        card = tally = worst = anomalous = None
        if self._scoring and forecast.history is not None:
            card = scorecard_in(stored.memo)
            scored, origin, was_anomalous = card.scored, card.origin, card.is_anomalous
            tally = card.update(forecast, forecast.history, _is_filling_a_step(stored.columns[VALUE], forecast))
            # Ranked early once, and then whenever a held forecast has been scored to its end.
            if tally and card.scored >= _FIRST_RANKED_AT and (card.origin != origin or scored < _FIRST_RANKED_AT):
                worst = card.relative_error
            if card.is_anomalous or was_anomalous:
                anomalous = card.distance if card.is_anomalous else 0.0
        memo = make_memo(stored, model, forecast, card)
        if len(self._unsaved) < _MAX_UNSAVED:
            update = MemoUpdate(series_id, memo, (stored.memo or b"")[:MEMO_KEY_BYTES], worst, anomalous)
            self._unsaved.append((update, model.name, tally))
            self._saving = self._saving or asyncio.create_task(self._save())
        return memo

    async def flush(self) -> None:
        if self._saving:
            await asyncio.shield(self._saving)

    async def _save(self) -> None:
        try:
            while batch := self._unsaved[:_MEMOS_PER_SAVE]:
                del self._unsaved[:_MEMOS_PER_SAVE]
                # A lost memo is computed again, and its actuals are scored then.
                with contextlib.suppress(UnavailableError):
                    saved = await self._store.save_memos([update for update, _, _ in batch])
                    self._count([entry for entry, is_saved in zip(batch, saved, strict=True) if is_saved])
        finally:
            self._saving = None

    def _count(self, saved: list[tuple[MemoUpdate, str, Tally | None]]) -> None:
        """Only what was saved: where two replicas scored the same actuals, one of them was refused."""
        tallies: defaultdict[str, list[Tally]] = defaultdict(list)
        for _, model, tally in saved:
            if tally:
                tallies[model].append(tally)
        for model, some in tallies.items():
            for counter, amounts in zip(self._metrics.scores(model), zip(*some, strict=True), strict=True):
                counter.inc(sum(amounts))


def _is_filling_a_step(points: bytes, forecast: Forecast) -> bool:
    """Whether the points are finer than the step, so that the last step is not yet whole."""
    recent = min(len(points) // PACKED_POINT.size - 1, 4)
    return time_at(points, -1) - time_at(points, -1 - recent) < 0.6 * recent * forecast.step.duration
