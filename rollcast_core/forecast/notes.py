"""Tells the user what a forecast had to do without."""

from collections.abc import Iterator, Sequence

import numpy as np

from rollcast_core.arrays import Floats
from rollcast_core.preprocess.covariates import is_unusable
from rollcast_core.preprocess.frames import Frames
from rollcast_core.preprocess.gaps import CARRIED_STEPS, longest_bridged_gap
from rollcast_core.preprocess.regressors import is_mostly_text
from rollcast_core.preprocess.windows import Windows
from rollcast_core.spec import Covariate, ModelSpec
from rollcast_core.table import Series
from rollcast_core.time.clock import to_iso

RowNotes = Iterator[tuple[int, str]]

_NAMES_SHOWN = 10


def history_notes(frames: Frames, windows: Windows, spec: ModelSpec) -> RowNotes:
    """Yields a row and a note for each thing that was odd in a history, such as wild readings."""
    for row, notes in frames.notes.items():
        yield from ((row, note) for note in notes)
    for row in sorted(set(windows.set_aside.nonzero()[0].tolist())):
        count = windows.set_aside[row].sum()
        yield row, f"set aside {count} wild reading{'s' if count > 1 else ''}"
    for row, (steps, _) in windows.flatlines.items():
        yield row // len(spec.targets), f"the value has not changed for {steps} steps: the sensor may be stuck"


def silence_notes(batch: Sequence[Series], frames: Frames, windows: Windows, spec: ModelSpec) -> RowNotes:
    """Yields a row and a note for each window that starts anew after a long silence."""
    steps = windows.steps[:, 0]
    short = np.flatnonzero(steps < spec.context)
    if not len(short):
        return
    step, zone = spec.step, spec.zone
    starts = frames.origins[short] - (steps[short] - 1) * step.width
    oldest = step.to_axis(np.array([batch[row].target["time"][0] for row in short.tolist()]), zone)
    cut = starts - oldest > longest_bridged_gap(spec.context) * step.width
    for row, start in zip(short[cut].tolist(), step.from_axis(starts[cut], zone).tolist(), strict=True):
        yield (
            row,
            f"the series resumed after a silence: only the {steps[row]} steps from {to_iso(start)} are used",
        )


def closed_note(steps: int) -> str:
    """Returns the note for a forecast that leaves out the steps at which its series is closed."""
    return (
        f"left out {steps} of the steps ahead, at whose time of the day or week the series never has a reading: "
        "--kind amount gives them as zeros"
    )


def feature_notes(batch: Sequence[Series], frames: Frames, spec: ModelSpec) -> RowNotes:
    """Yields a row and a note for each feature that is unknown, missing or unusable."""
    for row, series in enumerate(batch):
        if series.features and (unknown := series.features.keys() - spec.feature_names):
            reads = ", ".join(map(repr, spec.feature_names)) or "none"
            names = ", ".join(map(repr, sorted(unknown)[:_NAMES_SHOWN]))
            if len(unknown) > _NAMES_SHOWN:
                names += ", ..."
            yield row, f"features unknown to the model: {names} (it reads {reads})"
    for index, covariate in enumerate(spec.covariates):
        yield from _covariate_notes(frames.covariates[:, index], covariate, spec)


def _covariate_notes(cells: Floats, covariate: Covariate, spec: ModelSpec) -> RowNotes:
    """`cells` are [B, context + horizon]."""
    name = covariate.name
    missing = np.isnan(cells)
    absent = missing.all(axis=1)
    for row in np.flatnonzero(absent).tolist():
        yield row, f"feature {name!r} is missing: the forecast does without it"
    # A regression takes a feature as it finds it, so there one that ends at the origin or holds text is normal.
    is_described = covariate.is_fitted or not spec.regression
    is_declared = is_described or spec.runs_builtin
    if covariate.known_ahead:
        unsent = np.logical_and.accumulate(missing[:, : spec.context - 1 : -1], axis=1).sum(axis=1)
        falls_short = (unsent > 0) & ((unsent < spec.horizon) | is_declared)
        for row in np.flatnonzero(falls_short & ~absent).tolist():
            yield (
                row,
                f"feature {name!r} is missing for the last {unsent[row]} of {spec.horizon} steps ahead",
            )
    elif is_declared:
        stale = missing[:, : spec.context][:, -CARRIED_STEPS - 1 :].all(axis=1)
        for row in np.flatnonzero(stale & ~absent).tolist():
            yield row, f"feature {name!r} is missing for the newest steps"
    kind = "a category the model has not seen" if covariate.categories else "text where a number belongs"
    has_unusable = is_unusable(cells, covariate).any(axis=1)
    if not is_described:
        has_unusable &= ~is_mostly_text(cells)
    for row in np.flatnonzero(has_unusable).tolist():
        yield row, f"feature {name!r} holds {kind}"
