import random

import pytest

from rollcast.readers import read_file
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.time.clock import DAY, HOUR

DAYS = [f"2024-01-{day}" for day in range(13, 19)]


@pytest.fixture
def read(tmp_path):
    def read(header, rows, **options):
        path = tmp_path / "series.csv"
        lines = (",".join('"' + str(cell).replace('"', '""') + '"' for cell in row) for row in rows)
        path.write_text("\n".join([header, *lines]), "utf-8")
        return read_file(path, FileOptions(**options))

    return read


def targets(reading):
    return {name: series.target["value"].tolist() for name, series in reading.table.series.items()}


def long_rows(ids):
    return [(name, day, 10 * k + n + 0.5) for n, day in enumerate(DAYS) for k, name in enumerate(ids)]


def long_targets(ids):
    return {name: [10 * k + n + 0.5 for n in range(6)] for k, name in enumerate(ids)}


@pytest.mark.parametrize(
    ("column", "ids"),
    [
        ("where", ["a/b", "a b", "{x}y", 'cpu{host="a"}', "温度", "007", "7", "<script>", "NA"]),
        ("where", ["007", "Zürich"]),
        ("where", ["007", "7"]),
        ("store", ["1", "2", "3"]),
    ],
)
def test_a_plain_id_column_is_found_and_its_ids_are_kept(read, column, ids):
    reading = read(f"{column},date,load", long_rows(ids))
    assert targets(reading) == long_targets(ids)
    assert reading.options == FileOptions(series=column, target=["load"])


@pytest.mark.parametrize("seed", range(3))
def test_order_and_repetition_of_rows_change_nothing(read, seed):
    rows = long_rows("abc") * 2
    random.Random(seed).shuffle(rows)
    assert targets(read("meter,date,load", rows, series="meter")) == long_targets("abc")


def test_devices_that_share_no_timestamp_are_still_apart(read):
    rows = [(name, f"{day} 00:00:0{'ab'.index(name)}", load) for name, day, load in long_rows("ab")]
    assert targets(read("device,time,load", rows)) == long_targets("ab")


def test_of_an_id_and_its_name_the_id_is_taken(read):
    rows = [(name.upper(), name, day, load) for name, day, load in long_rows("ab")]
    assert read("label,meter_id,date,load", rows).options.series == ("meter_id",)


@pytest.mark.parametrize("options", [{"series": "store"}, {"feature": ["store", "item"]}, {"wide": True}])
def test_series_that_take_two_columns_to_tell_apart_are_not_merged(read, options):
    rows = [(*name, day, load) for name, day, load in long_rows(["ax", "ay", "bx", "by"])]
    with pytest.raises(RollcastError, match="--series"):
        read("store,item,date,load", rows, **options)


def test_numbered_slots_of_a_day_are_not_taken_for_series(read):
    with pytest.raises(RollcastError, match=r"'slot'.*--series.*--time"):
        read("slot,date,load", long_rows([1, 2, 3]), target=["load"])


def test_the_last_row_wins_and_conflicts_are_counted(read):
    rows = [(day, n) for n, day in enumerate(DAYS)] + [(DAYS[0], 9), (DAYS[1], 1), (DAYS[2], "")]
    reading = read("date,load", rows)
    assert targets(reading) == {"load": [9, 1, 2, 3, 4, 5]}
    assert (reading.row_summary.duplicates, reading.columns["load"].conflicts) == (3, 1)


def test_rows_with_no_id_are_never_given_to_a_series(read):
    reading = read("meter,date,load", [*long_rows("ab"), ("", DAYS[0], 99)], series="meter")
    assert targets(reading) == long_targets("ab")
    assert "no id" in reading.summary()
    with pytest.raises(RollcastError, match="6 rows with no id"):
        read("meter,date,load", long_rows(["a", ""]), series="meter")


def test_an_id_that_the_service_would_reject_is_refused(read):
    with pytest.raises(RollcastError, match="512 bytes"):
        read("meter,date,load", long_rows(["a", "é" * 257]), series="meter")


WIDE = [(day, n + 0.5 if n < 4 else "", 2 * n, "", 20 + n) for n, day in enumerate(DAYS)]


def test_several_candidates_for_the_target_need_a_choice(read):
    with pytest.raises(RollcastError, match=r"'east', 'west', 'temp'.*--target.*--wide"):
        read("date,east,west,south,temp", WIDE)


def test_wide_columns_are_series_that_share_the_features(read):
    reading = read("date,east,west,south,temp", WIDE, wide=True, known=["TEMP"])
    assert targets(reading) == {"east": [0.5, 1.5, 2.5, 3.5], "west": [0, 2, 4, 6, 8, 10]}
    assert reading.table.series["east"].features["temp"]["value"].tolist() == [20, 21, 22, 23, 24, 25]
    assert reading.options == FileOptions(wide=True, target=["east", "west"], known=["temp"])


def test_a_series_with_no_readings_is_left_out_with_a_note(read):
    reading = read("date,east,west,south,temp", WIDE, wide=True, target=["east", "south"])
    assert list(reading.table.series) == ["east"]
    assert "no readings: 'south'" in reading.summary()


def test_further_targets_join_the_features_and_the_rest_is_listed(read):
    reading = read("date,east,west,south,temp", WIDE, target=["east", "west"])
    assert list(reading.table.series["east"].features) == ["west"]
    assert "Ignored columns: 'south', 'temp'" in reading.summary()


def test_numbered_columns_are_wide_by_themselves(read):
    reading = read("date,0,1,2", [(day, 1, 2, 3) for day in DAYS])
    assert targets(reading) == {"0": [1] * 6, "1": [2] * 6, "2": [3] * 6}
    assert reading.options.wide


def test_a_column_for_each_date_is_turned_round(read):
    rows = [(name, *loads) for name, loads in long_targets("abc").items()]
    reading = read(",".join(["item", *DAYS]), rows)
    assert targets(reading) == long_targets("abc")
    assert reading.table.step.duration == DAY


def test_a_column_for_each_time_of_day_is_turned_round(read):
    reading = read("date,00:00,08:00,16:00", [(day, 3 * n, 3 * n + 1, 3 * n + 2) for n, day in enumerate(DAYS)])
    assert targets(reading) == {"value": list(range(18))}
    assert reading.table.step.duration == 8 * HOUR
