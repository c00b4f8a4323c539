"""One small table, saved in many ways, always reads the same."""

import gzip
import json
import zipfile
from datetime import UTC, datetime, time, timedelta

import polars as pl
import pytest
import xlsxwriter

from rollcast.readers import ColumnNotFound, delimited, limits, read_file
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.time.clock import to_micros

TIMES = [datetime(2024, 3, 14, 20) + timedelta(hours=n) for n in range(8)]
LOADS = [1.5, 2.25, -3.0, 1234.5, 5.125, 6.0, 7.5, 8.0]
ROWS = list(zip(TIMES, LOADS, strict=True))
POINTS = [(to_micros(moment.replace(tzinfo=UTC)), load) for moment, load in ROWS]


def body(template="{},{}", rows=ROWS):
    return "".join(template.format(*row) + "\n" for row in rows)


CLEAN = "time,load\n" + body()


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "export [1].dat"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(path, FileOptions(**options))

    return read


def points(reading):
    (series,) = reading.table.series.values()
    return series.target.tolist()


def workbook(tmp_path, sheets, **settings):
    path = tmp_path / "book.xlsx"
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm", **settings}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path.read_bytes()


SPELLINGS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "utf-16": CLEAN.encode("utf-16"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": "date       time     load\n" + body("{}   {} "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quotes and spaces": '"time", "load"\n' + body('"{}", " {}"'),
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": 'The "West" meter, hourly\n\n' + CLEAN,
    "metadata": "Station,Berlin\nTime zone,UTC\nExported,2024-04-01\n" + CLEAN,
    "dated metadata above the time column": "From,2024-03-14\nTo,2024-03-15\nload,time\n" + body("{1},{0}"),
    "units": "time,load\nUTC,kW\n" + body(),
    "logger": "TOA5,site,CR1000,7\nTIMESTAMP,load\nTS,kW\n,Avg\n" + body(),
    "group names": "When,What\ntime,load\n" + body(),
    "empty rows and columns": ",time,,load,\n\n" + body(",{},,{},\n") + ",,,,\n  \n",
    "footer": CLEAN + "Total,1261.875\n\nSource: the meter, read by hand, twice\nAll rights reserved\n",
    "two exports pasted": "time,load\n" + body(rows=ROWS[:2]) + "time,load\n" + body(rows=ROWS[2:]),
    "newest first": "time,load\n" + body(rows=ROWS[::-1]),
    "index of pandas": ",time,load\n" + "".join(f"{n},{t},{v}\n" for n, (t, v) in enumerate(ROWS)),
    "row names of R": "time,load\n" + "".join(f'"{n}",{t},{v}\n' for n, (t, v) in enumerate(ROWS, 1)),
    "stray quote": "time,load,pipe\n" + body('{},{},5" wide'),
    "json lines": body('{{"time": "{}", "load": {}}}'),
    "json array": json.dumps([{"time": str(t), "load": v, "tags": []} for t, v in ROWS], indent=1),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_reads_like_the_clean_file(read, spelling):
    reading = read(SPELLINGS[spelling])
    assert points(reading) == POINTS
    assert reading.options.target == ("load",)


def test_a_file_with_no_header_loses_no_row(read):
    assert points(read(body())) == POINTS


@pytest.mark.parametrize(
    ("name", "encoding"), [("Wärme °C", "cp1252"), ("Wärme °C", "utf-8"), ("当日收盘价格和成交金额", "gbk")]
)
def test_common_encodings_need_no_option(read, name, encoding):
    assert read(CLEAN.replace("load", name).encode(encoding)).options.target == (name,)


def test_a_missing_column_lists_the_columns_and_the_encoding_settles_it(read):
    content = CLEAN.replace("load", "нагрузка").encode("cp1251")
    with pytest.raises(ColumnNotFound, match=r"'time'.*--encoding"):
        read(content, target=["нагрузка"])
    assert points(read(content, target=["нагрузка"], encoding="cp1251")) == POINTS


def test_names_match_whatever_their_case_and_spacing(read):
    reading = read(CLEAN.replace("load", " Net  LOAD "), target=["net_load"], time=["TIME"])
    assert list(reading.table.series) == ["Net LOAD"]


def test_a_name_that_two_columns_share_picks_neither(read):
    with pytest.raises(ColumnNotFound, match=r"load \(column 3\)"):
        read("time,load,load\n" + body("{},{},0"), target=["load"])


def test_parquet_keeps_its_zone_and_its_numbers(read, tmp_path):
    local = pl.Series(TIMES).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Kolkata")
    pl.DataFrame({"time": local, "load": LOADS, "tags": [[1]] * 8}).write_parquet(tmp_path / "table")
    reading = read((tmp_path / "table").read_bytes())
    assert points(reading) == POINTS
    assert reading.stamps_have_offsets


def test_nested_json_goes_by_dotted_names(read):
    lines = body('{{"time": "{}", "meter": {{"load": {}, "volts": NaN}}}}')
    assert points(read(lines, target=["meter.load"])) == POINTS


@pytest.mark.parametrize("date_1904", [False, True])
@pytest.mark.parametrize(
    "rows",
    [
        [("Report",), (), ("time", "load"), *ROWS],
        [("date", "time", "load"), *((t.date(), time(t.hour), v) for t, v in ROWS)],
        [("time", "load"), *((str(t), str(v)) for t, v in ROWS)],
    ],
    ids=["titled", "date and time cells", "stored as text"],
)
def test_workbooks_read_like_the_clean_file(read, tmp_path, rows, date_1904):
    content = workbook(tmp_path, {"Notes": [("Exported", TIMES[0])], "Data": rows}, date_1904=date_1904)
    assert points(read(content)) == POINTS


def test_a_workbook_keeps_tiny_numbers_and_leading_zeros(read, tmp_path):
    rows = [("id", "time", "load"), *(("007", t, 1.2345e-12) for t in TIMES)]
    reading = read(workbook(tmp_path, {"Data": rows}), series="id")
    assert reading.table.series["007"].target["value"].tolist() == [1.2345e-12] * 8


def test_two_sheets_of_data_need_a_choice(read, tmp_path):
    content = workbook(tmp_path, {"East": [("time", "load"), *ROWS[:4]], "West": [("time", "load"), *ROWS]})
    with pytest.raises(RollcastError, match=r"'East', 'West'.*--sheet"):
        read(content)
    with pytest.raises(RollcastError, match="no sheet 'North'"):
        read(content, sheet="North")
    assert points(read(content, sheet="west")) == POINTS


def test_a_stray_cell_in_the_far_corner_does_not_exhaust_memory(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "time")
        sheet.write("XFD1048576", "x")
    with pytest.raises(RollcastError, match="as far as cell XFD1048576"):
        read((tmp_path / "book.xlsx").read_bytes())


@pytest.mark.parametrize("quote", ["", '"'])
def test_rows_and_line_numbers_hold_when_a_long_file_turns_untidy(read, monkeypatch, quote):
    monkeypatch.setattr(delimited, "_BATCH_CELLS", 400)
    rows = [(TIMES[0] + timedelta(minutes=n), f"{quote}{n}{quote}" if n > 450 else n) for n in range(900)]
    content = "time,load\n" + body(rows=rows)
    assert [load for _, load in points(read(content))] == list(range(900))
    with pytest.raises(RollcastError, match="line 902 has 3 cells"):
        read(content + "2024-03-16 00:00,1,5\n")


MISTAKES = {
    "empty": (b"", "is empty"),
    "blank": ("\n \n", "no rows of data"),
    "header only": ("time,load\n", "no rows of data"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-12], "damaged or incomplete gzip"),
    "cut workbook": (b"PK\x03\x04" + bytes(40), "not a readable workbook"),
    "cut parquet": (b"PAR1" + bytes(40), "Parquet file is damaged"),
    "picture": (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not CSV"),
    "unquoted decimal comma": (CLEAN.replace("5.125", "5,125"), "line 6 has 3 cells"),
    "cell lost between spaces": ("date time a load\n" + body("{} 1 {}").replace(" 1 6", " 6"), "line 7 has 3"),
    "unpaired quote": (CLEAN.replace("5.125", '"5.125'), "unpaired quotation mark"),
    "broken json": ('{"time": "2024-01-01", "load": 1}\n{"time": \n', "line 2 is not valid JSON"),
    "second header in another order": (
        "time,a,b\n" + body("{},{},0") + "time,b,a\n2024-03-15 04:00,0,9\n",
        "another order",
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_faulty_file_is_refused_with_its_cause(read, mistake):
    content, cause = MISTAKES[mistake]
    with pytest.raises(RollcastError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"encoding": "klingon"}, "unknown --encoding"),
        ({"encoding": "ascii"}, "not ascii text"),
        ({"timezone": "Mars/Olympus"}, "unknown time zone"),
        ({"time": ["lead"]}, "did you mean 'load'"),
        ({"time": ["load"]}, "not times"),
        ({"target": ["time"]}, "holds the time"),
        ({"target": ["load"], "known": ["LOAD"]}, "named twice"),
        ({"wide": True, "series": "load"}, "--wide and --series"),
    ],
)
def test_a_faulty_option_is_refused_with_its_cause(read, options, cause):
    with pytest.raises(RollcastError, match=cause):
        read("Zähler\n" + CLEAN, **options)


@pytest.mark.parametrize(("name", "cause"), [("absent.csv", "No such file"), (".", "directory")])
def test_a_path_that_is_no_file_is_refused(tmp_path, name, cause):
    with pytest.raises(RollcastError, match=cause):
        read_file(tmp_path / name, FileOptions())


@pytest.mark.parametrize(("limit", "most"), [("ROWS", 7), ("COLUMNS", 1), ("CELLS", 15), ("BYTES", 100)])
def test_a_file_past_a_limit_is_refused(read, monkeypatch, limit, most):
    monkeypatch.setattr(limits, limit, getattr(limits, limit)._replace(most=most))
    with pytest.raises(RollcastError, match=f"more than {most} {limit.lower()}"):
        read(CLEAN)


def test_the_size_limit_counts_unpacked_bytes(read, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BYTES", limits.BYTES._replace(most=10_000))
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 20_000)
    for content in (gzip.compress(b" " * 20_000), (tmp_path / "book.xlsx").read_bytes()):
        with pytest.raises(RollcastError, match="once unpacked"):
            read(content)
