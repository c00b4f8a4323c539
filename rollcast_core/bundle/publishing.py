"""Switches a bundle from one version to another. The version it replaces stays, to go back to."""

import contextlib
from pathlib import Path

from rollcast_core.bundle.folders import read_intact, require_own_folder, write_atomically
from rollcast_core.bundle.manifest import MANIFEST_FILE, Manifest, read_manifest
from rollcast_core.errors import RollcastError

PREVIOUS_FILE = "previous.json"
_VERSIONED_NAME = r"[0-9a-f]{12}\.((fp32|fp16|int8)\.onnx|probes\.npz)"


def require_bundle_folder(folder: Path) -> None:
    """Refuses a folder that is not Rollcast's to publish into. Call it before training or converting."""
    require_own_folder(folder, "bundle", [MANIFEST_FILE, PREVIOUS_FILE], _VERSIONED_NAME)


def publish(manifest: Manifest, files: dict[str, bytes], folder: Path) -> None:
    """Writes a new version into a bundle's folder, keeps the current one for a rollback, and deletes the one before.

    The manifest goes last: until it is replaced, readers find the earlier version whole.
    """
    current, previous = _intact(folder, MANIFEST_FILE), _intact(folder, PREVIOUS_FILE)
    for name, content in files.items():
        write_atomically(folder / name, content)
    is_new = current and current.version != manifest.version
    if current and is_new:
        _write(current, folder / PREVIOUS_FILE)
    _write(manifest, folder / MANIFEST_FILE)
    if current and previous and is_new:
        for name in previous.checksums.keys() - files.keys() - current.checksums.keys():
            (folder / Path(name).name).unlink(missing_ok=True)


def roll_back(folder: Path) -> Manifest:
    """Swaps the current and the previous version, and returns the one now current. A second call undoes the first."""
    previous = _intact(folder, PREVIOUS_FILE)
    if not previous:
        read_manifest(folder)
        raise RollcastError(f"{folder} holds no earlier version: export the run you want onto it")
    current = _intact(folder, MANIFEST_FILE)
    _write(previous, folder / MANIFEST_FILE)
    if current:
        _write(current, folder / PREVIOUS_FILE)
    return previous


def _intact(folder: Path, name: str) -> Manifest | None:
    with contextlib.suppress(RollcastError):
        manifest = read_manifest(folder, name)
        read_intact(folder, manifest.checksums, "")
        return manifest
    return None


def _write(manifest: Manifest, path: Path) -> None:
    write_atomically(path, manifest.model_dump_json(indent=2).encode())
