"""The Python client."""

from rollcast.client.client import Client
from rollcast.client.results import Forecast, Forecasts, RejectedPointsError, ServiceError
from rollcast_core.errors import RollcastError

__all__ = ["Client", "Forecast", "Forecasts", "RejectedPointsError", "RollcastError", "ServiceError"]
