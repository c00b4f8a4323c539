"""Scores new forecasts and saves them as memos, behind the requests that asked for them."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from forecast_core.arrays import Floats, Mask
from forecast_core.table import POINT
from service.coalescer import Coalescer
from service.errors import UnavailableError
from service.memo import Answer, card_in, make_memos
from service.metrics import Metrics
from service.scorecards import Scorecards, Update
from service.served_model import ServedModel
from service.stores.contract import MEMO_KEY_BYTES, VALUE, MemoUpdate, Store

log = logging.getLogger(__name__)

_MEMOS_PER_SAVE = 256
_LINGER_SECONDS = 0.01
_MAX_BACKLOG = 1024
_SPACING_POINTS = 5


class Keeper:
    def __init__(self, store: Store, metrics: Metrics, scoring: bool) -> None:
        self._store, self._metrics, self._scoring = store, metrics, scoring
        self._saves = Coalescer(self._save, _MEMOS_PER_SAVE, lanes=2, linger_seconds=_LINGER_SECONDS)
        self._unsaved: set[asyncio.Future[None]] = set()

    async def keep(self, batch: list[Answer]) -> None:
        """Waits only while the saving is far behind."""
        saving = self._saves.submit(batch, len(batch))
        self._unsaved.add(saving)
        saving.add_done_callback(self._finish)
        if self._saves.waiting > _MAX_BACKLOG:
            await asyncio.wait([saving])

    async def flush(self) -> None:
        if self._unsaved:
            await asyncio.wait(self._unsaved)

    def _finish(self, saving: asyncio.Future[None]) -> None:
        """A lost memo is computed again, and its actuals are scored then."""
        self._unsaved.discard(saving)
        if not isinstance(error := saving.exception(), UnavailableError | None):
            log.error("forecasts could not be cached", exc_info=error)

    async def _save(self, batches: list[list[Answer]]) -> list[None]:
        alike: defaultdict[tuple[ServedModel, str, int], list[Answer]] = defaultdict(list)
        for batch in batches:
            for one in batch:
                alike[one.model, one.forecast.step.unit, one.forecast.step.count].append(one)
        prepared = [(model, *self._prepare(model, batch)) for (model, _, _), batch in alike.items()]
        saved = iter(await self._store.save_memos([update for _, updates, _ in prepared for update in updates]))
        for model, updates, added in prepared:
            # Only what was saved: where two replicas scored the same actuals, one of them was refused.
            totals = added[np.fromiter(saved, bool, len(updates))].sum(axis=0).tolist()
            for counter, total in zip(self._metrics.scores(model.name), totals, strict=True):
                counter.inc(total)
        return [None] * len(batches)

    def _prepare(self, model: ServedModel, batch: list[Answer]) -> tuple[list[MemoUpdate], Floats]:
        cards, unchanged = [b""] * len(batch), np.full(len(batch), np.nan)
        update = Update(np.zeros((len(batch), 5)), unchanged, unchanged)
        if self._scoring and model.targets:
            scorecards, update = score(batch)
            cards = scorecards.pack()
        ids = [one.series_id for one in batch]
        replaced = [(one.stored.memo or b"")[:MEMO_KEY_BYTES] for one in batch]
        ranks = update.worst.tolist(), update.anomalous.tolist()
        return list(zip(ids, make_memos(batch, cards), replaced, *ranks, strict=True)), update.added


def score(batch: Sequence[Answer]) -> tuple[Scorecards, Update]:
    """For forecasts of one shape."""
    scorecards = Scorecards([card_in(one.stored.memo) for one in batch], batch[0].forecast.band.shape[2])
    return scorecards, scorecards.update([one.forecast for one in batch], _is_filling_a_step(batch))


def _is_filling_a_step(batch: Sequence[Answer]) -> Mask:
    """Whether a series' points are finer than the step, so that its last step is not yet whole."""
    size = _SPACING_POINTS * POINT.itemsize
    tails = [one.stored.columns[VALUE][-size:] for one in batch]
    times = np.frombuffer(b"".join([tail.rjust(size) for tail in tails]), POINT)["time"].reshape(len(batch), -1)
    gaps = np.array(list(map(len, tails))) // POINT.itemsize - 1
    span = times[:, -1] - times[np.arange(len(batch)), -1 - gaps]
    is_finer: Mask = span < 0.6 * gaps * batch[0].forecast.step.duration
    return is_finer
