"""The models on disk, and which series each of them serves."""

import fnmatch
import glob
import logging
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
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
_NO_ROUTE = f"no model's route matches this series' id: add one to {ROUTES_FILE}"


class Lineup:
    """The models in service at one moment. A change on disk makes a new lineup."""

    def __init__(self, bundles: Mapping[str, Bundle], routes: Mapping[str, str] | None, settings: Settings) -> None:
        zones = {bundle.manifest.spec.zone for bundle in bundles.values() if not bundle.manifest.spec.any_step}
        self.zone = settings.timezone or (zones.pop() if len(zones) == 1 else "UTC")
        self.models = {name: ServedModel(bundle, settings, self.zone) for name, bundle in bundles.items()}
        self.models.setdefault(BASELINE, ServedModel(None, settings, self.zone))
        self.routes = routes = dict(routes or _routes_by_name(bundles))
        self._matchers = [(re.compile(fnmatch.translate(key)).match, self.models[name]) for key, name in routes.items()]
        self._only = self.models[routes.get("*", BASELINE)] if routes.keys() <= {"*"} else None
        self._unrouted = ServedModel(None, settings, self.zone, _NO_ROUTE)
        for model in self.models.values():
            model.warm_up()

    def __str__(self) -> str:
        bundled = [model for model in self.models.values() if model.bundle]
        names = (f"{model.name} {model.version} ({model.precision or BASELINE} on {model.device})" for model in bundled)
        return ", ".join(names) or "the baseline"

    def route(self, series_id: str) -> ServedModel:
        return self._only or next((model for match, model in self._matchers if match(series_id)), self._unrouted)

    def by_route(self, series_ids: Iterable[str]) -> dict[ServedModel, list[str]]:
        if self._only:
            return {self._only: list(series_ids)}
        groups: dict[ServedModel, list[str]] = {}
        for series_id in series_ids:
            groups.setdefault(self.route(series_id), []).append(series_id)
        return groups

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
        self._is_one_bundle = bool(settings.path and (settings.path / MANIFEST_FILE).exists())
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
        """A checked and warmed lineup, if the disk holds a new one. Slow, so it belongs on a thread."""
        in_service, refused = self._in_service(), self.refused
        self._load()
        for _, reason in self.refused.items() - refused.items():
            log.error("not loaded: %s", reason)
        if self._in_service() == in_service:
            return None
        lineup = Lineup(self._bundles, self._routes, self._settings)
        if lineup.routes != self.lineup.routes:
            log.warning("the routes are now %s (%s sets them)", lineup.routes, ROUTES_FILE)
        if lineup.zone != self.lineup.zone:
            log.warning("timestamps with no offset are now read in %s (--timezone sets the zone)", lineup.zone)
        return lineup

    def _in_service(self) -> object:
        """The routes as a list, since their order counts."""
        return self._bundles, list((self._routes or {}).items())

    def _load(self) -> None:
        root = self._settings.path
        if root is None:
            return
        folders = self._folders(root)
        seen = {path: _signature(path) for path in (*folders.values(), root / ROUTES_FILE)}
        # With no bundle at all, the folder is more likely in mid-copy or unmounted than meant to be empty.
        if seen == self._seen or not folders:
            return
        bundles, refused = {name: self._bundles[name] for name in folders if name in self._bundles}, {}
        for name, folder in folders.items():
            if seen[folder] != self._seen.get(folder) or name in self.refused:
                try:
                    bundles[name] = self._open(name, folder)
                except RollcastError as error:
                    refused[name] = str(error)
        try:
            self._routes = _read_routes(root / ROUTES_FILE, [*bundles, BASELINE])
        except RollcastError as error:
            refused[ROUTES_FILE] = str(error)
            routed = (self._routes or {}).values()  # these stay, and so must their models
            bundles = {name: bundle for name, bundle in self._bundles.items() if name in routed} | bundles
        self._bundles, self.refused, self._seen = bundles, refused, seen

    def _folders(self, root: Path) -> dict[str, Path]:
        if self._is_one_bundle:
            return {root.name or root.resolve().name: root}
        # A served bundle whose manifest has gone is being copied over, or is damaged. Neither retires it.
        names = {path.parent.name for path in root.glob(f"[!.]*/{MANIFEST_FILE}")} | self._bundles.keys()
        return {name: root / name for name in sorted(names) if (root / name).is_dir()}

    def _open(self, name: str, folder: Path) -> Bundle:
        """Tries a bundle on its own, so that a bad one holds up no other."""
        settings, served = self._settings, self._bundles.get(name)
        try:
            bundle = replace(open_bundle(folder, settings.device, settings.precision), name=name)
            if served and served.manifest == bundle.manifest:
                return served
            ServedModel(bundle, settings, settings.timezone or bundle.manifest.spec.zone).warm_up()
        except RollcastError:
            raise
        except OSError as error:
            raise RollcastError(f"cannot read {folder}: {error}") from None
        except Exception as error:  # ONNX Runtime's errors share no class
            raise RollcastError(f"{folder} cannot forecast ({error!r}): export it again") from None
        return bundle


def _routes_by_name(names: Collection[str]) -> dict[str, str]:
    if len(names) == 1:
        return {"*": next(iter(names))}
    return {f"{glob.escape(name)}*": name for name in sorted(names, key=len, reverse=True)}


def _signature(path: Path) -> object:
    """Changes whenever the file, or any file in the folder, does."""
    try:
        stats = {
            file.name: file.stat() for file in (path.iterdir() if path.is_dir() else [path]) if file.name[0] != "."
        }
    except OSError:
        return None
    # The status time too, so that mending a file's permissions counts.
    return {name: (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats.items()}


def _read_routes(path: Path, models: list[str]) -> dict[str, str] | None:
    if not path.exists():
        return None
    try:
        routes = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, OSError) as error:
        raise RollcastError(
            f'cannot read {path} ({error}): write lines such as "meter-*" = "load", with the pattern in quotes'
        ) from None
    if not routes or not all(isinstance(name, str) for name in routes.values()):
        raise RollcastError(f'{path} must hold lines such as "meter-*" = "load", with the pattern in quotes')
    if unknown := set(routes.values()) - set(models):
        raise RollcastError(f"{path} names {', '.join(sorted(unknown))}: choose from the models {', '.join(models)}")
    return routes
