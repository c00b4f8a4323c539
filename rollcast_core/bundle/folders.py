"""Writing and reading the folders that Rollcast produces: runs and bundles."""

import contextlib
import errno
import hashlib
import os
import secrets
import shutil
from pathlib import Path
from typing import TypeVar

import orjson
from pydantic import BaseModel, ValidationError

from rollcast_core.errors import RollcastError

RecordT = TypeVar("RecordT", bound=BaseModel)


def read_record(path: Path, model: type[RecordT], newest_format: int, kind: str, remedy: str) -> RecordT:
    """Reads the JSON file that describes a folder of this `kind`, and refuses one from a later release."""
    if not path.is_file():
        raise RollcastError(f"{path.parent} is not a {kind} (it has no {path.name}): {remedy}")
    try:
        fields = orjson.loads(path.read_bytes())
        if isinstance(fields, dict) and isinstance(found := fields.get("format"), int) and found > newest_format:
            raise RollcastError(
                f"{path.parent} is a {kind} of format {found}, and this release reads up to {newest_format}: "
                "upgrade Rollcast"
            )
        return model.model_validate(fields)
    except (orjson.JSONDecodeError, ValidationError) as error:
        raise RollcastError(f"{path} is damaged ({str(error).splitlines()[0]}): {remedy}") from None


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def read_intact(folder: Path, checksums: dict[str, str], remedy: str) -> dict[str, bytes]:
    files = {}
    for name, expected in checksums.items():
        path = folder / Path(name).name
        if not path.is_file() or checksum(content := path.read_bytes()) != expected:
            raise RollcastError(f"{path} is missing or damaged: {remedy}")
        files[name] = content
    return files


def write_atomically(path: Path, content: bytes) -> None:
    """A reader, or a crash, finds either the old file or the whole new one. On return the new one is on the disk.

    Missing folders are made, and a file that is replaced keeps its permissions.
    """
    new_folders = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".rollcast-{secrets.token_hex(8)}.draft")
    try:
        with draft.open("xb") as file:
            with contextlib.suppress(OSError):  # there is no earlier file, or the file system has no permissions
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    # A name is stored in the folder that holds it.
    for entry in (path, *new_folders):
        _sync_folder(entry.parent)


def _sync_folder(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # Windows opens no folder
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def require_free_or_ours(folder: Path, marker: str, kind: str) -> None:
    """Refuses to write into a folder of someone else's files."""
    if folder.exists() and not (folder / marker).exists() and (folder.is_file() or any(folder.iterdir())):
        raise RollcastError(f"{folder} exists and is not a {kind}: choose a new or empty folder for --out")
