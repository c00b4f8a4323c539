"""The report as a workbook, with the data and every scored prediction."""

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import xlsxwriter

from rollcast_core.arrays import Ints
from rollcast_core.spec import LEVELS
from rollcast_core.table import SeriesTable
from rollcast_core.time.clock import to_wall
from rollcast_training.evaluation.backtest import Backtest
from rollcast_training.evaluation.scores import ClassScores
from rollcast_training.fit.history import Validation
from rollcast_training.fit.training import TrainingResult
from rollcast_training.report.page import Section, settings_text
from rollcast_training.report.tables import confusion_table

Sheet = Iterator[Sequence[Any]]

_MOST_ROWS = 1_048_575
_ROWS_PER_PICTURE = 22
_OPTIONS = {
    "strings_to_formulas": False,
    "strings_to_urls": False,
    "default_date_format": "yyyy-mm-dd hh:mm:ss",
    "constant_memory": True,
}


def workbook(run: TrainingResult, table: SeriesTable, sections: list[Section]) -> bytes:
    """Returns the content of `report.xlsx`."""
    sheets: dict[str, Iterable[Sequence[Any]]] = {
        "metrics": _metrics(sections),
        "raw data": _raw(run, table),
        "processed data": _processed(run, table),
        "history": [list(Validation.model_fields), *(list(dict(one).values()) for one in run.history.validations)],
        **{f"{part} predictions": _predictions(backtest) for part, backtest in run.backtests.items()},
        "settings": [[line] for line in settings_text(run).splitlines()],
    }
    for part, scores in run.scores.items():
        if isinstance(scores, ClassScores):
            sheets["class map"] = [("number", "class"), *enumerate(scores.classes)]
            sheets[f"{part} confusion"] = confusion_table(scores)

    content = io.BytesIO()
    with xlsxwriter.Workbook(content, _OPTIONS) as book:
        bold = book.add_format({"bold": True})
        for name, rows in sheets.items():
            _write(book.add_worksheet(name), iter(rows), bold)
        charts = book.add_worksheet("charts")
        for index, picture in enumerate(picture for section in sections for picture in section.pictures):
            charts.insert_image(index * _ROWS_PER_PICTURE, 0, io.BytesIO(picture.png))
    return content.getvalue()


def _write(sheet: Any, rows: Sheet, bold: Any) -> None:
    sheet.set_column(0, 15, 20)
    sheet.freeze_panes(1, 0)
    # The library takes {=...} for a formula whatever its options say.
    sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
    for number, row in enumerate(islice(rows, _MOST_ROWS)):
        cells = [None if isinstance(cell, float) and not np.isfinite(cell) else cell for cell in row]
        sheet.write_row(number, 0, cells, None if number else bold)
    if next(rows, None):
        sheet.write(_MOST_ROWS, 0, "The sheet is full: further rows are left out.")


def _metrics(sections: list[Section]) -> Sheet:
    for section in sections:
        for caption, rows in section.tables.items():
            yield [f"{section.title}: {caption}"]
            yield from rows
            yield []


def _raw(run: TrainingResult, table: SeriesTable) -> Sheet:
    yield "series", "column", "time", "value"
    spec, target = run.checkpoint.spec, run.checkpoint.file_options.target_names[0]
    for series_id, series in table.series.items():
        for name, points in {target: series.target, **series.features}.items():
            texts = table.categories.get(name, {})
            for time, value in zip(_dates(to_wall(points["time"], spec.zone)), points["value"].tolist(), strict=True):
                yield series_id, name, time, texts.get(value, value)


def _processed(run: TrainingResult, table: SeriesTable) -> Sheet:
    """The readings on the model's grid, each with its part."""
    panel, spec = run.parts.train.panel, run.checkpoint.spec
    columns = spec.targets[0] if spec.targets else "class number", *spec.feature_names
    yield "series", "time", "part", *columns
    times = _dates(to_wall(spec.step.from_axis(panel.axis, spec.zone), spec.zone))
    parts = run.parts.of_readings()
    for series, time, part, cells in zip(panel.series, times, parts, panel.cells[:, panel.positions].T, strict=True):
        named = zip(columns, cells.tolist(), strict=True)
        values = [table.categories.get(name, {}).get(cell, cell) for name, cell in named]
        yield panel.series_ids[series], time, run.parts._fields[part], *values


def _predictions(backtest: Backtest) -> Sheet:
    spec, times, point = backtest.spec, _dates(backtest.wall_times()), backtest.point
    ids = [backtest.part.panel.series_ids[series] for series in backtest.series]
    if spec.classes:
        yield "series", "time", "actual", "predicted", "probability"
        for row, series_id in enumerate(ids):
            labels = (spec.classes[int(numbers[row, 0, 0])] for numbers in (backtest.actual, point))
            yield series_id, times[row][0], *labels, backtest.output[row].max()
        return
    yield "series", "target", "time", "steps ahead", "actual", "forecast", "p10", "p90", "seasonal naive"
    band = (backtest.output[:, :, LEVELS.index(level)] for level in (0.1, 0.9))
    figures = np.stack([backtest.actual, point, *band, backtest.naive], axis=3)
    for row, target, lead in np.ndindex(point.shape):
        values = figures[row, target, lead].tolist()
        yield ids[row], spec.targets[target], times[row][lead], spec.first_lead + lead, *values


def _dates(wall: Ints) -> Any:
    return wall.astype("datetime64[us]").tolist()
