"""Writing and reading the folders that Rollcast produces: runs and bundles."""

import contextlib
import errno
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel, ValidationError

from rollcast_core.errors import RollcastError

RecordT = TypeVar("RecordT", bound=BaseModel)

DRAFT_NAME = r"\.rollcast-[0-9a-f]{16}\.draft"
"""Matches the file that `write_atomically` leaves behind if its process is killed."""
_RECORD_KEYS = {"format", "spec", "file_options", "checksums"}
"""What the record of a run or a bundle holds, in every format."""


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
    """Returns the SHA-256 of the content, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def read_intact(folder: Path, checksums: dict[str, str], remedy: str) -> dict[str, bytes]:
    """Returns the listed files by name, or raises `RollcastError` with the `remedy` if one is missing or damaged."""
    files = {}
    for name, expected in checksums.items():
        path = folder / Path(name).name
        if not path.is_file() or checksum(content := path.read_bytes()) != expected:
            raise RollcastError(f"{path} is missing or damaged: {remedy}")
        files[name] = content
    return files


def write_atomically(path: Path, content: bytes) -> None:
    """Writes a file so that a reader, or a crash, finds either the old one or the whole new one.

    When the call returns, the new file is on the disk.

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


def require_own_folder(folder: Path, kind: str, records: Sequence[str], leftovers: str) -> None:
    """Raises `RollcastError`, with the name of a file in the way, unless Rollcast may write into the folder.

    It may if the folder is new or empty, if it holds one of the `records` as Rollcast wrote it, or if it holds only
    what an interrupted command left. `leftovers` is a regular expression for the relative paths of such files.
    """
    remedy = f"choose a new or empty folder for the {kind}"
    if folder.exists() and not folder.is_dir():
        raise RollcastError(f"{folder} is a file: {remedy}")
    found = [folder / name for name in records if os.path.lexists(folder / name)]
    for path in found:
        if not read_fields(path).keys() >= _RECORD_KEYS:
            raise RollcastError(f"{path} is another program's file, or is damaged: move it away, or {remedy}")
    if found:
        return
    for path in folder.rglob("*"):
        is_file = path.is_symlink() or not path.is_dir()
        if is_file and not re.fullmatch(f"{leftovers}|{DRAFT_NAME}", path.relative_to(folder).as_posix()):
            raise RollcastError(f"{folder} is not a {kind}, and holds {path}: {remedy}")


def read_fields(path: Path) -> dict[str, Any]:
    """Returns the fields of a file that holds a JSON object. Any other file, or a missing one, has none."""
    with contextlib.suppress(FileNotFoundError, IsADirectoryError, orjson.JSONDecodeError):
        if isinstance(fields := orjson.loads(path.read_bytes()), dict):
            return fields
    return {}


def remove_matching(folder: Path, pattern: str) -> None:
    """Deletes the files directly inside the folder whose whole names match the regular expression."""
    for path in list(folder.glob("*")):
        if re.fullmatch(pattern, path.name) and path.is_file():
            path.unlink(missing_ok=True)
