"""The models on disk, and which series each of them serves."""

import fnmatch
import logging
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from rollcast_core.bundle.folders import write_atomically
from rollcast_core.bundle.loading import Bundle, open_bundle
from rollcast_core.bundle.manifest import MANIFEST_FILE
from rollcast_core.bundle.runtime import DeviceUnavailableError, is_installed
from rollcast_core.errors import RollcastError
from rollcast_service.engine.routing import (
    BUILTIN,
    BUNDLELESS,
    ROUTES_FILE,
    Route,
    read_routes,
    routes_by_name,
)
from rollcast_service.engine.served_model import ServedModel
from rollcast_service.errors import NotFoundError
from rollcast_service.settings import Settings

log = logging.getLogger(__name__)

_ROUTES = TypeAdapter(dict[str, Route])
_MODEL_SET = "(all models)"
_NO_ROUTE = f"no model's route matches this series' id: add one to {ROUTES_FILE}"


class ModelSet:
    """The models in service at one moment. A change on disk makes a new set."""

    def __init__(
        self,
        bundles: Mapping[str, Bundle],
        routes: Mapping[str, Route] | None,
        settings: Settings,
        last_zone: str | None,
    ) -> None:
        """Where the models' zones differ, the service stays in its `last_zone`."""
        zones = {bundle.manifest.spec.zone for bundle in bundles.values() if not bundle.manifest.spec.any_step}
        self.zone = settings.timezone or ((last_zone or "UTC") if len(zones) > 1 else min(zones, default="UTC"))
        self._bundles, self._settings = bundles, settings
        self.by_name = {name: ServedModel(bundle, settings, self.zone) for name, bundle in bundles.items()}
        self.by_name |= {name: ServedModel(name, settings, self.zone) for name in BUNDLELESS if name not in bundles}
        self._served = {Route(model=name): model for name, model in self.by_name.items()}
        self.routes = routes = dict(routes or routes_by_name(bundles))
        self._matchers = [
            (re.compile(fnmatch.translate(pattern)).match, self._serving(route)) for pattern, route in routes.items()
        ]
        self._only = self._serving(routes.get("*", Route())) if routes.keys() <= {"*"} else None
        self._unrouted = ServedModel(BUILTIN, settings, self.zone, note=_NO_ROUTE if bundles else None)
        for model in self._served.values():
            model.warm_up()

    def _serving(self, route: Route) -> ServedModel:
        if route not in self._served:
            source = self._bundles.get(route.model, route.model)
            self._served[route] = ServedModel(source, self._settings, self.zone, route.options)
        return self._served[route]

    def choose(self, series_id: str, asked: ServedModel | None) -> ServedModel:
        """The series' own model, or the one asked for, under as many of the route's settings as it can take."""
        routed = self.route(series_id)
        if asked is None or (asked.name == routed.name and routed is not self._unrouted):
            return routed
        if asked.name in self.by_name:  # else it has been retired since the request came
            for options in (routed.options, routed.options.replacing(step=None, horizon=None)):
                with suppress(RollcastError):
                    return self._serving(Route(model=asked.name, options=options))
        return asked

    def __str__(self) -> str:
        bundled = [model for model in self.by_name.values() if model.bundle]
        names = (
            f"{model.name} {model.version} ({model.precision or 'no graph'} on {model.device})" for model in bundled
        )
        return ", ".join(names) or "the built-in model"

    def route(self, series_id: str) -> ServedModel:
        return self._only or next((model for match, model in self._matchers if match(series_id)), self._unrouted)

    def zone_of(self, series_id: str, own_zone: str | None) -> str:
        """That of the series' timestamps which have no offset. `own_zone` is the service's when it was created."""
        return self.route(series_id).options.timezone or self._settings.timezone or own_zone or self.zone

    def by_route(self, series_ids: Collection[str]) -> dict[ServedModel, list[str]]:
        if self._only and series_ids:
            return {self._only: list(series_ids)}
        groups: dict[ServedModel, list[str]] = {}
        for series_id in series_ids:
            groups.setdefault(self.route(series_id), []).append(series_id)
        return groups

    def uses(self, model: ServedModel) -> bool:
        routed = {route.model for route in self.routes.values()}
        return model.name in routed or (model.name == BUILTIN and "*" not in self.routes)

    def named(self, name: str) -> ServedModel:
        if name not in self.by_name:
            raise NotFoundError(f"there is no model {name!r}: the models are {', '.join(self.by_name)}")
        return self.by_name[name]


class Registry:
    def __init__(self, settings: Settings, routes_note: Path | None = None, last_zone: str | None = None) -> None:
        """Raises if anything on disk cannot be served. Later, `refresh` keeps what works in its place.

        Workers note their routes in `routes_note`, so that one which starts later can serve what the others do.
        """
        self._settings, self._routes_note, self._last_zone = settings, routes_note, last_zone
        self._is_one_bundle = bool(settings.path and (settings.path / MANIFEST_FILE).exists())
        self._bundles: dict[str, Bundle] = {}
        self._routes: dict[str, Route] | None = None
        self._seen: dict[Path, object] = {}
        self.refused: dict[str, str] = {}
        """What is on disk and not in service, with the reason."""
        if settings.device not in ("auto", "cpu") and not is_installed(settings.device):
            raise DeviceUnavailableError(settings.device)
        if self._routes_note and self._routes_note.exists():
            self._routes = _ROUTES.validate_json(self._routes_note.read_bytes())
        needed = None if self._routes is None else {route.model for route in self._routes.values()} - {*BUNDLELESS}
        self._load()
        if self.refused and (needed is None or needed - self._bundles.keys()):
            raise RollcastError("; ".join(self.refused.values()))
        if settings.path and not self._bundles:
            raise RollcastError(f"{settings.path} is no bundle and holds none: make one with `rollcast export`")
        self.models = self._build()

    def refresh(self) -> ModelSet | None:
        """A checked and warmed set, if the disk holds a new one. Slow, so it belongs on a thread."""
        refused_before, models = dict(self.refused), None
        self._load()
        try:
            if self._on_disk() != self._built_from:
                models = self._build()
            self.refused.pop(_MODEL_SET, None)
        except Exception as error:  # such as a lack of memory, so the next call tries again
            self.refused[_MODEL_SET] = f"the new models could not be put in service: {error!r}"
        for _, reason in self.refused.items() - refused_before.items():
            log.error("not loaded: %s", reason)
        if models and models.routes != self.models.routes:
            names = {pattern: route.model for pattern, route in models.routes.items()}
            log.warning("the routes are now %s (%s sets them)", names, ROUTES_FILE)
        if models and models.zone != self.models.zone:
            log.warning("new series are now in the zone %s (--timezone sets it)", models.zone)
        return models

    def _build(self) -> ModelSet:
        models = ModelSet(self._bundles, self._routes, self._settings, self._last_zone)
        if self._routes_note:
            write_atomically(self._routes_note, _ROUTES.dump_json(models.routes))
        self._built_from, self._last_zone = self._on_disk(), models.zone
        return models

    def _on_disk(self) -> object:
        """The routes as a list, since their order counts."""
        return self._bundles, list((self._routes or {}).items())

    def _load(self) -> None:
        root = self._settings.path
        routes_file = self._settings.routes or (root and root / ROUTES_FILE)
        if routes_file is None:
            return
        folders = self._folders(root) if root else {}
        seen = {path: _signature(path) for path in (*folders.values(), routes_file)}
        # With no bundle at all, the folder is more likely in mid-copy or unmounted than meant to be empty.
        if seen == self._seen or (root and not folders):
            return
        bundles, refused = {name: self._bundles[name] for name in folders if name in self._bundles}, {}
        for name, folder in folders.items():
            if seen[folder] != self._seen.get(folder) or name in self.refused:
                try:
                    bundles[name] = self._open(name, folder)
                except RollcastError as error:
                    refused[name] = str(error)
        try:
            self._routes = self._read_routes(routes_file, bundles)
        except RollcastError as error:
            refused[ROUTES_FILE] = str(error)
            bundles = self._fitting_routes_in_service(bundles)
        self._bundles, self.refused, self._seen = bundles, refused, seen

    def _read_routes(self, path: Path, bundles: Mapping[str, Bundle]) -> dict[str, Route] | None:
        if not (self._settings.routes or path.exists()):
            return None
        routes = read_routes(path, list(dict.fromkeys([*bundles, *BUNDLELESS])))
        for pattern, route in routes.items():
            if misfit := self._misfit(route, bundles):
                raise RollcastError(f"{path}, route {pattern!r}: {misfit}")
        return routes

    def _misfit(self, route: Route, bundles: Mapping[str, Bundle]) -> str | None:
        """Why the route's model cannot take its settings."""
        try:
            ServedModel(bundles.get(route.model, route.model), self._settings, "UTC", route.options)
        except RollcastError as error:
            return str(error)
        return None

    def _fitting_routes_in_service(self, bundles: Mapping[str, Bundle]) -> dict[str, Bundle]:
        """Those routes stay, and so must each old model that has no successor which fits them."""
        kept = dict(bundles)
        for route in (self._routes or {}).values():
            if route.model in self._bundles and (route.model not in bundles or self._misfit(route, bundles)):
                kept[route.model] = self._bundles[route.model]
        return kept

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


def _signature(path: Path) -> object:
    """Changes whenever the file, or any file in the folder, does."""
    try:
        files = path.iterdir() if path.is_dir() else [path]
        stats = {file.name: file.stat() for file in files if not file.name.startswith(".")}
    except OSError:
        return None
    # The status time too, so that mending a file's permissions counts.
    return {name: (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats.items()}
