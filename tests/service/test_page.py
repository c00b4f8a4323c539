import os
import re
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from harness.servers import Rollcast
from tests.series import HOUR, START, daily_wave, get, observations, push
from tests.service.test_routing import publish_baseline
from tests.service.test_scoring import send

pytestmark = pytest.mark.slow

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
ODD_IDS = ["<script>alert(1)</script>", "<img src=x>", "a/b", "..", "温度", 'cpu{host="a"}', "a+b&c#d%41"]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Rollcast(tmp_path_factory.mktemp("page")) as running:
        push(running, [point for number in range(45) for point in observations(f"meter-{number:02}", [number] * 3)])
        yield running


@pytest.fixture
def visit(browser):
    """Opens the page. A script error, a breach of its content policy or a request to another host fails the test."""
    faults = []

    def open_page(service, fragment="", **options):
        page = browser.new_page(**{"locale": "en-US", "timezone_id": "UTC"} | options)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(service.url) or faults.append(request.url))
        page.goto(f"{service.url}/{fragment}")
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert faults == []


def term(page, name):
    return page.locator(f'dt:text-is("{name}") + dd')


def number_in(locator):
    return float(re.search(r"-?[\d,.]+", locator.inner_text())[0].replace(",", ""))


def test_a_month_keeps_its_name_wherever_it_is_read(serve, visit):
    service = serve("--timezone", "Europe/Berlin")
    push(service, [{"series_id": "sales", "timestamp": f"2024-{month:02}-01", "value": 9} for month in range(1, 13)])
    page = visit(service, "#series=sales", timezone_id="America/New_York")
    expect(term(page, "As of")).to_have_text("Dec 2024")
    expect(term(page, "Kind")).to_have_text("level")
    page.locator("#chart").focus()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#tooltip")).to_contain_text("Jan 2025")


def test_a_new_user_enters_the_key_and_runs_the_command_shown(serve, visit, program):
    program("curl")
    keys = {"ROLLCAST_API_KEY": "writer", "ROLLCAST_READ_KEY": "lésen"}
    service = serve(env=keys)
    page = visit(service)
    expect(page.get_by_label("Key", exact=True)).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_text("refused that key")).to_be_visible()
    page.keyboard.type("lésen\n")
    expect(page.get_by_text("No series yet")).to_be_visible()

    subprocess.run(page.locator("#first-points").inner_text(), shell=True, check=True, env=os.environ | keys)
    expect(page.locator("#series-id")).to_have_text("meter-7")
    expect(page.locator("#chart .median")).to_have_count(1)
    page.reload()
    expect(term(page, "Method")).to_have_text("baseline")


def test_series_are_paged_and_searched_by_keyboard(service, visit):
    page = visit(service)
    links = page.locator("#series a")
    expect(links).to_have_count(20)
    page.keyboard.press("/")
    page.keyboard.type("meter-")
    expect(page.locator("#page-range")).to_have_text("1–20")
    for button, numbers in (("Next", range(20, 40)), ("Next", range(40, 45)), ("Previous", range(20, 40))):
        page.get_by_label(f"{button} page").press("Enter")
        expect(links).to_have_text([f"meter-{number}" for number in numbers])

    page.keyboard.press("/")
    page.keyboard.press("End")
    page.keyboard.type("1")
    expect(links).to_have_text([f"meter-{number}" for number in range(10, 20)])
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#series-id")).to_have_text("meter-11")
    expect(page.locator("#series [aria-current=true]")).to_be_focused()
    page.get_by_label("Search series").fill("nothing")
    expect(page.locator("#page-range")).to_have_text("No match")


@pytest.mark.parametrize(
    ("presses", "shown"),
    [(["Next"], "21–40"), (["Next"] * 5, "41–45"), (["Next", "Next", "Previous"], "21–40")],
    ids=["one", "past the end", "there and back"],
)
def test_pages_turned_while_the_list_is_loading_are_not_lost(service, visit, presses, shown):
    page = visit(service)
    expect(page.locator("#series a")).to_have_count(20)
    page.evaluate(
        """presses => {
          const search = document.getElementById("search");
          search.value = "meter-";
          search.dispatchEvent(new Event("input"));
          for (const press of presses) document.getElementById(press.toLowerCase()).click();
        }""",
        presses,
    )
    expect(page.locator("#page-range")).to_have_text(shown)


def test_any_id_stays_text_and_opens_its_own_series(service, visit):
    push(service, [point for number, name in enumerate(ODD_IDS) for point in observations(name, [number] * 3)])
    page = visit(service)
    for number, name in enumerate(ODD_IDS):
        page.get_by_label("Search series").fill(name)
        page.locator("#series").get_by_role("link", name=name, exact=True).click()
        expect(page.locator("#series-id")).to_have_text(name)
        page.locator("#chart").press("Home")
        expect(page.locator("#tooltip strong")).to_have_text(f"Actual {number}")
    assert page.locator("main script, main img").count() == 0
    page.go_back()
    expect(page.locator("#series-id")).to_have_text(ODD_IDS[-2])


def test_the_chart_gives_the_apis_values_in_local_time_and_follows_new_points(service, visit):
    values = daily_wave(201)
    push(service, observations("live", values[:200]))
    forecast = get(service, "forecast", "live")["forecast"]
    page = visit(service, "#series=live", timezone_id="Asia/Kolkata")
    expect(term(page, "As of")).to_have_text(re.compile(r"Jan 14, 2025, 12:30\sPM"))
    expect(page.locator("#notes")).to_contain_text("lies in the past")

    chart, tooltip = page.locator("#chart"), page.locator("#tooltip")
    chart.hover(position={"x": chart.bounding_box()["width"] - 2, "y": 50})
    expect(tooltip).to_contain_text(re.compile(r"Jan 15, 2025, 12:30\sPM"))
    shown = re.search(r"Forecast (\S+)\s+(\S+) to (\S+)", tooltip.inner_text()).groups()
    assert list(map(float, shown)) == pytest.approx([forecast[name][-1] for name in ("value", "p10", "p90")], abs=0.01)

    page.mouse.move(0, 0)
    push(service, observations("live", values[200:], start=START + 200 * HOUR))
    expect(term(page, "As of")).to_have_text(re.compile(r"Jan 14, 2025, 1:30\sPM"))
    chart.press("ArrowLeft")
    assert number_in(tooltip.locator("strong")) == pytest.approx(values[199], abs=0.01)
    page.get_by_role("button", name="All history").click()
    chart.press("Home")
    expect(tooltip).to_contain_text(re.compile(r"Jan 6, 2025, 5:30\sAM"))
    for name in ("Points/s", "Requests/s", "Latency p99"):
        expect(term(page, name)).to_have_text(re.compile("[1-9]"))


def test_scores_and_rankings_lead_to_the_anomalous_series(service, visit):
    values = daily_wave(205)
    values[-1] = 500
    send(service, "spike", values[:200], 0)
    send(service, "spike", values[200:], 200)
    scores = get(service, "scores", "spike")
    page = visit(service)
    expect(page.locator("#worst")).to_contain_text("spike")
    page.locator("#anomalous").get_by_role("link", name="spike").click()
    expect(page.locator("#anomaly")).to_be_visible()
    shown = [number_in(term(page, name)) for name in ("Live error (MAE)", "Seasonal naive's", "Inside the 80% band")]
    assert shown == pytest.approx([scores["mae"], scores["seasonal_naive_mae"], 100 * scores["coverage"]], rel=0.01)
    expect(page.locator("#scored")).to_contain_text("1 to 24 steps")


@pytest.mark.parametrize(
    ("values", "step"),
    [([0] * 50, 1), (1e9 + daily_wave(99), 60), (1e-9 * daily_wave(99), HOUR), (-daily_wave(50), 168 * HOUR), ([7], 1)],
    ids=["zeros", "large", "tiny", "negative", "one point"],
)
def test_axes_have_distinct_labels_at_any_scale(service, visit, values, step, request):
    push(service, observations(request.node.callspec.id, values, step=step))
    page = visit(service, f"#series={request.node.callspec.id}")
    expect(page.locator("#chart .history")).to_have_count(1)
    levels = page.locator("#chart [text-anchor=end]").all_text_contents()
    assert len(set(levels)) == len(levels) >= 3
    assert page.locator("#chart [text-anchor=middle]").count() >= 3
    assert "NaN" not in page.locator("#detail").inner_html()


def test_no_line_is_drawn_through_a_silence(service, visit):
    push(service, observations("silent", daily_wave(30)) + observations("silent", [1, 2, 3], start=START + 50 * HOUR))
    expect(visit(service, "#series=silent").locator("#chart .history")).to_have_count(2)


def test_a_phone_in_dark_mode_needs_no_sideways_scrolling(service, visit):
    name = "a" * 300
    push(service, observations(name, daily_wave(100)))
    page = visit(service, f"#series={name}", viewport={"width": 340, "height": 700}, color_scheme="dark")
    expect(page.locator("#chart .band")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    colours = page.evaluate("['backgroundColor', 'color'].map(name => getComputedStyle(document.body)[name])")
    ground, text = (np.mean(list(map(int, re.findall(r"\d+", colour)))) for colour in colours)
    assert ground < 50 < 200 < text


def test_the_page_tells_of_an_unknown_series_a_refused_model_and_an_outage(serve, visit, tmp_path):
    publish_baseline(tmp_path / "load")
    service = serve(tmp_path / "load")
    push(service, observations("a", [1, 2]))
    page = visit(service, "#series=b")
    expect(page.locator("#notes")).to_contain_text("there is no series 'b'")

    (tmp_path / "load" / "manifest.json").write_text("{")
    expect(page.locator("#refused")).to_contain_text("is damaged")
    service.stop()
    expect(page.locator("#trouble")).to_contain_text("no answer from the service")
    publish_baseline(tmp_path / "load")
    service.start()
    expect(page.locator("#trouble")).to_be_hidden()
    expect(page.locator("#refused")).to_be_hidden()
