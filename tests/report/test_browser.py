"""`report.html` in Chromium."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bistable import write_report
from tests.stored_runs import noisy, write_bounds, write_run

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
    grown = np.array([[0], [1], [2], [3]]) * np.array([0.1, 1, 2])
    for i, note in enumerate(["first", HTML, "third"]):
        columns = noisy(i, steps=4) | {"gap": gap * (i + 1)} | ({"beta_l1": grown} if i else {})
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

    def open_page(address=address, **device):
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


def zoom(page):
    page.locator("#plot").scroll_into_view_if_needed()
    box = page.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 500, box["y"] + 200, steps=5)
    page.mouse.up()
    page.wait_for_function("!plot.layout.yaxis.autorange")


def test_a_hidden_curve_and_the_zoom_stay(visit):
    page = visit()
    hide_first_line(page)
    zoom(page)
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


def test_a_signed_logarithm_keeps_numbers_on_its_axis_when_zoomed(visit):
    page = visit()
    page.select_option("#metric", "gap")
    page.check("#log")
    usual = page.locator(".ytick").all_text_contents()
    for _ in range(4):
        zoom(page)
        page.wait_for_timeout(400)  # or two drags would count as a double click
        marks = [float(t.replace("−", "-")) for t in page.locator(".ytick").all_text_contents()]
        low, high = page.evaluate("state.zoom['y gap']")
        assert len(marks) >= 3 and low <= min(marks) and max(marks) <= high
    page.locator(".nsewdrag").dblclick(force=True)
    page.wait_for_function(f"plot.querySelectorAll('.ytick').length == {len(usual)}")
    assert page.locator(".ytick").all_text_contents() == usual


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

    table = page.locator(".scroll:has(table)").first
    table.evaluate("table => { table.style.maxHeight = '6rem'; table.scrollTo(300, 30) }")
    assert table.evaluate("table => [table.scrollLeft, table.scrollTop]") == [300, 30]
    page.get_by_text(re.compile("Scroll down.* 3 rows")).wait_for()
    # In one call, since the page may still be gliding after the swipe.
    offsets = """table => {
        const [frame, key, head] = [table, ...["tbody th", "thead th:last-child"].map(
            cell => table.querySelector(cell))].map(each => each.getBoundingClientRect());
        return [key.x - frame.x, head.y - frame.y] }"""
    assert table.evaluate(offsets) == pytest.approx([0, 0], abs=1)


def test_a_double_click_zooms_out_for_every_metric(visit):
    page = visit()
    for metric in "val_loss", "test_loss":
        page.select_option("#metric", metric)
        zoom(page)
    page.wait_for_timeout(500)  # or the drag's click would count towards the double one
    page.locator(".nsewdrag").dblclick(force=True)
    page.wait_for_function("plot.layout.yaxis.autorange")
    page.select_option("#metric", "val_loss")
    assert page.evaluate("[plot.layout.xaxis.autorange, plot.layout.yaxis.autorange]") == [True] * 2


def test_the_keyboard_reaches_the_legend(visit):
    page = visit()
    page.focus("#log")
    for _ in range(5):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.matches('.traces')"):
            break
    for key, shown in ("Enter", False), ("Space", True):
        page.keyboard.press(key)
        page.wait_for_selector(f".traces:focus[aria-pressed={str(shown).lower()}]")
        assert [line["shown"] for line in page.evaluate(LINES)] == [shown, True, True]


def test_on_a_log_scale_a_band_starts_with_its_line_and_leaves_the_plot_below(visit):
    page = visit()
    page.select_option("#metric", "beta_l1")
    page.check("#log")
    low, high, mean = page.evaluate("plot.data.slice(0, 3)")
    assert low["x"] == high["x"] == [10, 20, 30] and mean["y"][0] is None
    bottom = 10 ** page.evaluate("plot._fullLayout.yaxis.range[0]")
    assert max(low["y"]) < bottom and 0.1 < bottom < mean["y"][1]


def test_a_signed_logarithm_fills_the_plot_with_values_of_one_size(visit, tmp_path):
    course = np.array([[1e-4], [-0.3], [-0.5], [-0.7], [-0.9]]) * np.array([0.99, 1, 1.01])
    write_run(tmp_path / "run", noisy(0, steps=5) | {"gap": course}, steps=[0, 1, 2, 3, 10])
    page = visit(write_report(tmp_path / "run")[-1].as_uri())
    page.select_option("#metric", "gap")
    page.check("#log")
    top, first, *_, last = page.evaluate(LINES)[0]["heights"]
    assert first - last > 0.3 * (top - last)


@pytest.fixture(scope="module")
def eventful(tmp_path_factory):
    """Two solvers with step sizes of their own, a bound that fails, and a job that has failed."""
    folder = tmp_path_factory.mktemp("eventful")
    extra = ("auroc", "beta_l2_sq", "replace_one_gap", "heldout_loss", "mine")
    for i, (solver, T) in enumerate([("tsgd", 1), ("tsgd", 4), ("ud", 1), ("ud", 4)]):
        columns = noisy(i) | dict.fromkeys(extra, noisy(i)["gap"] / 1e4)
        summary = {"command": "bistable 'a=<b>'", "warnings": ["It takes no `T`."]}
        summary["overrides"] = [f"solver={solver}", f"T={T}"]
        write_run(folder / str(i), columns, summary, solver=solver, T=T, inner__lr=i // 2 + 1)
        write_bounds(folder / str(i), theorem1_I=i > 0)
    failed = {"status": "failed", "error": f"`{HTML}` broke", "overrides": ["solver=tsgd", "T=8"]}
    write_run(folder / "broken", noisy(9), failed, solver="tsgd", T=8, inner__lr=1)
    return write_report(folder)[-1].as_uri()


def test_a_failed_job_and_a_failed_bound_open_the_page(visit, eventful):
    page = visit(eventful)
    assert "1 of 4" in page.get_by_role("alert").inner_text()
    assert "1 of 5 jobs did not finish" in page.inner_text("#answer")
    assert page.locator("tr.alarm").count() == 1
    assert page.locator("td.long code").all_inner_texts() == [HTML]
    assert not re.search(r"`|[-−]0\.0+\b", page.inner_text("body"))


def test_solvers_have_colours_and_what_else_differs_is_in_view(visit, eventful):
    page = visit(eventful, viewport={"width": 800, "height": 600})
    colours = {(line["name"].split(",")[0], line["colour"]) for line in page.evaluate(LINES)}
    assert len(colours) == len({colour for _, colour in colours}) == 2
    caveat = page.get_by_text(re.compile("inner.lr is 2 .* 1")).last
    assert caveat.bounding_box()["x"] + caveat.bounding_box()["width"] < 800


def test_on_paper_every_column_fits(visit, eventful):
    page = visit(eventful, viewport={"width": 700, "height": 1000})  # A4 within its margins
    assert page.get_by_text("Scroll sideways").filter(visible=True).count()
    page.emulate_media(media="print")
    ends = "all => all.map(each => each.getBoundingClientRect().right)"
    assert max(page.locator("table, img").evaluate_all(ends)) <= 700


def test_folded_tables_are_printed_and_then_folded_again(visit, eventful):
    page = visit(eventful)
    closed = page.locator("details:not([open])").count()
    count = "document.querySelectorAll('details:not([open])').length"
    page.evaluate(f"addEventListener('beforeprint', () => window.closedOnPaper = {count})")
    page.pdf()
    assert closed > 0 and page.evaluate(f"[closedOnPaper, {count}]") == [0, closed]


def test_the_button_copies_the_command(visit, eventful):
    page = visit(eventful, permissions=["clipboard-read", "clipboard-write"])
    page.click("button.copy")
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == page.inner_text("pre")
    assert page.inner_text("pre").startswith("bistable 'a=<b>'")


def test_a_cleaning_page_shows_its_pictures_and_defines_its_baselines(visit, bistable, tmp_path):
    rng = np.random.default_rng(0)
    for part, count in {"photos": 30, "checked": 9}.items():
        for i in range(2 * count):
            label = ["dark", "light"][i % 2 ^ (part == "photos" and i < 4)]
            (folder := tmp_path / part / label).mkdir(parents=True, exist_ok=True)
            pixels = rng.integers(100, size=(8, 8), dtype=np.uint8) + np.uint8(150 * (i % 2))
            Image.fromarray(pixels).save(folder / f"{i}.png")
    files = "data=folder data.train=photos data.val=checked data.size=8"
    bistable(*f"experiment=clean {files} K=4 repeats=2 logger=none hydra.run.dir=out".split())
    phone = {"viewport": {"width": 390, "height": 700}, "is_mobile": True}
    page = visit((tmp_path / "out/report.html").as_uri(), **phone)
    assert page.inner_text("h1") == "Wrong labels in photos"
    widths = page.locator(".gallery img").evaluate_all("all => all.map(img => img.naturalWidth)")
    assert len(widths) > 3 and min(widths) > 0
    assert page.locator(".picture").first.bounding_box()["width"] > 700
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    methods = page.locator("table:has-text('no cleaning') tbody th").all_inner_texts()
    assert len(methods) > 5 and set(methods) <= set(page.locator("dt").all_inner_texts())
    assert "This table is from one repeat." in page.inner_text("body")
