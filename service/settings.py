"""Every setting of the service. Each is also a `ROLLCAST_*` variable."""

import ipaddress
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, SecretStr, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from forecast_core.clock import find_zone
from forecast_core.errors import RollcastError
from forecast_core.file_options import Aggregate
from forecast_core.spec import MAX_BUFFER
from forecast_core.steps import Step
from forecast_core.timing import resolve_horizon

ENV_PREFIX = "ROLLCAST_"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True)

    path: Path | None = None
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    workers: int = Field(1, ge=1, le=256)
    api_key: SecretStr | None = None
    read_key: SecretStr | None = None

    redis: SecretStr | None = None
    data: Path = Path("rollcast-data")
    buffer: int | None = Field(None, ge=2, le=MAX_BUFFER)
    shrink_buffer: bool = False
    max_series: int = Field(20_000_000, ge=1)
    expire_after: str | None = None
    """Forget a series that has had no write for this long, such as `30d`."""

    device: Literal["auto", "cpu", "cuda", "tensorrt"] = "auto"
    precision: Literal["auto", "fp32", "fp16", "int8"] = "auto"
    batch_size: int = Field(64, ge=1, le=4096)
    batch_interval: float = Field(1.0, ge=0.01, le=86_400)
    max_requests: int = Field(1024, ge=1)
    """In progress at once, in each worker. Further ones get a 503."""
    scoring: bool = True

    timezone: str | None = None
    step: str | None = None
    horizon: str | None = None
    aggregate: Aggregate | None = None

    @property
    def has_key(self) -> bool:
        return bool(self.api_key or self.read_key)

    @property
    def url(self) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.has_key and not is_loopback(self.host):
            raise RollcastError(
                f"other machines can reach {self.host or 'every address'}, so it needs a key: "
                "set ROLLCAST_API_KEY to a long random text"
            )
        if self.shrink_buffer and self.buffer is None:
            raise RollcastError("--shrink-buffer needs the new size: add --buffer")
        if self.timezone:
            find_zone(self.timezone)
        if self.expire_after:
            Step.parse(self.expire_after)
        if self.step:
            resolve_horizon(self.horizon, Step.parse(self.step))
        elif self.horizon and self.horizon.lstrip("-").isdigit():
            resolve_horizon(self.horizon, Step.parse("1h"))
        elif self.horizon:
            Step.parse(self.horizon)
        return self


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
