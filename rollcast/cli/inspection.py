"""What `rollcast inspect` prints: how a file was understood."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from rollcast.readers.cell_types import CellType
from rollcast.readers.cells import FileInfo
from rollcast.readers.code_pages import mentioning
from rollcast.readers.missing import SuspectCode
from rollcast.readers.reader import ParsedFile, read_series
from rollcast.readers.roles import UnclearTargetError
from rollcast.readers.rows import TimedRows, read_rows
from rollcast.readers.values import suspects_in
from rollcast.readers.wording import counted, listed, quoted
from rollcast_core.file_options import FileOptions, SeriesKind
from rollcast_core.time.clock import SECOND

_MOST_COLUMNS_SHOWN = 60


@dataclass(frozen=True)
class ColumnReport:
    """What one column holds, and what it is used for."""

    name: str
    kind: str
    use: str
    missing_codes: list[str]


@dataclass(frozen=True)
class InspectionReport:
    """The fields of `inspect --json`. Those about the target are None while no target is chosen."""

    file: str
    origin: FileInfo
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
    """Reads a file and describes how it was understood, as text or as one JSON object."""
    rows = read_rows(path, options)
    with mentioning(rows.cells.encoding_guess):
        report = _report(path, rows)
    return json.dumps(asdict(report), indent=2) if as_json else _as_text(report)


def _report(path: Path, rows: TimedRows) -> InspectionReport:
    has_text_target = any(rows.cells.types[name] is CellType.TEXT for name in rows.options.target)
    try:
        parsed = read_series(rows, text_target=has_text_target)
        notes = list(parsed.notes)
    except UnclearTargetError as unclear:
        parsed, notes = None, [*rows.notes, str(unclear)]
    if parsed and parsed.options.target[0] in parsed.table.categories:
        notes.append("the target is text, which only --task classify can learn")
    row_summary, times = (parsed or rows).row_summary, rows.sorted_rows.times
    targets = [parsed.columns[name] for name in parsed.options.target] if parsed else []
    seconds, fraction = divmod(row_summary.step.duration, SECOND)
    return InspectionReport(
        file=str(path),
        origin=rows.cells.file_info,
        rows=row_summary.rows,
        series=len(parsed.table.series) if parsed else len(rows.ids or [None]),
        first=row_summary.first,
        last=row_summary.last,
        step=str(row_summary.step),
        step_seconds=row_summary.step.duration / SECOND if fraction else seconds,
        gaps=row_summary.gaps,
        duplicates=row_summary.duplicates,
        dropped_rows=row_summary.dropped,
        time_columns=rows.time_columns,
        target=list(parsed.options.target) if parsed else [],
        kind=parsed.kind if parsed else None,
        first_value=_value_at(parsed, int(times.min()), 0) if parsed else None,
        last_value=_value_at(parsed, int(times.max()), -1) if parsed else None,
        missing_values=sum(column.missing for column in targets) if parsed else None,
        conflicts=sum(column.conflicts for column in targets) if parsed else None,
        columns=_column_reports(rows, parsed),
        notes=notes,
    )


def _value_at(parsed: ParsedFile, instant: int, end: int) -> float | str | None:
    """The target at the file's first or last instant, in the first series that has a reading there."""
    column = parsed.columns[parsed.options.target[0]]
    for points in column.points:
        if len(points) and points["time"][end] == instant:
            value = float(points["value"][end])
            return column.categories.get(value, value)
    return None


def _column_reports(rows: TimedRows, parsed: ParsedFile | None) -> list[ColumnReport]:
    options = parsed.options if parsed else rows.options
    columns_by_use: dict[str, Sequence[str]] = {
        "time": rows.time_columns,
        "series": options.id_columns,
        "target": options.target,
        "feature": options.feature,
        "known ahead": options.known,
    }
    uses = {name: use for use, names in columns_by_use.items() for name in names}

    def suspects(name: str) -> list[SuspectCode]:
        if parsed and name in parsed.columns:
            return parsed.columns[name].suspects
        is_spare_number = name not in uses and rows.cells.types[name] is CellType.NUMBER
        return suspects_in(rows.cells, name) if is_spare_number and not options.missing else []

    return [
        ColumnReport(name, kind, uses.get(name, "ignored"), [suspect.code for suspect in suspects(name)])
        for name, kind in rows.cells.types.items()
    ]


def _as_text(report: InspectionReport) -> str:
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


def _describe(file_info: FileInfo) -> str:
    details = (
        file_info.format,
        file_info.encoding,
        file_info.separator and f"separated by {quoted(file_info.separator)}",
        file_info.sheet and f"sheet {quoted(file_info.sheet)}",
        file_info.header_line and f"header on line {file_info.header_line}",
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
