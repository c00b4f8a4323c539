"""Reads a tidy CSV with ISO times."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from forecast_core.errors import RollcastError
from forecast_core.file_options import FileOptions
from forecast_core.step_inference import infer_shared_step
from forecast_core.table import Points, Series, SeriesTable, category_code, make_points


class ColumnNotFound(RollcastError):  # noqa: N818
    """An option names a column that the file lacks."""


@dataclass(frozen=True)
class Reading:
    table: SeriesTable
    options: FileOptions
    stamps_have_offsets: bool
    notes: list[str]

    def require_settled(self) -> None:
        for series in self.table.series.values():
            if not self.options.missing and (series.target["value"] == -9999).any():
                raise RollcastError("-9999 looks like a missing-value code: pass --missing=-9999")

    def summary(self) -> str:
        return f"Read {len(self.table.series)} series at a step of {self.table.step}"


def read_file(path: Path, options: FileOptions, *, text_target: bool = False) -> Reading:
    frame = pl.read_csv(path, try_parse_dates=True, infer_schema_length=None, encoding="utf8-lossy")
    time = options.time[0] if options.time else next(n for n, t in frame.schema.items() if t.is_temporal())
    inputs = [*options.feature, *options.known]
    numeric = [n for n, t in frame.schema.items() if t.is_numeric() and n not in (options.series, *inputs)]
    targets = list(options.target or numeric)
    for name in (*targets, *inputs):
        if name not in frame.columns:
            raise ColumnNotFound(f"no column {name!r} among {frame.columns}")
    has_offsets = getattr(frame.schema[time], "time_zone", None) is not None
    frame = frame.with_columns(pl.col(time).dt.epoch("us"))
    categories = {}
    for name in (*targets, *inputs):
        if frame.schema[name] == pl.String:
            codes = {text: category_code(text) for text in frame[name].drop_nulls().unique()}
            categories[name] = {code: text for text, code in codes.items()}
            frame = frame.with_columns(pl.col(name).replace_strict(codes, return_dtype=pl.Float64))

    def points(rows: pl.DataFrame, name: str) -> Points:
        rows = rows.drop_nulls(name).unique(time, keep="last").sort(time)
        return make_points(rows[time].to_numpy(), rows[name].cast(pl.Float64).to_numpy())

    if options.wide:
        series = {t: Series(points(frame, t), {n: points(frame, n) for n in inputs}) for t in targets}
    else:
        groups = (
            frame.partition_by(options.series, as_dict=True) if options.series else {(targets[0],): frame}
        )
        series = {
            str(key): Series(points(rows, targets[0]), {n: points(rows, n) for n in (*targets[1:], *inputs)})
            for (key,), rows in groups.items()
        }
    step = infer_shared_step([one.target["time"] for one in series.values()], options.zone)
    if step is None:
        raise RollcastError("the file needs at least two times")
    resolved = options.model_copy(update={"target": tuple(targets)})
    return Reading(SeriesTable(series, step, categories), resolved, has_offsets, [])
