"""Which columns name the series, and which only describe the rows."""

import random
from datetime import datetime, timedelta
from itertools import product

import pytest

from rollcast.cli.arguments import build_parser
from rollcast.cli.file_input import file_options
from rollcast.readers import read_file
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions

START = datetime(2025, 6, 2)


@pytest.fixture
def read(tmp_path):
    def read(header, rows, **options):
        path = tmp_path / "ids.csv"
        path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]), "utf-8")
        return read_file(path, FileOptions(**options))

    return read


def targets(reading):
    return {name: series.target["value"].tolist() for name, series in reading.table.series.items()}


def at(hours, seconds=0):
    return START + timedelta(hours=hours, seconds=seconds)


@pytest.mark.parametrize("in_blocks", [False, True])
@pytest.mark.parametrize("hours", [5, 60])
@pytest.mark.parametrize(("rooms", "offset"), [(2, 1), (2, 420), (2, 1800), (3, 1200), (5, 300), (12, 7), (2, 9000)])
def test_series_with_clocks_of_their_own_are_apart(read, rooms, offset, hours, in_blocks):
    rows = [(at(n, k * offset), f"r{k}", 10 * k + n % 3) for k in range(rooms) for n in range(hours)]
    reading = read("time,wo,temp", rows if in_blocks else sorted(rows))
    assert targets(reading) == {f"r{k}": [10 * k + n % 3 for n in range(hours)] for k in range(rooms)}
    assert str(reading.table.step) == "1h"


def test_own_clocks_may_jitter_miss_readings_and_differ_in_pace(read):
    dice = random.Random(0)
    rows = [
        (at(0, n * step + dice.randrange(4)), name, dice.choice(["x", "y"]), dice.random())
        for name, step in (("a", 300), ("b", 427), ("c", 3600))
        for n in range(100_000 // step)
        if dice.random() > 0.1
    ]
    assert read("time,wo,mark,temp", sorted(rows)).options.series == ("wo",)


def test_numbered_units_with_clocks_of_their_own_are_apart(read):
    rows = [(at(n, k), 100 + k, k + 0.5) for n in range(9) for k in (1, 2)]
    assert targets(read("time,unit,temp", rows, target=["temp"])) == {"101": [1.5] * 9, "102": [2.5] * 9}


def test_series_that_report_at_any_time_are_told_by_their_readings(read):
    dice = random.Random(0)
    rows = [(at(0, dice.randrange(10**6)), name, level) for name, level in (("a", -18), ("b", 21)) * 50]
    assert targets(read("time,wo,temp", sorted(rows))) == {"a": [-18] * 50, "b": [21] * 50}


DESCRIPTIONS = {
    "runs": (1, lambda n, dice: "xyz"[n // 7 % 3]),
    "chance": (1, lambda n, dice: dice.choice("xy")),
    "turns": (1, lambda n, dice: "xyz"[n % 3]),
    "rare": (1, lambda n, dice: "x" if n % 10 else "y"),
    "halves": (1, lambda n, dice: "xy"[n < 12]),
    "hours": (1, lambda n, dice: f"h{n % 24}"),
    "weekdays": (24, lambda n, dice: ["ma", "di", "wo", "do", "vr", "za", "zo"][n % 7]),
}


@pytest.mark.parametrize("count", [24, 200])
@pytest.mark.parametrize("description", DESCRIPTIONS)
def test_a_column_that_describes_the_rows_splits_nothing(read, description, count):
    (hours, label), dice = DESCRIPTIONS[description], random.Random(1)
    rows = [(at(n * hours), label(n, dice), 50 * (n % 7 > 4) + n / 8) for n in range(count)]
    assert targets(read("time,x,load", rows)) == {"load": [load for *_, load in rows]}


def test_a_switch_on_a_timer_is_one_series(read):
    rows = [(at(n, 600 * off), "off" if off else "on", 2000 * (1 - off)) for n in range(30) for off in (0, 1)]
    assert list(targets(read("time,heater,power", rows))) == ["power"]


def test_a_status_that_is_logged_on_change_is_one_series(read):
    seconds = sorted(random.Random(0).sample(range(10**6), 60))
    rows = [(at(0, second), ("aan", "uit")[n % 2], 2000 * (n % 2)) for n, second in enumerate(seconds)]
    assert list(targets(read("time,kachel,power", rows))) == ["power"]


def test_labels_that_take_even_turns_are_pointed_out(read):
    reading = read("time,wo,temp", [(at(n), "ab"[n % 2], n + 0.5) for n in range(40)])
    assert list(targets(reading)) == ["temp"]
    assert "column 'wo' is not taken to name series" in reading.summary()


@pytest.mark.parametrize("offset", [0, 11])
@pytest.mark.parametrize("header", ["a,b,c", "store,item,c"])
def test_several_columns_make_an_id(read, header, offset):
    dice = random.Random(0)
    pairs = list(product(["north", "south"], ["tea", "jam", "oil"]))
    rows = [(at(n, k * offset), *pair, dice.choice("stuvwxyz"), k) for n in range(40) for k, pair in enumerate(pairs)]
    reading = read(f"time,{header},qty", rows)
    assert targets(reading) == {"/".join(pair): [k] * 40 for k, pair in enumerate(pairs)}


def test_one_store_with_two_items_is_not_merged(read):
    pairs = [*((f"s{k}", "tea") for k in range(9)), ("s0", "jam")]
    rows = [(at(n), *pair, k + 0.5) for n in range(8) for k, pair in enumerate(pairs)]
    assert targets(read("time,a,b,qty", rows)) == {"/".join(pair): [k + 0.5] * 8 for k, pair in enumerate(pairs)}


@pytest.mark.parametrize("header", ["table,time,field,tag,reading", "table,time,field,room,reading"])
def test_series_that_follow_one_another_are_told_by_their_number(read, header):
    pairs = list(product(["amps", "volts"], ["hall", "shed"]))
    rows = [(k, at(n + 9 * (k % 2)), *pair, k + 0.5) for k, pair in enumerate(pairs) for n in range(9)]
    reading = read(header, rows, target=["reading"])
    assert targets(reading) == {"/".join(pair): [k + 0.5] * 9 for k, pair in enumerate(pairs)}


def test_a_renamed_series_stays_one(read):
    rows = [(at(n), code, f"{code} {'old' if n < 5 else 'new'}", n + 0.5) for n in range(10) for code in "ab"]
    assert list(targets(read("time,sku,name,qty", rows))) == ["a", "b"]


@pytest.mark.parametrize("column", ["item", "drink"])
@pytest.mark.parametrize("per_day", [3, 20])
def test_the_items_of_a_ledger_are_found(read, column, per_day):
    dice = random.Random(0)
    rows = [
        (at(24 * day).date(), dice.choice(["tea", "milk", "cola"]), dice.randint(1, 4))
        for day in range(40)
        for _ in range(dice.randrange(2 * per_day))
    ]
    reading = read(f"date,{column},qty", rows)
    assert (set(reading.table.series), reading.row_summary.rows) == ({"tea", "milk", "cola"}, len(rows))


def test_the_option_repeats_and_sets_the_order(read):
    options = file_options(build_parser().parse_args(["inspect", "file", "--series", "B", "--series", "a"]))
    rows = [(at(n), "x", tag, n) for n in range(3) for tag in ("y", "")]
    assert targets(read("time,a,b,qty", rows, series=options.series)) == {"y/x": [0, 1, 2], "/x": [0, 1, 2]}


def test_series_none_keeps_the_rows_together(read):
    rows = [(at(n, k), "ab"[k], k) for n in range(6) for k in (0, 1)]
    assert targets(read("time,room,temp", rows, series=["none"])) == {"temp": [0, 1] * 6}


def test_two_series_never_share_a_joined_id(read):
    rows = [(at(n), *pair, n) for n in range(3) for pair in (("x/y", "z"), ("x", "y/z"))]
    with pytest.raises(RollcastError, match="both make the id 'x/y/z'"):
        read("time,a,b,qty", rows, series=["a", "b"])


@pytest.mark.parametrize("spelling", ["New\u00a0Quay", "New  Quay", "New \u200bQuay", "New\u00a0 Quay"])
def test_ids_that_look_the_same_are_the_same(read, spelling):
    rows = [(at(n), name, n) for n in range(6) for name in ("New Quay" if n else spelling, "NewQuay")]
    assert targets(read("time,shop,qty", rows)) == {"New Quay": list(range(6)), "NewQuay": list(range(6))}


def test_ids_that_differ_by_a_slip_are_pointed_out(read):
    rows = [(at(n), name, n) for n in range(6) for name in ("quay" if n else "Quay.", "pier")]
    assert "'Quay.', 'quay' look alike" in read("time,shop,qty", rows).summary()


@pytest.mark.parametrize(("stored", "columns"), [(None, ()), ("meter", ("meter",)), (["a", "b"], ("a", "b"))])
def test_stored_options_keep_their_form(stored, columns):
    options = FileOptions.model_validate({"series": stored})
    assert options.series == options.over(FileOptions()).series == FileOptions().over(options).series == columns
    assert options.model_dump(mode="json")["series"] == stored
    assert bool(options.model_dump(exclude_defaults=True)) == bool(stored)
