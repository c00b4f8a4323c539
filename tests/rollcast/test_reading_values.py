import pytest

from rollcast.readers import read_file
from rollcast_core.errors import RollcastError
from rollcast_core.file_options import FileOptions
from rollcast_core.table import category_code

READINGS = [f"{n % 7 + 0.5}" for n in range(24)]


@pytest.fixture
def read(tmp_path):
    def read(load, other=None, separator=";", text_target=False, **options):
        rows = zip(load, other or ["1"] * len(load), strict=True)
        lines = [("time", "load", "other")]
        lines += [(f"2024-01-01 00:{minute:02}", f'"{a}"', f'"{b}"') for minute, (a, b) in enumerate(rows)]
        path = tmp_path / "values.csv"
        path.write_text("\n".join(map(separator.join, lines)), "utf-8")
        return read_file(path, FileOptions(target=["load"], **options), text_target=text_target)

    return read


def values(reading):
    return reading.table.series["load"].target["value"].tolist()


def feature(reading):
    return reading.table.series["load"].features["other"]["value"].tolist()


@pytest.mark.parametrize("separator", [",", ";"])
@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "-2", "1000"],
        ["1234,5", "-2", "1000"],
        ["1.234,5", "-2", "1.000"],
        ["1,234.5", "-2", "1,000"],
        ["1\u00a0234,5", "\u22122", "1\u202f000"],
        ["1'234.5", "2-", "1'000"],
        ["1.2345E+03", "-2e0", "+1e3"],
        ["$1,234.50", "($2.00)", "$1,000.00"],
        ["$1,234.50", "-$2.00", "$1,000.00"],
        ["1.234,50 €", "-2,00 €", "1.000,00 €"],
        ["1234.5 kWh", "-2 kWh", "1000 kWh"],
        ["1234.5%", "-2%", "1000%"],
        ["1234.5", "-2", "１０００"],
    ],
)
def test_every_notation_gives_the_same_numbers(read, cells, separator):
    assert values(read(cells, separator=separator)) == [1234.5, -2, 1000]


@pytest.mark.parametrize(("other", "expected"), [("0,5", [1234, 2500]), ("0.5", [1.234, 2.5])])
def test_another_column_settles_the_decimal_mark(read, other, expected):
    assert values(read(["1.234", "2.500"], [other] * 2)) == expected


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1.234", "987"], ";", [1234, 987]),
        (["1,234", "987"], ",", [1234, 987]),
        (["1,234", "2,500"], ";", [1.234, 2.5]),
    ],
)
def test_a_decimal_mark_that_nothing_proves_is_printed(read, cells, separator, expected):
    reading = read(cells, separator=separator)
    assert values(reading) == expected
    assert f"is read as {expected[0]}" in reading.summary()


def test_differing_units_are_never_dropped(read):
    with pytest.raises(RollcastError, match="'900 MB' on line 2"):
        read(["900 MB", "1.1 GB", "1.2 GB"])


def test_the_usual_words_are_missing_readings(read):
    reading = read(["1", "", "NA", "n/a", "NaN", "null", "None", "-", "?", "#DIV/0!", "2"])
    assert values(reading) == [1, 2]
    assert reading.notes == []


@pytest.mark.parametrize("cell", ["about 3", "inf", "-1e101"])
def test_one_unusable_cell_is_missing_and_named(read, cell):
    reading = read([*READINGS, cell])
    assert values(reading) == list(map(float, READINGS))
    assert f"'{cell}' on line 26" in reading.summary()


@pytest.mark.parametrize("count", [5, 30])
def test_many_unreadable_cells_stop_until_they_are_declared_missing(read, count):
    load, other = ["1"] * (24 + count), READINGS + ["Err"] * count
    with pytest.raises(RollcastError, match="--missing='Err'"):
        read(load, other, feature=["other"])
    assert feature(read(load, other, feature=["other"], missing=["err"])) == list(map(float, READINGS))


@pytest.mark.parametrize("code", ["-200", "-9999", "-999.9", "9999", "65535"])
def test_a_likely_code_stops_until_it_is_settled(read, code):
    cells = [*READINGS, *[code] * 6]
    with pytest.raises(RollcastError, match=f"--missing={code} "):
        read(cells).require_settled()
    as_missing, as_real = read(cells, missing=[code]), read(cells, missing=["none"])
    as_missing.require_settled()
    as_real.require_settled()
    assert values(as_real) == [*values(as_missing), *[float(code)] * 6]


@pytest.mark.parametrize(
    "cells", [["-200", "-150", "0", "180"], ["999", "950", "700", "20"], ["3", "4", "99", "5"], ["999", "999"]]
)
def test_a_round_number_among_its_like_is_a_reading(read, cells):
    assert read(cells).suspects == []


def test_a_code_matters_only_in_a_column_that_is_used(read):
    other = [*READINGS[1:], "-9999"]
    assert read(READINGS, other).suspects == []
    assert [suspect.column for suspect in read(READINGS, other, known=["other"]).suspects] == ["other"]


def test_truth_values_become_ones_and_zeros(read):
    reading = read(READINGS[:5], ["TRUE", "false", "Yes", "", "no"], known=["other"])
    assert feature(reading) == [1, 0, 1, 0]
    assert reading.table.categories == {}


@pytest.mark.parametrize("labels", [["None", "Easter", "None"], ["007", "7", "12"], ["yes", "maybe", "so so"]])
def test_text_becomes_categories(read, labels):
    reading = read(READINGS[:3], labels, feature=["other"])
    assert feature(reading) == list(map(category_code, labels))
    assert [reading.table.categories["other"][code] for code in feature(reading)] == labels


def test_only_a_classifier_takes_a_text_target(read):
    labels = ["open", "shut", "open"]
    with pytest.raises(RollcastError, match="--task classify"):
        read(labels)
    reading = read(labels, text_target=True)
    assert [reading.table.categories["load"][code] for code in values(reading)] == labels


def test_a_target_with_no_readings_is_refused(read):
    with pytest.raises(RollcastError, match="holds no readings"):
        read(["-", "", "NaN"])
