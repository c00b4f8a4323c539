"""How a run has gone so far, and the file from which an interrupted one goes on."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from rollcast_core.bundle.folders import write_atomically
from rollcast_core.spec import Record

log = logging.getLogger(__name__)

StopReason = Literal["finished", "no more progress", "out of time", "diverged"]
RESUME_FILE_NAME = r"\.?[0-9a-f]{16}\.(safetensors|trials\.json)(\.\d+)?"
"""Matches the files that training and tuning resume from, and their drafts from earlier releases (`.NAME.PID`)."""


class Validation(Record):
    """The losses at one point of a training run."""

    step: int
    done: float
    """The share of the schedule."""
    seconds: float
    learning_rate: float | None = None
    train_loss: float | None = None
    loss: float
    direction: float | None = None


class History(Record):
    """The validations of a training run so far, and why it ended, once it has."""

    validations: tuple[Validation, ...] = ()
    """The first is taken before any step."""
    ending: StopReason | None = None

    @property
    def best(self) -> Validation:
        return min(self.validations, key=lambda validation: validation.loss)

    def stale(self, watch_direction: bool) -> int:
        """Counts the validations since the last new best."""
        bests = [self.best]
        if watch_direction:
            bests.append(max(self.validations, key=lambda validation: validation.direction or -math.inf))
        return len(self.validations) - 1 - max(map(self.validations.index, bests))


@dataclass(frozen=True)
class ResumePoint:
    """The files from which an interrupted run continues."""

    folder: Path
    fingerprint: str
    """A hash of the data and the settings, so that another run's files are never picked up."""

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.fingerprint}.{suffix}"

    def save(self, history: History, state: dict[str, Tensor]) -> None:
        content = safetensors.torch.save(state, {"history": history.model_dump_json()})
        write_atomically(self.file("safetensors"), content)

    def load(self) -> tuple[History, dict[str, Tensor]] | None:
        """Returns the saved history and tensors, or None if there are none or they are damaged."""
        if not (path := self.file("safetensors")).exists():
            return None
        try:
            with safe_open(path, "pt") as saved:
                history = History.model_validate_json(saved.metadata()["history"])
            return history, safetensors.torch.load(path.read_bytes())
        except SafetensorError:
            log.warning("%s is damaged, so training starts afresh", path)
            return None
