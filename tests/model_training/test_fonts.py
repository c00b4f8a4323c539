"""Pictures draw names with the system's fonts."""

import pytest

from rollcast_training.report import figures

pytestmark = pytest.mark.filterwarnings("error")

PLACES = {
    "title": lambda axes, name: axes.set_title(name),
    "tick": lambda axes, name: axes.bar(["first", name], [1, 2]),
    "legend": lambda axes, name: axes.legend(axes.plot([1, 2]), [name]),
}


@pytest.fixture(autouse=True)
def _forget_fonts():
    figures._fallback_families.cache_clear()
    yield
    figures._fallback_families.cache_clear()


def picture(name, place="title"):
    return figures.to_png(lambda figure: PLACES[place](figure.subplots(), name), 2, 2)


@pytest.mark.usefixtures("east_asian_font")
@pytest.mark.parametrize("place", PLACES)
def test_a_name_is_drawn_with_a_font_of_the_system(place, caplog):
    # Boxes would look the same for both names of a pair.
    assert picture("温度", place) != picture("湿気", place)
    assert picture("전력", place) != picture("온도", place)
    assert not caplog.records


def test_with_no_font_one_line_says_what_to_install(monkeypatch, tmp_path, caplog):
    damaged = tmp_path / "damaged.ttf"
    damaged.write_text("not a font")
    monkeypatch.setattr(figures, "findSystemFonts", lambda: [str(damaged)])
    assert picture("温度 °C") == picture("湿気 °C")
    picture("温度 °C", "tick")
    assert [message.partition(",")[0] for message in caplog.messages] == [
        "No installed font has the characters 度温",
        "No installed font has the characters 気湿",
    ]
    assert "fonts-noto-cjk" in caplog.text


def test_names_that_the_main_font_draws_need_no_other(monkeypatch, caplog):
    monkeypatch.setattr(figures, "findSystemFonts", lambda: pytest.fail("looked for fonts"))
    picture("Wärme °C\nмощность")
    assert not caplog.records
