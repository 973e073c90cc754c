import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.figure import Figure

from bistable import InputError, Sweep, plot, write_report
from bistable.report import names
from tests.stored_runs import noisy, write_run

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.fixture
def drawn(report, unrendered):
    """The figure of a report, as it is handed over to be saved."""

    def draw(*arguments):
        outcome = report(*arguments)
        assert outcome.code == 0, outcome.err
        return unrendered[-1]

    return draw


def titles(figure):
    return [ax.get_title("left").replace("\n", " ") for ax in figure.axes]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_figure1_is_fit_for_a_paper(report, monkeypatch, tmp_path):
    for T in 1, 2:
        write_run(tmp_path / str(T), noisy(T) | {"my_norm": 1}, T=T)
    saved, save = [], Figure.savefig

    def recorded(figure, *arguments, **options):
        saved.append(figure)
        save(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", recorded)
    assert report(tmp_path).code == 0
    figure = saved[-1]
    assert titles(figure) == [
        "(a) Validation loss",
        "(b) Test loss",
        "(c) Train/validation gap",
        "(d) Generalization gap by twins",
        "(e) The paper's gap estimate",
        "(f) Gap by twins, against K·T",
        "(g) my_norm",
    ]
    first, second = figure.axes[0].lines
    assert first.get_linestyle() != second.get_linestyle()
    assert first.get_marker() != second.get_marker()
    assert not any(text.get_visible() for text in figure.texts)
    pdf = Path("figure1.pdf").read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 (\S+)", pdf)[1]) == 6.75 * 72
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf


def test_chosen_panels_against_seconds(drawn, report, tmp_path):
    for solver, seconds in ("tsgd", [0, 1.5, 3]), ("Mine", [0, 4, 9]):
        write_run(tmp_path / solver, noisy(0), solver=solver)
        timing = pd.DataFrame({"k": [0, 5, 10], "seconds": seconds})
        timing.to_csv(tmp_path / solver / "timing.csv", index=False)
    figure = drawn("tsgd", "Mine", "--out", "both", "--panels", "test_error,gap", "--x", "seconds")
    assert titles(figure) == ["(a) Test error", "(b) The paper's gap estimate"]
    assert legend(figure) == ["TSGD", "Mine"]
    assert [list(line.get_xdata()) for line in figure.axes[0].lines] == [[0, 1.5, 3], [0, 4, 9]]
    write_run(tmp_path / "old", noisy(0), solver="ud")
    outcome = report("tsgd", "old", "--out", "both", "--panels", "gap", "--x", "seconds")
    assert "no record of their seconds, and so no line: old" in outcome.err


def test_long_values_are_shortened_and_stay_apart(drawn, tmp_path):
    for i in range(2):
        write_run(tmp_path / str(i), noisy(i), note=f"{'a_long_folder_name_' * 8}/{i}.npz")
    assert legend(drawn(tmp_path)) == [f"note = …long_folder_name_/{i}.npz" for i in range(2)]
    for values in ["x" * 50 + c + "y" * 50 for c in "ab"], [0.1234567891, 0.1234567892], ["a" * 99]:
        short = names.shortened(values).values()
        assert len(set(short)) == len(values) and max(map(len, short)) <= names.LONGEST


def test_bands_respect_the_range_of_a_metric(tmp_path):
    wide = [0.0, 0.1, 1.0]
    write_run(tmp_path / "a", {"test_error": wide, "gap": wide, "val_loss": [-1, 0, 1]})
    extents = {}
    for metric in "test_error", "gap", "val_loss":
        ax = Figure().subplots()
        plot(ax, Sweep(tmp_path), "k", metric)
        heights = ax.collections[0].get_paths()[0].vertices[:, 1]
        extents[metric] = heights.min(), heights.max()
    assert extents["test_error"] == (0, 1)
    assert extents["gap"][0] < 0 and extents["val_loss"][0] < -1


def test_a_crowd_of_jobs_is_coloured_by_the_key_that_matters(drawn, tmp_path):
    for i, (lr, T) in enumerate((lr, T) for lr in range(1, 11) for T in (1, 2, 3)):
        write_run(tmp_path / str(i), {"val_loss": lr + T / 100}, inner__lr=lr, T=T)
    figure = drawn(tmp_path, "--panels", "val_loss")
    assert legend(figure) == [f"inner.lr = {lr} to {lr + 1}" for lr in range(1, 11, 2)]
    heights = np.concatenate([line.get_ydata() for line in figure.axes[0].lines])
    assert len(np.unique(heights[~np.isnan(heights)])) == 30


def test_plot_takes_any_key_as_its_axis(tmp_path):
    for solver, loss in ("tsgd", 1), ("ud", 2):
        write_run(tmp_path / solver, {"val_loss": loss}, solver=solver)
    ax, sweep = Figure().subplots(), Sweep(tmp_path)
    plot(ax, sweep, "solver", "val_loss")
    assert [label.get_text() for label in ax.get_xticklabels()] == ["TSGD", "UD"]
    assert list(ax.lines[0].get_ydata()) == [1, 2]
    with pytest.raises(InputError, match="Did you mean 'solver'"):
        plot(ax, sweep, "solvr", "val_loss")


@pytest.mark.parametrize(("end", "mark"), [(40, "20"), (5000, "1000")])
def test_logarithmic_axes_show_numbers(tmp_path, end, mark):
    write_run(tmp_path / "run", noisy(0))
    figure = Figure()

    def mine(sweep):
        figure.subplots().loglog([8, end], [8, end])
        return figure

    write_report(tmp_path, figure=mine)
    marks = [text.get_text() for text in figure.axes[0].get_xticklabels(which="both")]
    assert mark in marks and "$" not in "".join(marks)


def test_plot_shows_numbers_outside_a_report_too(tmp_path):
    for T in 1, 2:
        write_run(tmp_path / str(T), {"val_loss": T}, T=T)
    ax = Figure().subplots()
    plot(ax, Sweep(tmp_path), "T", "val_loss", log=True)
    assert {"1", "2"} <= {text.get_text() for text in ax.get_yticklabels()}


def test_plot_on_its_own_takes_labels_as_text_and_names_a_wrong_metric(tmp_path):
    for i, note in enumerate(["$x^$", "b"]):
        write_run(tmp_path / str(i), noisy(i), note=note)
    figure, sweep = Figure(), Sweep(tmp_path)
    assert len(plot(figure.subplots(), sweep, "k", "gap").legend().get_texts()) == 2
    figure.savefig(io.BytesIO())  # as a formula, the first label would raise
    with pytest.warns(UserWarning, match="Did you mean 'swap_gap'"):
        plot(Figure().subplots(), sweep, "k", "swapgap")


def write_font(path, characters):
    """One whose glyphs are all the same triangle."""
    pen, font = TTGlyphPen(None), FontBuilder(1000)
    pen.moveTo((0, 0)), pen.lineTo((900, 0)), pen.lineTo((450, 700)), pen.closePath()
    glyphs = dict.fromkeys([".notdef", *(f"uni{ord(c):X}" for c in characters)], pen.glyph())
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap({ord(c): f"uni{ord(c):X}" for c in characters})
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Triangles", "styleName": "Regular", "psName": "Triangles"})
    font.setupOS2(), font.setupPost(), font.save(path)


@pytest.mark.parametrize("known", ["猫犬", "猫"])
def test_names_use_an_installed_font_or_it_is_said_once(report, monkeypatch, tmp_path, known):
    write_font(tmp_path / "font.ttf", known)
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(tmp_path / "font.ttf")])
    monkeypatch.setattr(font_manager.fontManager, "ttflist", font_manager.fontManager.ttflist[:])
    for i, note in enumerate("猫犬"):
        write_run(tmp_path / f"runs/{i}", noisy(i), note=note)
    outcome = report("runs", "--panels", "gap")
    assert outcome.code == 0 and outcome.err.count("No installed font") == (known == "猫")
    assert b"Triangles" in Path("runs/panels.pdf").read_bytes()
