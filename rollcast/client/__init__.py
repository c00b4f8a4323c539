"""The Python client."""

from forecast_core.errors import RollcastError
from rollcast.client.client import Client
from rollcast.client.results import Forecast, Forecasts, RejectedPointsError, ServiceError

__all__ = ["Client", "Forecast", "Forecasts", "RejectedPointsError", "RollcastError", "ServiceError"]
