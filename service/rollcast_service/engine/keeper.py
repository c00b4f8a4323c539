"""Scores new forecasts and saves them as memos, behind the requests that asked for them."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from rollcast_core.arrays import Floats, Mask
from rollcast_core.forecast.results import Forecasts, Leads
from rollcast_core.table import POINT
from rollcast_core.time.steps import Step
from rollcast_service.engine.cache import card_in, make_memos
from rollcast_service.engine.coalescer import Coalescer, Linger
from rollcast_service.engine.scoring import Scorecards, Update
from rollcast_service.engine.served_model import ServedModel
from rollcast_service.errors import UnavailableError
from rollcast_service.metrics import Metrics
from rollcast_service.stores.contract import MEMO_KEY_BYTES, VALUE, Found, MemoUpdate, Store

log = logging.getLogger(__name__)

_MEMOS_PER_SAVE = 256
_LINGER = Linger(0.05)
_MAX_BACKLOG = 1024
_SPACING_BYTES = 5 * POINT.itemsize


class Computed(NamedTuple):
    """New forecasts, with what they were made from."""

    model: ServedModel
    forecasts: Forecasts
    ids: Sequence[str]
    stamps: Sequence[bytes]
    old_memos: Sequence[bytes]
    newest_points: Sequence[bytes]
    lines: Sequence[bytes]

    @classmethod
    def of(cls, model: ServedModel, found: Found, forecasts: Forecasts, lines: Sequence[bytes]) -> Self:
        newest = [points[-_SPACING_BYTES:] for points in found.columns[VALUE]]
        return cls(model, forecasts, found.ids, found.stamps, found.memos, newest, lines)


class Keeper:
    def __init__(self, store: Store, metrics: Metrics, scoring: bool) -> None:
        self._store, self._metrics, self._scoring = store, metrics, scoring
        self._saves = Coalescer(self._save, _MEMOS_PER_SAVE, lanes=2, linger=_LINGER)
        self._unsaved: set[asyncio.Future[None]] = set()

    async def keep(self, batch: Computed) -> None:
        """Waits only while the saving is far behind."""
        saving = self._saves.submit(batch, len(batch.ids))
        self._unsaved.add(saving)
        saving.add_done_callback(self._finish)
        if self._saves.waiting > _MAX_BACKLOG:
            await asyncio.wait([saving])

    async def flush(self) -> None:
        if self._unsaved:
            self._saves.hurry()
            await asyncio.wait(self._unsaved)

    def _finish(self, saving: asyncio.Future[None]) -> None:
        """A lost memo is computed again, and its actuals are scored then."""
        self._unsaved.discard(saving)
        if not isinstance(error := saving.exception(), UnavailableError | None):
            log.error("forecasts could not be cached", exc_info=error)

    async def _save(self, batches: list[Computed]) -> list[None]:
        alike: defaultdict[tuple[ServedModel, Leads, int], list[Computed]] = defaultdict(list)
        for batch in batches:
            alike[batch.model, batch.forecasts.leads, batch.forecasts.histories.shape[2]].append(batch)
        prepared = [(model, *self._prepare(model, some)) for (model, _, _), some in alike.items()]
        saved = iter(await self._store.save_memos([update for _, updates, _ in prepared for update in updates]))
        for model, updates, added in prepared:
            # Only what was saved: where two replicas scored the same actuals, one of them was refused.
            totals = added[np.fromiter(saved, bool, len(updates))].sum(axis=0).tolist()
            for counter, total in zip(self._metrics.scores(model.name), totals, strict=True):
                counter.inc(total)
        return [None] * len(batches)

    def _prepare(self, model: ServedModel, batches: list[Computed]) -> tuple[list[MemoUpdate], Floats]:
        _, forecasts, *parts = zip(*batches, strict=True)
        ids, stamps, old_memos, newest_points, lines = (list(chain.from_iterable(part)) for part in parts)
        cards, unchanged = [b""] * len(ids), np.full(len(ids), np.nan)
        update = Update(np.zeros((len(ids), 5)), unchanged, unchanged)
        if self._scoring and model.targets:
            leads = forecasts[0].leads
            scorecards = Scorecards(list(map(card_in, old_memos)), leads)
            update = scorecards.update(forecasts, _is_filling_a_step(newest_points, leads.step))
            cards = scorecards.pack()
        replaced = [memo[:MEMO_KEY_BYTES] for memo in old_memos]
        memos = make_memos(model, stamps, cards, lines)
        lasting = [len(memos[0]) - len(lines[0])] * len(ids)
        ranks = update.worst.tolist(), update.anomalous.tolist()
        return list(zip(ids, memos, lasting, replaced, *ranks, strict=True)), update.added


def _is_filling_a_step(newest_points: Sequence[bytes], step: Step) -> Mask:
    """Whether a series' points are finer than the step, so that its last step is not yet whole."""
    padded = b"".join([points.rjust(_SPACING_BYTES) for points in newest_points])
    times = np.frombuffer(padded, POINT)["time"].reshape(len(newest_points), -1)
    gaps = np.array(list(map(len, newest_points))) // POINT.itemsize - 1
    span = times[:, -1] - times[np.arange(len(times)), -1 - gaps]
    is_finer: Mask = span < 0.6 * gaps * step.duration
    return is_finer
