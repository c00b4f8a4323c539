"""The models on disk, and which series each of them serves."""

import fnmatch
import glob
import logging
import re
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from forecast_core.bundle import Bundle, open_bundle
from forecast_core.errors import RollcastError
from forecast_core.manifest import MANIFEST_FILE
from forecast_core.runtime import DeviceUnavailableError, is_installed
from service.errors import NotFoundError
from service.served_model import BASELINE, ServedModel
from service.settings import Settings

log = logging.getLogger(__name__)

ROUTES_FILE = "routes.toml"


class Lineup:
    """The models in service at one moment. A change on disk makes a new lineup."""

    def __init__(self, bundles: Mapping[str, Bundle], routes: Mapping[str, str] | None, settings: Settings) -> None:
        zones = {bundle.manifest.spec.zone for bundle in bundles.values() if not bundle.manifest.spec.any_step}
        self.zone = settings.timezone or (zones.pop() if len(zones) == 1 else "UTC")
        self.models = {name: ServedModel(bundle, settings, self.zone) for name, bundle in bundles.items()}
        self.models.setdefault(BASELINE, ServedModel(None, settings, self.zone))
        if routes is None and len(bundles) == 1:
            routes = {"*": next(iter(bundles))}
        elif routes is None:
            routes = {f"{glob.escape(name)}*": name for name in sorted(bundles, key=len, reverse=True)}
        if unknown := set(routes.values()) - self.models.keys():
            raise RollcastError(f"{ROUTES_FILE} names {sorted(unknown)}, and the models are {list(self.models)}")
        self.routes = dict(routes)
        self._matchers = [(re.compile(fnmatch.translate(key)).match, self.models[name]) for key, name in routes.items()]
        self._only = self.models[routes.get("*", BASELINE)] if routes.keys() <= {"*"} else None
        for model in self.models.values():
            model.warm_up()

    def __str__(self) -> str:
        bundled = [model for model in self.models.values() if model.bundle]
        names = (f"{model.name} {model.version} ({model.precision or BASELINE} on {model.device})" for model in bundled)
        return ", ".join(names) or "the baseline"

    def route(self, series_id: str) -> ServedModel:
        return self._only or next((model for match, model in self._matchers if match(series_id)), self.models[BASELINE])

    def uses(self, model: ServedModel) -> bool:
        return model.name in self.routes.values() or (model.name == BASELINE and "*" not in self.routes)

    def named(self, name: str) -> ServedModel:
        if name not in self.models:
            raise NotFoundError(f"there is no model {name!r}: the models are {', '.join(self.models)}")
        return self.models[name]


class Registry:
    def __init__(self, settings: Settings) -> None:
        """Raises if anything on disk cannot be served. Later, `refresh` keeps what works in its place."""
        self._settings = settings
        self._bundles: dict[str, Bundle] = {}
        self._routes: dict[str, str] | None = None
        self._seen: dict[Path, object] = {}
        self.refused: dict[str, str] = {}
        """What is on disk and not in service, with the reason."""
        if settings.device not in ("auto", "cpu") and not is_installed(settings.device):
            raise DeviceUnavailableError(settings.device)
        self._load()
        if self.refused:
            raise RollcastError("; ".join(self.refused.values()))
        if settings.path and not self._bundles:
            raise RollcastError(f"{settings.path} is no bundle and holds none: make one with `rollcast export`")
        self.lineup = Lineup(self._bundles, self._routes, settings)

    def refresh(self) -> Lineup | None:
        """A checked and warmed lineup, if the disk has changed. Slow, so it belongs on a thread."""
        if not self._load():
            return None
        for reason in self.refused.values():
            log.error("not loaded: %s", reason)
        try:
            lineup = Lineup(self._bundles, self._routes, self._settings)
        except RollcastError as error:
            log.error("not loaded: %s", error)
            self.refused = self.refused | {"lineup": str(error)}
            return None
        return lineup

    def _load(self) -> bool:
        root = self._settings.path
        if root is None:
            return False
        is_bundle = (root / MANIFEST_FILE).exists()
        folders = [root] if is_bundle else sorted(path.parent for path in root.glob(f"[!.]*/{MANIFEST_FILE}"))
        seen = {path: _signature(path) for path in (*folders, root / ROUTES_FILE)}
        # With no bundle at all, the folder is more likely in mid-copy or unmounted than meant to be empty.
        if seen == self._seen or not folders:
            return False
        bundles, refused = {}, {}
        for folder in folders:
            name = folder.name or folder.resolve().name
            try:
                if seen[folder] != self._seen.get(folder) or name in self.refused:
                    self._bundles[name] = replace(
                        open_bundle(folder, self._settings.device, self._settings.precision), name=name
                    )
            except (RollcastError, OSError) as error:
                refused[name] = str(error)
            if name in self._bundles:
                bundles[name] = self._bundles[name]
        try:
            self._routes = _read_routes(root / ROUTES_FILE)
        except RollcastError as error:
            refused[ROUTES_FILE] = str(error)
        self._bundles, self.refused, self._seen = bundles, refused, seen
        return True


def _signature(path: Path) -> object:
    """Changes whenever the file, or any file in the folder, does."""
    try:
        stats = {
            file.name: file.stat() for file in (path.iterdir() if path.is_dir() else [path]) if file.name[0] != "."
        }
    except OSError:
        return None
    return {name: (stat.st_ino, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}


def _read_routes(path: Path) -> dict[str, str] | None:
    if not path.exists():
        return None
    try:
        routes = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, OSError) as error:
        raise RollcastError(f"cannot read {path}: {error}") from None
    if not routes or not all(isinstance(name, str) for name in routes.values()):
        raise RollcastError(f'{path} must hold lines such as "meter-*" = "load", with the pattern in quotes')
    return routes
