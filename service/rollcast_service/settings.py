"""Every setting of the service. Each is also a `ROLLCAST_*` variable."""

import ipaddress
import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, SecretStr, ValidationInfo, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from rollcast_core.errors import RollcastError
from rollcast_core.file_options import Aggregate, SeriesKind
from rollcast_core.series_options import SeriesOptions
from rollcast_core.spec import MAX_BUFFER
from rollcast_core.time.clock import find_zone
from rollcast_core.time.steps import Step

ENV_PREFIX = "ROLLCAST_"
_SECRETS = ("api_key", "read_key", "redis")
# One of / ? # before the @ ends the address early, and the rest of the password would be logged as a part of it.
_CUT_PASSWORD = re.compile(r"rediss?://.*[/?#].*@", re.IGNORECASE | re.DOTALL)
# It goes into keys and a file's name, and some file systems ignore case.
_NAMESPACE = re.compile(r"[a-z0-9_-]{1,32}")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True)

    path: Path | None = None
    routes: Path | None = None
    """In place of the `routes.toml` in `path`."""
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    workers: int = Field(1, ge=1, le=256)
    api_key: SecretStr | None = None
    read_key: SecretStr | None = None
    api_key_file: Path | None = None
    read_key_file: Path | None = None
    redis_file: Path | None = None
    """Each of these three holds the secret of the same name, which then stays out of the environment."""

    redis: SecretStr | None = None
    allow_volatile_redis: bool = False
    """Start even on a Redis that keeps no append-only log, or that may evict any key."""
    data: Path = Path("rollcast-data")
    namespace: str | None = None
    """Keeps this service's series apart from those of others in the same Redis or folder."""
    buffer: int | None = Field(None, ge=2, le=MAX_BUFFER)
    shrink_buffer: bool = False
    max_series: int = Field(20_000_000, ge=1)
    expire_after: str | None = None
    """Forget a series that has had no write for this long, such as `30d`."""
    shorten_expiry: bool = False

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
    kind: SeriesKind | None = None

    @property
    def series_options(self) -> SeriesOptions:
        """For the models that have no step of their own. The zone is settled with the models'."""
        return SeriesOptions(step=self.step, horizon=self.horizon, aggregate=self.aggregate, kind=self.kind)

    @property
    def has_key(self) -> bool:
        return bool(self.api_key or self.read_key)

    @property
    def url(self) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    @model_validator(mode="before")
    @classmethod
    def _read_secret_files(cls, given: dict[str, Any]) -> dict[str, Any]:
        for name in _SECRETS:
            if path := given.get(f"{name}_file"):
                variable = f"{ENV_PREFIX}{name.upper()}"
                if given.get(name):
                    raise RollcastError(f"{variable} and {variable}_FILE are both set: keep one")
                try:
                    given = given | {name: Path(path).read_text("utf-8-sig")}
                except (OSError, ValueError):  # unquoted, in case the variable holds the secret itself
                    raise RollcastError(f"{variable}_FILE must name a text file that this user can read") from None
        return given

    @field_validator(*_SECRETS)
    @classmethod
    def _trim(cls, secret: SecretStr | None, field: ValidationInfo) -> SecretStr | None:
        if secret is None:
            return None
        if not (text := secret.get_secret_value().strip()):
            raise RollcastError(f"{ENV_PREFIX}{str(field.field_name).upper()} is blank: fill it in, or leave it out")
        return SecretStr(text)

    @model_validator(mode="after")
    def _check_secrets(self) -> Self:
        if not self.has_key and not is_loopback(self.host):
            raise RollcastError(
                f"other machines can reach {self.host or 'every address'}, so it needs a key: "
                "set ROLLCAST_API_KEY to a long random text"
            )
        if self.read_key and self.read_key == self.api_key:
            raise RollcastError("ROLLCAST_READ_KEY equals ROLLCAST_API_KEY, so it could write: choose another")
        if self.redis and _CUT_PASSWORD.match(self.redis.get_secret_value()):
            raise RollcastError("cannot read the Redis URL: percent-encode any / ? # or @ in its password")
        return self

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.shrink_buffer and self.buffer is None:
            raise RollcastError("--shrink-buffer needs the new size: add --buffer")
        if self.shorten_expiry and not self.expire_after:
            raise RollcastError("--shorten-expiry needs the new duration: add --expire-after")
        if self.namespace is not None and not _NAMESPACE.fullmatch(self.namespace):
            raise RollcastError(
                f"cannot use {self.namespace!r} as a --namespace: write 1 to 32 lower-case letters, digits, - or _"
            )
        if self.timezone:
            find_zone(self.timezone)
        if self.expire_after:
            Step.parse(self.expire_after)
        _ = self.series_options  # which checks them
        return self


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
