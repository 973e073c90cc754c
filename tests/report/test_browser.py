"""`report.html` in Chromium."""

import shutil

import numpy as np
import pandas as pd
import pytest
from stored_runs import noisy, write_run

from bistable import write_report

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium"),
]
HTML = "<img src=x onerror=f()>"
# Of each mean's line: its name, its colour, whether it is shown, and how high its points are drawn.
LINES = """() => plot._fullData.filter(t => t.showlegend).map(t => ({
    name: t.name, colour: t.line.color, shown: t.visible === true,
    heights: Array.from(t.y, y => -plot._fullLayout.yaxis.d2p(y))}))"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    gap = np.array([[-10], [-0.1], [0.1], [10]]) + np.array([-0.01, 0, 0.01])
    for i, note in enumerate(["first", HTML, "third"]):
        columns = noisy(i, steps=4) | {"gap": gap * (i + 1)} | ({"beta_l1": 1} if i else {})
        write_run(folder / str(i), columns, steps=[0, 10, 20, 30], K=30, note=note)
        timing = pd.DataFrame({"k": [0, 10, 20, 30], "seconds": [0, 1, 2, 3]})
        timing.to_csv(folder / str(i) / "timing.csv", index=False)
    return write_report(folder)[-1].as_uri()


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser, address):
    errors, contexts = [], []

    def open_page(**device):
        contexts.append(browser.new_context(offline=True, **device))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        page.locator("#plot .legend").scroll_into_view_if_needed()
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []


def hide_first_line(page):
    page.locator(".legendtoggle").first.click()
    page.wait_for_function("plot.data[0].visible === 'legendonly'")


def test_users_text_is_drawn_as_text(visit):
    assert visit().locator(".legendtext").nth(1).text_content() == f"note = {HTML}"


def test_a_hidden_curve_and_the_zoom_stay(visit):
    page = visit()
    hide_first_line(page)
    page.locator("#plot").scroll_into_view_if_needed()
    box = page.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 500, box["y"] + 200, steps=5)
    page.mouse.up()
    page.wait_for_function("!plot.layout.xaxis.autorange")
    x, y = (page.evaluate(f"plot._fullLayout.{name}axis.range") for name in "xy")
    page.check("#log")
    assert np.power(10, page.evaluate("plot._fullLayout.yaxis.range")) == pytest.approx(y)
    for metric in "beta_l1", "val_loss":  # the hidden line has no beta_l1
        page.select_option("#metric", metric)
    assert [line["shown"] for line in page.evaluate(LINES)] == [False, True, True]
    assert page.evaluate("plot._fullLayout.xaxis.range") == pytest.approx(x)


def test_negative_values_get_a_signed_logarithm(visit):
    page = visit()
    page.select_option("#metric", "gap")
    page.check("#log")
    assert "signed logarithm" in page.inner_text("#note")
    low, middle, high = np.diff(page.evaluate(LINES)[0]["heights"])
    # From -10 over -0.1 and 0.1 to 10. On a linear scale, the ratio would be 50.
    assert low == pytest.approx(high, rel=0.01) and 1 < low / middle < 5
    assert {"−10", "0", "10"} <= set(page.locator(".ytick").all_text_contents())


def test_a_line_keeps_its_colour_whatever_the_metric(visit):
    page = visit()
    before = {line["name"]: line["colour"] for line in page.evaluate(LINES)}
    page.select_option("#metric", "beta_l1")
    after = {line["name"]: line["colour"] for line in page.evaluate(LINES)}
    assert len(after) == 2 and after.items() < before.items()


def test_chart_and_boxes_agree_after_back(visit):
    page = visit()
    page.select_option("#metric", "test_loss")
    page.select_option("#x", "seconds")
    hide_first_line(page)
    page.goto("about:blank")
    page.go_back()
    assert page.locator(".ytitle").text_content() == "test loss"
    assert (page.input_value("#metric"), page.input_value("#x")) == ("test_loss", "seconds")
    assert page.evaluate("plot.data.at(-1).x") == [0, 1, 2, 3]
    assert not page.evaluate(LINES)[0]["shown"]


def test_on_a_phone_a_swipe_scrolls_and_tables_keep_their_keys(visit):
    page = visit(viewport={"width": 390, "height": 700}, is_mobile=True, has_touch=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.evaluate("plot.scrollIntoView()")
    before, session = page.evaluate("scrollY"), page.context.new_cdp_session(page)
    for kind, y in [("Start", 300), *(("Move", y) for y in range(280, 99, -20)), ("End", None)]:
        points = [{"x": 200, "y": y}] if y else []
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    page.wait_for_function(f"scrollY > {before + 100}")
    assert page.evaluate("plot.layout.yaxis.autorange")

    table = page.locator(".scroll").first
    table.evaluate("table => { table.style.maxHeight = '6rem'; table.scrollTo(300, 30) }")
    assert table.evaluate("table => [table.scrollLeft, table.scrollTop]") == [300, 30]
    # In one call, since the page may still be gliding after the swipe.
    offsets = """table => {
        const [frame, key, head] = [table, ...["tbody th", "thead th:last-child"].map(
            cell => table.querySelector(cell))].map(each => each.getBoundingClientRect());
        return [key.x - frame.x, head.y - frame.y] }"""
    assert table.evaluate(offsets) == pytest.approx([0, 0], abs=1)
