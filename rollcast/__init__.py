"""Rollcast's Python client, command line, file reader and demo.

Start with `Client`, which sends readings to a running service and fetches its forecasts.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rollcast.client import Client, Forecast, Forecasts, RejectedPointsError, RollcastError, ServiceError

__all__ = ["Client", "Forecast", "Forecasts", "RejectedPointsError", "RollcastError", "ServiceError"]


def __getattr__(name: str) -> object:
    """Loads the client on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'rollcast' has no attribute {name!r}")
    import rollcast.client

    return getattr(rollcast.client, name)
