"""`routes.toml`: which model serves which series, and with which settings."""

import glob
import tomllib
from collections.abc import Collection
from pathlib import Path

from pydantic import ValidationError

from rollcast_core.errors import RollcastError, describe
from rollcast_core.series_options import SeriesOptions
from rollcast_core.spec import Record

ROUTES_FILE = "routes.toml"
BUILTIN, BASELINE = "builtin", "baseline"
BUNDLELESS = (BUILTIN, BASELINE)
"""The models that every service has, unless a bundle takes the name."""
_EXAMPLE = 'lines such as "meter-*" = "load", or tables such as ["meter-*"], with the pattern in quotes'


class Route(Record):
    model: str = BUILTIN
    options: SeriesOptions = SeriesOptions()


def routes_by_name(names: Collection[str]) -> dict[str, Route]:
    """Where there is no file: a lone bundle serves every series, and each of several those that start with its name."""
    if len(names) == 1:
        return {"*": Route(model=next(iter(names)))}
    return {f"{glob.escape(name)}*": Route(model=name) for name in sorted(names, key=len, reverse=True)}


def read_routes(path: Path, models: Collection[str]) -> dict[str, Route]:
    """By pattern, in the file's order."""
    try:
        entries = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, OSError) as error:
        raise RollcastError(f"cannot read {path} ({error}): write {_EXAMPLE}") from None
    if not entries or not all(isinstance(entry, str | dict) for entry in entries.values()):
        raise RollcastError(f"{path} must hold {_EXAMPLE}")
    routes = {pattern: _route(entry, f"{path}, route {pattern!r}") for pattern, entry in entries.items()}
    if unknown := {route.model for route in routes.values()} - set(models):
        raise RollcastError(f"{path} names {', '.join(sorted(unknown))}: choose from the models {', '.join(models)}")
    return routes


def _route(entry: str | dict[str, object], where: str) -> Route:
    if isinstance(entry, str):
        return Route(model=entry)
    keys = ["model", *SeriesOptions.model_fields]
    if unknown := entry.keys() - keys:
        raise RollcastError(
            f"{where} has the key {min(unknown)!r}: the keys are {', '.join(keys)}. "
            "A pattern needs quotes, and one that only names a model goes above the first table"
        )
    options = {key: value for key, value in entry.items() if key != "model"}
    try:
        return Route.model_validate({"model": entry.get("model", BUILTIN), "options": options})
    except ValidationError as error:
        raise RollcastError(f"{where}: {describe(error.errors()).replace('options.', '')}") from None
    except RollcastError as error:
        raise RollcastError(f"{where}: {error}") from None
