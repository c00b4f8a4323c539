"""Keeps the events of one time together when a push takes several requests."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

from rollcast.client.observations import Observation


class EarlierEvents:
    """Remembers what a push has sent, so that events which share a time can be sent together.

    Events add up within a request, and a later request replaces their sum, so it must bring them all again. That
    changes nothing for other kinds, since their last value still comes last.
    """

    def __init__(self, may_hold_events: Callable[[], bool]) -> None:
        self._ask_service = may_hold_events
        self._previous: list[Observation] = []
        self._by_time: defaultdict[tuple[str, str], list[Observation]] = defaultdict(list)

    def sharing_a_time(self, chunk: list[Observation]) -> list[Observation]:
        """Returns the observations of earlier requests that share a series and a time with one in `chunk`."""
        previous, self._previous = self._previous, chunk
        if not previous or not self._are_needed:
            return []
        for observation in previous:
            self._by_time[_key(observation)].append(observation)
        return [earlier for key in dict.fromkeys(map(_key, chunk)) for earlier in self._by_time.get(key, ())]

    @cached_property
    def _are_needed(self) -> bool:
        return self._ask_service()


def _key(observation: Observation) -> tuple[str, str]:
    return str(observation.get("series_id")), str(observation.get("timestamp"))
