import json

import pytest

from rollcast.cli.inspection import inspect_file
from rollcast_core.file_options import FileOptions

EXPORT = """\
Meter export

time;load;temp;state
2024-01-01 03:00+01:00;4,5;-9999;off
2024-01-01 00:00+01:00;1,5;3;on
2024-01-01 01:00+01:00;-;4;on
2024-01-01 04:00+01:00;5,5;5;on
2024-01-01 04:00+01:00;6,5;5;off
Total;18;;
"""


@pytest.fixture
def export(tmp_path):
    path = tmp_path / "export.csv"
    path.write_text(EXPORT)
    return path


def report_of(path, **options):
    return json.loads(inspect_file(path, FileOptions(**options), as_json=True))


def test_the_json_report_says_what_was_understood(export):
    expected = {
        "rows": 5,
        "first": "2024-01-01T00:00:00+01:00",
        "last": "2024-01-01T04:00:00+01:00",
        "step_seconds": 3600,
        "first_value": 1.5,
        "last_value": 6.5,
        "gaps": 1,
        "duplicates": 1,
        "conflicts": 1,
        "dropped_rows": 1,
        "missing_values": 1,
    }
    report = report_of(export, target=["load"])
    assert {key: report[key] for key in expected} == expected
    assert [(column["use"], column["missing_codes"]) for column in report["columns"]] == [
        ("time", []),
        ("target", []),
        ("ignored", ["-9999"]),
        ("ignored", []),
    ]


def test_without_a_target_the_report_names_the_option(export):
    text = inspect_file(export, FileOptions(), as_json=False)
    for part in ("header on line 3", "1h, with 1 gap", "--target", "state", "-9999 looks like", "'Total' on line 9"):
        assert part in text
    assert report_of(export)["first_value"] is None


def test_a_text_target_is_shown_by_its_label(export):
    report = report_of(export, target=["state"])
    assert (report["first_value"], report["last_value"]) == ("on", "off")


def test_files_as_their_authors_saved_them_read_as_expected(shared_data):
    same = {
        "rows": "rows",
        "first": "first",
        "last": "last",
        "step_seconds": "step_seconds",
        "first_value": "first_target_value",
        "last_value": "last_target_value",
        "missing_values": "missing_target_values",
        "duplicates": "duplicate_timestamps",
    }
    folder = shared_data / "as-found"
    for name, expected in json.loads((folder / "expected.json").read_text("utf-8")).items():
        report = report_of(folder / name, target=[expected["target"]], missing=["-200"])
        assert {key: report[key] for key in same} == {key: expected[same[key]] for key in same}, name
        assert report["origin"]["header_line"] == expected["header_line"], name
