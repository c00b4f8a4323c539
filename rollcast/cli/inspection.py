"""What `rollcast inspect` prints: how a file was understood."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from rollcast.readers.cells import Origin
from rollcast.readers.code_pages import mentioning
from rollcast.readers.kinds import Kind
from rollcast.readers.missing import SuspectCode
from rollcast.readers.reader import Reading, read_series
from rollcast.readers.roles import UnclearTargetError
from rollcast.readers.rows import Rows, read_rows
from rollcast.readers.values import suspects_in
from rollcast.readers.wording import counted, listed, quoted
from rollcast_core.file_options import FileOptions, SeriesKind
from rollcast_core.time.clock import SECOND

_MOST_COLUMNS_SHOWN = 60


@dataclass(frozen=True)
class ColumnReport:
    name: str
    kind: str
    use: str
    missing_codes: list[str]


@dataclass(frozen=True)
class Report:
    """The fields of `inspect --json`. Those about the target are None while no target is chosen."""

    file: str
    origin: Origin
    rows: int
    series: int
    first: str
    last: str
    step: str
    step_seconds: float
    gaps: int
    duplicates: int
    dropped_rows: int
    time_columns: list[str]
    target: list[str]
    kind: SeriesKind | None
    first_value: float | str | None
    last_value: float | str | None
    missing_values: int | None
    conflicts: int | None
    columns: list[ColumnReport]
    notes: list[str]


def inspect_file(path: Path, options: FileOptions, as_json: bool) -> str:
    rows = read_rows(path, options)
    with mentioning(rows.cells.encoding_guess):
        report = _report(path, rows)
    return json.dumps(asdict(report), indent=2) if as_json else _as_text(report)


def _report(path: Path, rows: Rows) -> Report:
    has_text_target = any(rows.cells.kinds[name] is Kind.TEXT for name in rows.options.target)
    try:
        reading = read_series(rows, text_target=has_text_target)
        notes = list(reading.notes)
    except UnclearTargetError as unclear:
        reading, notes = None, [*rows.notes, str(unclear)]
    if reading and reading.options.target[0] in reading.table.categories:
        notes.append("the target is text, which only --task classify can learn")
    coverage, times = (reading or rows).coverage, rows.timeline.times
    targets = [reading.columns[name] for name in reading.options.target] if reading else []
    seconds, fraction = divmod(coverage.step.duration, SECOND)
    return Report(
        file=str(path),
        origin=rows.cells.origin,
        rows=coverage.rows,
        series=len(reading.table.series) if reading else len(rows.ids or [None]),
        first=coverage.first,
        last=coverage.last,
        step=str(coverage.step),
        step_seconds=coverage.step.duration / SECOND if fraction else seconds,
        gaps=coverage.gaps,
        duplicates=coverage.duplicates,
        dropped_rows=coverage.dropped,
        time_columns=rows.time_columns,
        target=list(reading.options.target) if reading else [],
        kind=reading.kind if reading else None,
        first_value=_value_at(reading, int(times.min()), 0) if reading else None,
        last_value=_value_at(reading, int(times.max()), -1) if reading else None,
        missing_values=sum(column.missing for column in targets) if reading else None,
        conflicts=sum(column.conflicts for column in targets) if reading else None,
        columns=_column_reports(rows, reading),
        notes=notes,
    )


def _value_at(reading: Reading, instant: int, end: int) -> float | str | None:
    """The target at the file's first or last instant, in the first series that has a reading there."""
    column = reading.columns[reading.options.target[0]]
    for points in column.points:
        if len(points) and points["time"][end] == instant:
            value = float(points["value"][end])
            return column.categories.get(value, value)
    return None


def _column_reports(rows: Rows, reading: Reading | None) -> list[ColumnReport]:
    options = reading.options if reading else rows.options
    columns_by_use: dict[str, Sequence[str]] = {
        "time": rows.time_columns,
        "series": options.id_columns,
        "target": options.target,
        "feature": options.feature,
        "known ahead": options.known,
    }
    uses = {name: use for use, names in columns_by_use.items() for name in names}

    def suspects(name: str) -> list[SuspectCode]:
        if reading and name in reading.columns:
            return reading.columns[name].suspects
        is_spare_number = name not in uses and rows.cells.kinds[name] is Kind.NUMBER
        return suspects_in(rows.cells, name) if is_spare_number and not options.missing else []

    return [
        ColumnReport(name, kind, uses.get(name, "ignored"), [suspect.code for suspect in suspects(name)])
        for name, kind in rows.cells.kinds.items()
    ]


def _as_text(report: Report) -> str:
    facts = {
        "File": f"{report.file} ({_describe(report.origin)})",
        "Rows": f"{report.rows:,} read, {report.dropped_rows:,} dropped",
        "Series": f"{report.series:,}",
        "Time": f"{report.first} to {report.last}",
        "Step": f"{report.step}, with {counted(report.gaps, 'gap')} and {counted(report.duplicates, 'repeated time')}",
    }
    if report.target:
        first, last = ("missing" if value is None else value for value in (report.first_value, report.last_value))
        facts["Target"] = f"{listed(report.target, 6)}: first {first}, last {last}, {report.missing_values:,} missing"
        facts["Kind"] = str(report.kind)
    sections = [
        [f"{label:<8}{fact}" for label, fact in facts.items()],
        _column_table(report.columns),
        [f"Note: {note}" for note in report.notes],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _describe(origin: Origin) -> str:
    details = (
        origin.format,
        origin.encoding,
        origin.separator and f"separated by {quoted(origin.separator)}",
        origin.sheet and f"sheet {quoted(origin.sheet)}",
        origin.header_line and f"header on line {origin.header_line}",
    )
    return ", ".join(detail for detail in details if detail)


def _column_table(columns: list[ColumnReport]) -> list[str]:
    shown = columns[:_MOST_COLUMNS_SHOWN]
    width = max(len("Column"), *(len(column.name) for column in shown)) + 2
    lines = [f"{'Column':<{width}}{'Holds':<13}Use"]
    for column in shown:
        codes = " and ".join(column.missing_codes)
        remark = f" ({codes} looks like a missing-value code)" if codes else ""
        lines.append(f"{column.name:<{width}}{column.kind:<13}{column.use}{remark}")
    if len(columns) > len(shown):
        lines.append(f"and {len(columns) - len(shown):,} more, which --json lists")
    return lines
