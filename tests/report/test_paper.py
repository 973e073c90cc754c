"""Labels, titles and widths of figures and of results.tex."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from bistable import InputError, Sweep, plot, write_report
from bistable.report import figures, latex, latex_text, names
from bistable.report.figures import saving
from bistable.report.request import Request, inches
from tests.stored_runs import noisy, write_run
from tests.support import ROOT, TINY

ERRORS = {"tsgd": [0.1, 0.2, 0.3], "amigo": [0.05, 0.06, 0.07]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    for solver, errors in ERRORS.items():
        for T in 1, 4:
            job = folder / f"{solver}{T}"
            columns = noisy(T) | {"test_error": np.array(errors) / T}
            write_run(job, columns, solver=solver, T=T)
            timing = {"k": [0, 5, 10], "seconds": [0, 1, 2.5], "samples": [0, 600, 1200]}
            pd.DataFrame(timing).to_csv(job / "timing.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def sweep(folder):
    return Sweep(folder)


@pytest.fixture
def drawn(monkeypatch):
    """Returns the first figure of a request, which is not rendered."""
    kept = []
    monkeypatch.setattr(saving, "files", lambda _, figure, *__: kept.append(figure) or {})
    return lambda sweep, **request: (figures.draw(sweep, Request(**request), Path(), []), kept[0])[
        1
    ]


def table(sweep, **request):
    """The cells of results.tex, with its heading first."""
    body = re.search(r"\\toprule\n(.*?)\\bottomrule", latex.render(sweep, Request(**request)), re.S)
    lines = [line.removesuffix(r" \\") for line in body[1].splitlines() if line != r"\midrule"]
    return [line.split(" & ") for line in lines]


def test_labels_name_keys_values_metrics_and_axes(sweep, drawn):
    labels = {"solver": "Method", "tsgd": "Ours", "T": "τ", "T:1": "once", "test_loss": "CE"}
    labelled = sweep.with_labels(labels | {"k": "Iteration", "seconds": "Time"})
    head, *rows = table(labelled, panels=["test_loss", "seconds"])
    assert head == ["Method", r"$\tau$", "CE", "Time"]
    assert {tuple(row[:2]) for row in rows} == {
        (solver, T) for solver in ("Ours", "AmIGO") for T in ("once", "4")
    }
    figure = drawn(labelled, panels=["test_loss", "val_loss", "seconds"])
    assert [ax.get_title() for ax in figure.axes] == ["CE", "Validation loss"]
    assert {ax.get_xlabel() for ax in figure.axes} == {"Iteration"}
    assert {text.get_text() for text in figure.legends[0].get_texts()} == {
        f"{solver}, {T}" for solver in ("Ours", "AmIGO") for T in ("once", "τ = 4")
    }
    assert sweep.title("test_loss") == "test loss" and "Ours" not in str(labelled.results())


@pytest.mark.parametrize(
    "labels, named",
    [
        ({"test_los": "CE"}, "'test_loss'"),
        ({"soba": "Theirs"}, "'soba'"),
        ({"T:2": "twice"}, "'T:2'"),
        ({"auroc": "AUC"}, "'auroc'"),
        ({"T": " "}, "empty"),
        ({"TSGD": "AmIGO"}, "solver:amigo"),
    ],
)
def test_a_label_that_names_nothing_or_merges_two_lines_is_refused(sweep, labels, named):
    with pytest.raises(InputError, match=named):
        sweep.with_labels(labels)


def test_a_value_that_two_keys_have_needs_its_key(tmp_path):
    for T, K in (2, 4), (4, 4), (4, 8):
        write_run(tmp_path / f"{T}{K}", T=T, K=K)
    with pytest.raises(InputError, match="T:4 and K:4"):
        Sweep(tmp_path).with_labels({"4": "four"})
    assert Sweep(tmp_path).with_labels({"8": "long"}).short("K", 8) == "long"


def test_the_panels_decide_all_columns(sweep):
    assert table(sweep)[0][-1] == "seconds"
    assert table(sweep, panels=["val_loss"])[0] == [
        "solver",
        "T",
        r"\shortstack[r]{validation\\loss}",
    ]
    head, row, *_ = table(sweep, panels=["samples", "test_loss", "seconds"])
    assert head[2:] == ["samples", "test loss", "seconds"] and row[2::2] == ["1,200", "2.5"]
    with pytest.raises(InputError, match="Add a metric"):
        table(sweep, panels=["seconds"])


def test_a_key_that_differs_only_by_being_ignored_tells_no_jobs_apart(tmp_path, drawn):
    write_run(tmp_path / "a", solver="tsgd", T=4)
    write_run(tmp_path / "b", summary={"ignored": ["T"]}, solver="soba", T=4)
    assert table(Sweep(tmp_path), panels=["test_loss"])[0] == ["solver", "test loss"]
    legend = drawn(Sweep(tmp_path), panels=["test_loss"]).legends[0]
    assert [text.get_text() for text in legend.get_texts()] == ["TSGD", "SOBA"]


def test_an_error_is_shown_as_accuracy_in_percent(sweep):
    rows = {tuple(row[:2]): row[2] for row in table(sweep, panels=["test_accuracy"])[1:]}
    # The errors 0.1, 0.2 and 0.3 have the interval 4.303 × 0.1 / √3.
    assert rows["TSGD", "1"] == r"$80 \pm 25$"
    assert [job for job, cell in rows.items() if "mathbf{98.50}" in cell] == [("AmIGO", "4")]
    job = sweep.where("solver", "tsgd").where("T", 1)
    ax = plot(Figure().subplots(), job, "k", "test_accuracy")
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert ax.lines[0].get_ydata() == pytest.approx([80] * 3) and "%" in ax.get_ylabel()
    assert (heights.min(), heights.max()) == pytest.approx((80 - 24.84, 100), abs=0.01)


def test_a_users_own_accuracy_and_an_error_that_is_no_fraction_stay_as_they_are(tmp_path):
    write_run(tmp_path / "a", {"test_error": 0.25, "test_accuracy": 0.5, "val_error": 7})
    assert table(Sweep(tmp_path), panels=["test_accuracy"])[1] == ["$0.5$"]
    with pytest.raises(InputError, match="val_accuracy"):
        table(Sweep(tmp_path), panels=["val_accuracy"])


def test_a_users_figure_gets_the_labels_and_the_width(sweep, drawn):
    def mine(sweep):
        return plot(Figure(figsize=(8, 4)).subplots(), sweep, "solver", "test_loss").figure

    figure = drawn(sweep.with_labels({"tsgd": "Ours"}), figure=mine, width=3)
    assert list(figure.get_size_inches()) == [3, 1.5]
    assert {text.get_text() for text in figure.axes[0].get_xticklabels()} == {"Ours", "AmIGO"}


@pytest.mark.parametrize(
    "arguments",
    [
        ["--width", "wide"],
        ["--width", "nan"],
        ["--width", "0"],
        ["--label", "T"],
        ["--label", "x=y"],
    ],
)
def test_a_bad_request_is_refused_before_anything_is_written(report, folder, arguments):
    outcome = report(folder, "--out", "out", *arguments)
    assert outcome.code == 1 and arguments[1][0] in outcome.err and not Path("out").exists()


def test_the_command_writes_a_column_with_its_title(report, folder):
    title = "100% of $x_1$"
    options = ["--panels", "test_accuracy", "--width", "column", "--label", "tsgd=Ours, with a=b"]
    outcome = report(folder, "--out", "out", "--title", title, *options)
    assert outcome.code == 0, outcome.err
    pdf, tex = Path("out/panels.pdf").read_bytes(), Path("out/results.tex").read_text()
    assert float(re.search(rb"/MediaBox \[ 0 0 (\S+)", pdf)[1]) == 3.25 * 72
    assert r"100\% of \$x\_1\$" in tex and "Ours, with a=b" in tex
    assert f"<title>{title}" in Path("out/report.html").read_text()
    assert (
        "Ours" not in Path("out/results.csv").read_text() + Path("out/comparisons.csv").read_text()
    )


@pytest.mark.slow
def test_python_writes_the_same_files_as_the_command(report, folder):
    options = ["--panels", "gap,seconds", "--width", "4", "--label", "T=τ", "--title", "Mine"]
    report(folder, "--out", "command", "--x", "samples", *options)
    asked = {"panels": ["gap", "seconds"], "width": 4, "labels": {"T": "τ"}, "title": "Mine"}
    write_report(folder, out="python", x="samples", **asked)
    for name in ("panels.pdf", "results.tex"):
        assert Path("command", name).read_bytes() == Path("python", name).read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("title", [None, "", "Mine"])
@pytest.mark.parametrize("name", ["figure1", "benchmark_bilevel"])
def test_no_text_leaves_a_column_and_only_a_given_title_is_printed(sweep, monkeypatch, name, title):
    saved, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **o: (save(f, *a, **o), saved.append(f)))
    figures.draw(sweep, Request(name, title=title, width=inches("column")), Path(), [])
    figure = saved[-1]
    assert [text.get_text() for text in figure.texts if text.get_visible()] == [title] * bool(title)
    figure.draw_without_rendering()
    texts = [
        text for ax in figure.axes for text in (ax._left_title, ax.xaxis.label, ax.yaxis.label)
    ]
    for text in [*texts, *figure.legends[0].findobj(Text)]:
        extent = text.get_window_extent()
        assert not text.get_text() or 0 <= extent.x0 < extent.x1 <= 3.25 * figure.dpi, text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("panels", [[], ["test_accuracy", "swap_gap", "seconds"]])
def test_the_table_compiles_and_fits_a_column(sweep, tmp_path, panels):
    title = "[" + " ".join([*latex_text.IN_FORMULAS, *"&%$#_{}\\~^<>|é"])
    labelled = sweep.with_labels({"tsgd": r"*\input{x}", "T": "η₁"})
    request = Request(panels=panels, title=title, width=inches("column"))
    (tmp_path / "results.tex").write_text(latex.render(labelled, request))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs}\begin{document}"
        r"\setbox0=\hbox{\input{results.tex}}\typeout{WIDTH \the\wd0}\box0\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert 200 < float(re.search(rb"WIDTH ([\d.]+)pt", log)[1]) <= 3.25 * 72.27


def test_each_of_the_packages_solvers_has_a_spelling():
    options = {path.stem for path in (ROOT / "conf/solver").glob("*.yaml")}
    assert options - {"baseline", "exact"} <= names.OPTIONS.keys()


@pytest.mark.slow
def test_a_solver_has_one_spelling_throughout_a_report(bistable, report, module):
    module("mine", "from bistable import TSGD\nclass MyGD(TSGD): ...")
    job = [*TINY, "T=1", "K=2"]
    bistable("-m", *job, "solver=amigo,stocbio", "hydra.sweep.dir=all/ours")
    bistable(*job, "solver._target_=mine.MyGD", "hydra.run.dir=all/mine")
    printed = report("all").out.split("Results:")[0]
    page = Path("all/report.html").read_text().split("<script>")[0]
    # Commands and the names of folders stay as they are typed.
    prose = re.sub(
        r"<(pre|style)>.*?</\1>|<[^>]+>|solver(\._target_)?=[\w.,]+", " ", page, flags=re.S
    )
    for text in printed, prose, Path("all/results.tex").read_text():
        found = re.findall(r"[\w.]*(?:amigo|stocbio|mygd)", text, re.I)
        assert set(found) == {"AmIGO", "stocBiO", "MyGD"}
