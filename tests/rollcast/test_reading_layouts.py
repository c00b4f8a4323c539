"""Tables in the shapes that statistics offices, databases and APIs export."""

import json
from datetime import date, datetime, timedelta

import pytest

from rollcast.cli.inspection import inspect_file
from rollcast.readers import read_file
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.time.clock import to_datetime

HOURS = [datetime(2025, 6, 2) + timedelta(hours=n) for n in range(6)]
STAMPS = [hour.isoformat() for hour in HOURS]
EPOCHS = [1748822400 + 3600 * n for n in range(6)]
LOADS = [n + 0.5 for n in range(6)]
HOURLY = list(zip(HOURS, LOADS, strict=True))
MONTHS = [date(2000, month, 1).strftime("%b") for month in range(1, 13)]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "export"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        series = read_file(path, FileOptions(**options)).table.series
        return {
            name: [(to_datetime(time).replace(tzinfo=None), value) for time, value in one.target.tolist()]
            for name, one in series.items()
        }

    return read


def lines(*rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def monthly(count):
    return [(datetime(2018 + n // 12, n % 12 + 1, 1), n) for n in range(count)]


@pytest.mark.parametrize("label", ["{}", "{0} [YR{0}]", "Y{}"])
@pytest.mark.parametrize("indicators", [["Goats"], ["Goats", "Bees, kept"]])
def test_years_across_below_a_preamble(read, label, indicators):
    years = range(1960, 2024)
    rows = [["Data Source", "Almanac"], [], ["Last Updated Date", "2024-06-28"], []]
    rows += [["Country Name", "Country Code", "Indicator Name", "Indicator Code", *map(label.format, years)]]
    expected = {}
    for k, country in enumerate(["Ys", "Lyonesse, Rep.", "Thule"]):
        for indicator in indicators:
            values = {year: k * year + len(indicator) for year in range(2010 + k, 2023) if k}
            rows += [[country, country[:2].upper(), indicator, indicator[0], *(values.get(y, "") for y in years)]]
            name = f"{country}/{indicator}" if indicators[1:] else country
            expected |= {name: [(datetime(year, 1, 1), value) for year, value in values.items()]} if k else {}
    assert read("".join("".join(f'"{cell}",' for cell in row) + "\r\n" for row in rows)) == expected


def test_a_row_of_totals_is_no_series(read):
    content = lines(["item", 2018, 2019, 2020], ["a", 1, 2, 3], ["b", 1, 1, 1], ["Total", 2, 3, 4])
    assert list(read(content)) == ["a", "b"]


def test_meters_numbered_like_years_stay_columns(read):
    assert list(read(lines(["time", 2001, 2002, 2003], *((hour, 1, 2, 3) for hour in HOURS)))) == [
        "2001",
        "2002",
        "2003",
    ]


def test_readings_that_count_up_like_years_are_no_header(read):
    content = lines(["item", "2024-01-01", "2024-01-02", "2024-01-03"], ["a", 2000, 2001, 2002], ["b", 1, 2, 3])
    assert [value for _, value in read(content)["a"]] == [2000, 2001, 2002]


@pytest.mark.parametrize("separator", [",", ";", " "])
@pytest.mark.parametrize("direction", [1, -1])
def test_months_across_with_summaries_and_an_unfinished_year(read, tmp_path, separator, direction):
    rows = [[2018 + y, *(n if n < 41 else "***" for n in range(12 * y, 12 * y + 12)), ".5", "***"] for y in range(4)]
    content = "Land: Means\n" + lines(["Year", *MONTHS, "J-D", "DJF"], *rows[::direction], separator=separator)
    assert read(content) == {"value": monthly(41)}
    assert json.loads(inspect_file(tmp_path / "export", FileOptions(), as_json=True))["last_value"] == 40


def test_months_down_and_years_across(read):
    content = lines(["Month", 2018, 2019, 2020], *([name, n, n + 12, n + 24] for n, name in enumerate(MONTHS)))
    assert read(content) == {"value": monthly(36)}


def test_quarters_across_for_several_series(read):
    rows = [[name, 2018 + y, *range(12 * y, 12 * y + 12, 3)] for name in "ab" for y in range(2)]
    assert read(lines(["shop", "year", "Q1", "Q2", "Q3", "Q4"], *rows)) == dict.fromkeys("ab", monthly(24)[::3])


def test_a_year_that_starts_in_april_is_not_guessed(read):
    with pytest.raises(RollcastError, match="two calendar years"):
        read(lines(["Year", *MONTHS[3:], *MONTHS[:3]], *([year, *range(12)] for year in (2018, 2019))))


@pytest.mark.parametrize(("mark", "separator"), [("", ","), ("# ", " ")])
def test_year_and_month_beside_a_decimal_year(read, mark, separator):
    rows = [(time.year, time.month, f"{2018 + (n + 0.5) / 12:.4f}", n) for time, n in monthly(30)]
    table = lines(["year", "month", "decimal_date", "ppm"], *rows, separator=separator)
    assert read('# Use "freely", since 1958\n#\n' * 20 + mark + table) == {"ppm": monthly(30)}


@pytest.mark.parametrize("phase", [0, 0.5])
def test_decimal_years_alone(read, phase):
    rows = [(f"{2018 + (n + phase) / 12:.3f}", n) for n in range(30)]
    assert read(lines(["date", "ppm"], *rows)) == {"ppm": monthly(30)}


def stacked(*tables):
    return "".join(heading + lines(["time", "kWh"], *rows) for heading, rows in tables)


def test_titled_tables_are_series(read):
    doubled = [(hour, 2 * load) for hour, load in HOURLY]
    content = stacked(
        ("Report\n\nMeter,East\nChecked\nFrom 2025-06-02\n", HOURLY),
        ("Total,18\n\nMeter,West\nFrom 2025-06-02\n", doubled),
    )
    assert read(content) == {"Meter East": HOURLY, "Meter West": doubled}
    assert read(stacked(("", HOURLY), ("\n", doubled))) == {"table 1": HOURLY, "table 2": doubled}


@pytest.mark.parametrize("titles", [("Week A\n", "Week B\n"), ("Saved 2025-06-02\n", "Saved 2025-06-03\n")])
def test_tables_that_continue_one_another_are_one_series(read, titles):
    assert read(stacked((titles[0], HOURLY[:3]), (titles[1], HOURLY[3:]))) == {"kWh": HOURLY}


def test_tables_with_other_columns_are_not_mixed(read):
    with pytest.raises(RollcastError, match="several tables, and the one on line 8"):
        read(stacked(("", HOURLY)) + lines(["time", "m3"], *HOURLY))


def test_annotated_tables_of_a_database(read):
    heading = (
        "#group,false,false,true,true,false,false,true,true,true\n"
        "#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,double,string,string,string\n"
        "#default,_result,,,,,,,,\n"
        ",result,table,_start,_stop,_time,_value,_field,_measurement,host\n"
    )
    pairs = [(field, host) for field in ("idle", "user") for host in "ab"]
    span = f"{STAMPS[0]}Z,{STAMPS[-1]}Z"
    content = "\n".join(
        heading + lines(*(["", "", k, span, f"{hour}Z", load, field, "cpu", host] for hour, load in HOURLY))
        for k, (field, host) in enumerate(pairs)
    )
    assert read(content, target=["_value"]) == {"/".join(pair): HOURLY for pair in pairs}


RECORDS = [{"at": stamp, "load": load} for stamp, load in zip(STAMPS, LOADS, strict=True)]
PAIRS = [list(pair) for pair in zip(EPOCHS, LOADS, strict=True)]
DOCUMENTS = {
    "wrapped": {"count": 6, "made": STAMPS[0], "links": [{"rel": "next"}], "result": {"rows": RECORDS}},
    "after metadata": [{"page": 1, "updated": "2025-06-03"}, RECORDS],
    "pages": [{"rows": RECORDS[:3]}, {"rows": RECORDS[3:]}],
    "parallel arrays": {"lat": 52.5, "units": {"time": "iso8601"}, "hourly": {"time": STAMPS, "load": LOADS}},
    "arrays at two depths": {"result": [{"timestamp": EPOCHS, "quote": [{"load": LOADS}]}]},
    "columns of pandas": {"time": dict(enumerate(STAMPS)), "load": dict(enumerate(LOADS))},
    "pairs": {"values": PAIRS},
    "bare pairs": PAIRS,
    "named pairs": {"columns": ["time", "load"], "data": PAIRS},
    "keyed by time": {"about": {"unit": "kW"}, "series": dict(zip(STAMPS, LOADS, strict=True))},
}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("shape", DOCUMENTS)
def test_every_shape_of_json_reads_alike(read, shape, indent):
    assert list(read(json.dumps(DOCUMENTS[shape], indent=indent)).values()) == [HOURLY]


@pytest.mark.parametrize(
    "document",
    [
        {"a": RECORDS, "b": RECORDS},
        {"series": [{"name": name, "points": RECORDS} for name in "ab"]},
        {"data": {"result": [{"metric": {"job": "x", "host": name}, "values": PAIRS} for name in "ab"]}},
    ],
)
def test_json_with_a_wrapper_for_each_series(read, document):
    assert read(json.dumps(document)) == {"a": HOURLY, "b": HOURLY}


def test_two_tables_in_json_need_a_choice(read):
    content = json.dumps({"hourly": {"time": STAMPS, "load": LOADS}, "daily": {"time": STAMPS[:2], "peak": [1, 2]}})
    with pytest.raises(RollcastError, match=r"'hourly', 'daily'.*--sheet"):
        read(content)
    assert read(content, sheet="hourly") == read(content, target=["load"]) == {"load": HOURLY}


def test_parallel_arrays_of_unequal_length_are_refused(read):
    with pytest.raises(RollcastError, match="6 times in 'time' and 5 entries in 'load'"):
        read(json.dumps({"time": STAMPS, "load": LOADS[1:]}))


@pytest.mark.parametrize("template", ["{},{}\n", "{}.0,{}\n", '{{"date": {}, "load": {}}}\n'])
def test_a_whole_number_that_spells_a_date_is_that_date(read, template):
    content = "date,load\n" * (template[1] != "{") + "".join(template.format(20240101 + n, n) for n in range(5))
    assert read(content) == {"load": [(datetime(2024, 1, 1 + n), n) for n in range(5)]}


def test_dates_among_epochs_are_never_in_1970(read):
    with pytest.raises(RollcastError, match="cannot read the time in 4 rows, such as '20240101'"):
        read(lines(["time", "load"], *([20240101 + n, n] for n in range(4)), *PAIRS))


def shops(name):
    return lines(["time", "shop", "load"], *([hour, shop, load] for hour, load in HOURLY for shop in (name, "Pier")))


def test_a_guessed_code_page_is_shown_on_an_id(tmp_path):
    path = tmp_path / "export"
    path.write_bytes(("Übersicht\n" + shops("Köln Süd")).encode("cp1252"))
    assert "guessed to be Windows-1252, which gives 'Köln Süd'" in read_file(path, FileOptions()).summary()
    assert "guessed" not in read_file(path, FileOptions(encoding="cp1252")).summary()
    for content in (shops("Köln Süd"), shops("Bonn")):
        path.write_text(content, "utf-8")
        assert "guessed" not in read_file(path, FileOptions()).summary()


@pytest.mark.parametrize(
    ("name", "encoding", "options"),
    [
        ("Тверь", "cp1251", {"target": ["shop"]}),
        ("Тверь", "cp1251", {"time": ["when"]}),
        ("売上 、", "cp932", {"time": ["load"]}),
    ],
)
def test_an_error_tells_of_a_guessed_code_page(read, name, encoding, options):
    content = shops(name).encode(encoding)
    with pytest.raises(RollcastError, match=r"guessed to be .+, which gives '.*[^ -~].*--encoding"):
        read(content, **options)
    assert read(content, encoding=encoding) == {name: HOURLY, "Pier": HOURLY}
