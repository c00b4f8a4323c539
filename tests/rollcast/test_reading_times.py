from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from rollcast.readers import read_file
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.time.clock import to_datetime

BERLIN = ZoneInfo("Europe/Berlin")
HOUR = timedelta(hours=1)


def run(start, count, step=HOUR):
    return [start.replace(tzinfo=UTC) + n * step for n in range(count)]


HOURS = run(datetime(2024, 3, 14), 48)
SPRING, AUTUMN = run(datetime(2024, 3, 30, 12), 30), run(datetime(2024, 10, 26, 12), 30)


@pytest.fixture
def read(tmp_path):
    def read(stamps, header="time", **options):
        """Each row's value is its place in the file."""
        path = tmp_path / "times.csv"
        path.write_text(f"{header};load\n" + "".join(f"{s};{n}\n" for n, s in enumerate(stamps)), "utf-8")
        return read_file(path, FileOptions(**{"target": ["load"], **options}))

    return read


def times(reading, series="load"):
    return [to_datetime(instant) for instant in reading.table.series[series].target["time"].tolist()]


def values(reading, series="load"):
    return reading.table.series[series].target["value"].tolist()


def local(moments):
    return [moment.astimezone(BERLIN).replace(tzinfo=None) for moment in moments]


@pytest.mark.parametrize(
    ("header", "pattern"),
    [
        ("time", "%Y-%m-%dT%H:%M:%S.000Z"),
        ("time", "%Y-%m-%d %H:%M:%S UTC"),
        ("time", "%Y/%m/%d %H:%M"),
        ("time", "%d.%m.%Y, %H:%M Uhr"),
        ("time", "%d.%m.%y %H.%M"),
        ("time", "%d %m %Y %H:%M"),
        ("time", "%m/%d/%Y %I:%M:%S %p"),
        ("time", "%m/%d/%y %I %p"),
        ("time", "%b %d, %Y at %I:%M\u202f%p"),
        ("time", "%d-%b-%y %H:%M"),
        ("time", "%a, %d %B %Y %H:%M:%S GMT"),
        ("time", "%Y年%m月%d日 %H:%M"),
        ("time", "%Y%m%dT%H%M%SZ"),
        ("time", "%Y%m%d%H"),
        ("MESS_DATUM", "%Y%m%d%H%M"),
        ("time", "%d.%m.%Y %H:%M - %d.%m.%Y %H:59"),
        ("date;time", "%d/%m/%Y;%H.%M.%S"),
        ("time;date", "%I:%M %p;%Y-%m-%d"),
        ("date;time", "%Y-%m-%d 00:00:00;%H:%M"),
        ("date;time", "%Y%m%d;%H%M"),
        ("date;slot", "%Y-%m-%d;%H:00-%H:59"),
        ("date;from;to", "%Y-%m-%d;%H:00;%H:59"),
        ("dteday;season;hr", "%Y-%m-%d;1;%H"),
        ("year;month;day;hour", "%Y;%m;%d;%H"),
        ("Year;Month;Day;Hour;Minute", "%Y;%b;%d;%H;0"),
        ("end;start", "%Y-%m-%d %H:59;%Y-%m-%d %H:%M"),
        ("exported;time", "2024-04-01;%Y-%m-%d %H:%M"),
    ],
)
def test_every_notation_gives_the_same_instants(read, header, pattern):
    assert times(read([moment.strftime(pattern) for moment in HOURS], header)) == HOURS


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_epochs_are_utc_in_any_unit_and_zone(read, per_second):
    reading = read([int(moment.timestamp()) * per_second for moment in HOURS], timezone="Asia/Tokyo")
    assert times(reading) == HOURS
    assert reading.stamps_have_offsets


def test_spreadsheet_serials_are_dates(read):
    assert times(read([f"{45365 + n / 24:.8f}" for n in range(48)])) == HOURS


def test_a_counter_is_not_taken_for_serial_dates(read):
    with pytest.raises(RollcastError, match="no column of dates"):
        read(range(45365, 45375), "counter")


def test_offsets_win_over_the_zone_option(read):
    reading = read([moment.astimezone(BERLIN).isoformat() for moment in AUTUMN], timezone="Asia/Tokyo")
    assert times(reading) == AUTUMN


def test_a_column_named_utc_is_utc_whatever_the_zone(read):
    assert times(read([f"{t:%F %T}" for t in HOURS], "time_utc", timezone="Europe/Berlin")) == HOURS


def test_times_with_and_without_offsets_need_a_zone(read):
    stamps = ["2024-01-01 01:00+01:00", "2024-01-01 02:00", "2024-01-01 03:00+01:00"]
    with pytest.raises(RollcastError, match=r"line 3.*--timezone"):
        read(stamps)
    assert times(read(stamps, timezone="Europe/Berlin")) == run(datetime(2024, 1, 1), 3)


def test_24_00_is_the_next_midnight_and_fractions_are_kept(read):
    reading = read(["2024-01-01 23:59:59.25", "2024-01-01 24:00"])
    assert times(reading) == run(datetime(2024, 1, 1, 23, 59, 59, 250_000), 2, timedelta(seconds=0.75))


def test_hours_from_1_to_24_suggest_end_stamps(read):
    stamps = [f"{moment:%F};{moment.hour + 1}" for moment in HOURS]
    assert "--stamp end" in read(stamps, "date;hour").summary()
    assert times(read(stamps, "date;hour", stamp="end")) == HOURS


def test_a_daily_file_does_not_take_its_time_from_the_sunrise(read):
    reading = read([f"2024-03-1{n};06:1{n}" for n in range(6)], "date;sunrise")
    assert times(reading) == run(datetime(2024, 3, 10), 6, 24 * HOUR)


def test_two_unrelated_time_columns_need_a_choice(read):
    stamps = [f"{moment:%F %T};{moment + 1000 * HOUR:%F %T}" for moment in HOURS]
    with pytest.raises(RollcastError, match=r"'ordered', 'shipped'.*--time"):
        read(stamps, "ordered;shipped")
    assert times(read(stamps, "ordered;shipped", time=["ordered"])) == HOURS


@pytest.mark.parametrize(
    ("header", "stamps", "months"),
    [
        ("month", ["2023-01", "2023-02", "2023-03"], 1),
        ("month", ["Jan 2023", "Feb 2023", "Mar 2023"], 1),
        ("month", ["Jan-23", "Feb-23", "Mar-23"], 1),
        ("Monat", ["Januar 2023", "Februar 2023", "März 2023"], 1),
        ("month", ["01/2023", "02/2023", "03/2023"], 1),
        ("month", ["2023M01", "2023M02", "2023M03"], 1),
        ("month", ["202301", "202302", "202303"], 1),
        ("year;month", ["2023;1", "2023;2", "2023;3"], 1),
        ("quarter", ["2023Q1", "2023-Q2", "Q3 2023"], 3),
        ("year;quarter", ["2023;Q1", "2023;Q2", "2023;Q3"], 3),
        ("year", ["2023", "2024", "2025"], 12),
    ],
)
def test_periods_stand_for_their_first_day(read, header, stamps, months):
    reading = read(stamps, header)
    starts = [datetime(2023 + n * months // 12, n * months % 12 + 1, 1, tzinfo=UTC) for n in range(3)]
    assert times(reading) == starts
    assert str(reading.table.step) == f"{months}mo"


@pytest.mark.parametrize(("header", "pattern"), [("week", "2024-W0{}"), ("year;week", "2024;{}")])
def test_iso_weeks_start_on_monday(read, header, pattern):
    assert times(read(map(pattern.format, (1, 2, 3)), header)) == run(datetime(2024, 1, 1), 3, 168 * HOUR)


@pytest.mark.parametrize(("pattern", "choice"), [("%d/%m/%Y", "day first"), ("%m/%d/%Y", "month first")])
def test_the_only_gap_free_date_order_is_taken_and_printed(read, pattern, choice):
    hours = run(datetime(2024, 3, 4), 72)
    reading = read([moment.strftime(f"{pattern} %H:%M") for moment in hours])
    assert times(reading) == hours
    assert choice in reading.summary()


def test_month_starts_over_two_years_are_not_twelve_days_in_january(read):
    reading = read([f"01/{month:02}/{year}" for year in (2022, 2023) for month in range(1, 13)])
    assert str(reading.table.step) == "1mo"


def test_dates_that_fit_both_orders_need_the_option(read):
    stamps = [f"0{n}/01/2024" for n in range(1, 9)]
    with pytest.raises(RollcastError, match="--date-order"):
        read(stamps)
    assert str(read(stamps, date_order="dmy").table.step) == "1d"
    assert str(read(stamps, date_order="mdy").table.step) == "1mo"


@pytest.mark.parametrize("options", [{}, {"date_order": "dmy"}])
def test_dates_in_both_orders_are_refused(read, options):
    with pytest.raises(RollcastError, match="one order"):
        read(["13/01/2024", "14/01/2024", "15/01/2024", "01/16/2024"], **options)


def test_a_two_digit_year_that_comes_first_is_not_a_day(read):
    days = run(datetime(2024, 1, 20), 60, 24 * HOUR)
    assert times(read([f"{day:%y-%m-%d}" for day in days])) == days


@pytest.mark.parametrize("moments", [SPRING, AUTUMN, run(datetime(2024, 10, 26, 22), 24, HOUR / 4)])
@pytest.mark.parametrize("direction", [1, -1])
def test_local_times_cross_clock_changes_in_either_file_order(read, moments, direction):
    reading = read(local(moments)[::direction], timezone="Europe/Berlin")
    assert times(reading) == moments
    assert values(reading) == list(range(len(moments)))[::direction]
    assert (reading.row_summary.gaps, reading.row_summary.duplicates) == (0, 0)


def test_each_series_has_its_own_repeated_hour(read):
    stamps = [f"{meter};{moment}" for moment in local(AUTUMN) for meter in "ab"]
    reading = read(stamps, "meter;time", timezone="Europe/Berlin")
    assert times(reading, "a") == times(reading, "b") == AUTUMN
    assert values(reading, "b") == list(range(1, 60, 2))


def test_a_repeated_hour_with_a_row_missing_keeps_the_others_in_place(read):
    moments = run(datetime(2024, 10, 26, 23), 16, HOUR / 4)
    del moments[5]
    assert times(read(local(moments), timezone="Europe/Berlin")) == moments


@pytest.mark.parametrize(("moments", "noted"), [(SPRING, True), (AUTUMN, True), (HOURS[:9] + HOURS[10:], False)])
def test_without_a_zone_times_are_read_as_written(read, moments, noted):
    reading = read(local(moments))
    assert times(reading) == sorted({moment.replace(tzinfo=UTC) for moment in local(moments)})
    assert ("--timezone" in reading.summary()) == noted
    assert not reading.stamps_have_offsets


def test_hour_ending_stamps_fail_with_the_option_that_mends_them(read):
    stamps = [moment + HOUR for moment in local(SPRING)]
    with pytest.raises(RollcastError, match=r"2024-03-31 02:00:00.*--stamp end"):
        read(stamps, timezone="Europe/Berlin")
    assert times(read(stamps, timezone="Europe/Berlin", stamp="end")) == SPRING


def test_end_stamps_read_off_the_clock_move_back_too(read):
    stamps = local([moment + HOUR for moment in SPRING])
    assert times(read(stamps, timezone="Europe/Berlin", stamp="end")) == SPRING


def test_a_clock_with_no_summer_time_is_not_told_to_use_end_stamps(read):
    with pytest.raises(RollcastError, match="fixed zone"):
        read([f"{moment:%F %T}" for moment in SPRING], timezone="Europe/Berlin")


def test_a_blank_row_for_the_skipped_hour_is_harmless(tmp_path):
    path = tmp_path / "day.csv"
    path.write_text("time,load\n" + "".join(f"2024-03-31 0{n}:00,{'-' if n == 2 else n}\n" for n in range(5)))
    reading = read_file(path, FileOptions(timezone="Europe/Berlin"))
    assert times(reading) == run(datetime(2024, 3, 30, 23), 4)
    assert values(reading) == [0, 1, 3, 4]


def test_a_date_survives_a_skipped_midnight(read):
    reading = read([f"2018-11-0{day}" for day in range(2, 7)], timezone="America/Sao_Paulo")
    assert [moment.day for moment in times(reading)] == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("stray", ["1970-01-01 00:00", "2099-12-31 00:00", "9999-12-31 00:00", "0001-01-01", "soon"])
def test_a_stray_time_is_dropped_and_counted(read, stray):
    stamps = [f"{moment:%F %T}" for moment in HOURS]
    reading = read([*stamps[:9], stray, *stamps[9:]])
    assert times(reading) == HOURS
    assert reading.row_summary.dropped == 1
    assert f"'{stray}' on line 11" in reading.summary()


def test_a_short_series_from_long_ago_is_no_stray(read):
    stamps = [f"new;{moment:%F %T}" for moment in HOURS] + ["old;1990-01-01 00:00", "old;1990-01-01 01:00"]
    assert times(read(stamps, "id;time", series="id"), "old") == run(datetime(1990, 1, 1), 2)


def test_many_unreadable_times_stop_the_reading(read):
    with pytest.raises(RollcastError, match="8 rows, such as '14th of Smarch' on line 50"):
        read([f"{moment:%F %T}" for moment in HOURS] + ["14th of Smarch"] * 8)


def test_a_single_time_needs_a_step(read):
    with pytest.raises(RollcastError, match="--step"):
        read(["2024-01-01"])
    assert str(read(["2024-01-01"], step="1h").table.step) == "1h"
