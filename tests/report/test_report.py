import re
import subprocess
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest

from bistable import Sweep, load_run, write_report
from bistable.report import glossary, setting_terms, writing
from bistable.report.contents import Report
from bistable.report.series import series
from bistable.tracking.workspace import workspace as workspace_for
from tests.stored_runs import findings_of, noisy, write_bounds, write_run
from tests.support import ROOT, SMALL

HTML = "</script><img src=x onerror=document.title='injected'>"


def text_of(page):
    """What a reader sees without scripts."""
    body = page.read_text().split("<body>")[1].split("<script>")[0]
    return " ".join(re.sub(r"<[^>]*>", " ", body).split())


def test_diverged_and_unfinished_jobs_are_shown_as_such(report, unrendered, tmp_path):
    write_run(tmp_path / "a", {"swap_gap": [1, 1e9, 3], "diverged": [0, 1, 0]}, T=1)
    write_run(tmp_path / "b", {"swap_gap": [1, 2, 3]}, {"status": "running"}, T=2)
    outcome = report(tmp_path)
    assert "1 of 3 diverged" in outcome.out and "interrupted" in outcome.out
    assert re.search(r"2 to 3 repeats.*95%.*\b6\b.*\b1 diverged", outcome.out)
    table = pd.read_csv(tmp_path / "results.csv")
    assert table[["T", "swap_gap", "repeats_used", "repeats_diverged"]].to_numpy().tolist() == [
        [1, 2, 2, 1],
        [2, 2, 3, 0],
    ]
    line = next(series(Sweep(tmp_path), "k", "swap_gap"))
    assert line.label == "T = 1 (1 of 3 diverged)"
    assert load_run(tmp_path).groupby("T")["swap_gap"].max().tolist() == [1e9, 3]


@pytest.mark.parametrize(
    ("diverged", "said"),
    [([0, 1, 0], "means of 2 repeats with 95%"), ([1, 1, 0], "one repeat, so no intervals")],
)
def test_every_caption_counts_the_repeats_that_its_means_are_over(tabulate, diverged, said):
    write_run(Path("a"), {"test_loss": [1, 2, 4], "diverged": diverged})
    outcome = tabulate("a", "--panels", "test_loss")
    for text in outcome.out, text_of(Path("a/report.html")), Path("a/results.tex").read_text():
        assert said in text.lower() and "of 3 repeats" not in text
    assert ("±" in outcome.out) == ("95%" in said)


def test_a_report_of_nothing_but_diverged_repeats(report, tmp_path):
    write_run(tmp_path / "a", {"diverged": [[0], [1], [1]]}, {"status": "diverged"})
    assert report("a").code == 0
    [finding] = findings_of("a", "no_results")
    assert finding.text in (page := text_of(tmp_path / "a/report.html")) and "0 repeats" not in page


@pytest.mark.slow
def test_values_before_K_are_named_with_their_k(tabulate, tmp_path):
    write_run(tmp_path / "a", noisy(0), {"status": "failed", "error": "Oh"}, [0, 2, 4], K=10)
    write_run(tmp_path / "b", noisy(1), {"stopped_early": True}, [0, 2, 6], K=20)
    write_run(tmp_path / "c", noisy(2), K=30)
    outcome, page = tabulate(tmp_path), text_of(tmp_path / "report.html")
    assert "failed at k = 4" in outcome.out and "stopped at k = 6" in outcome.out
    assert "K = 10 (failed at k = 4)" in page and "K = 20 (stopped at k = 6)" in page
    [line] = series(Sweep(tmp_path), "K", "val_loss")
    assert line.x.tolist() == [6, 30]


def test_one_repeat_has_no_intervals_and_no_verdicts(report, tmp_path, recwarn):
    for T in 1, 2:
        write_run(tmp_path / str(T), noisy(T, repeats=1), T=T, repeats=1)
    outcome = report(tmp_path)
    [claim] = findings_of(tmp_path, "claim")
    assert "±" not in outcome.out and claim.tone == "inconclusive" and claim.text in outcome.out
    assert set(pd.read_csv("comparisons.csv")["verdict"]) == {"inconclusive"}
    assert "one repeat, so no intervals" in text_of(tmp_path / "report.html")
    assert not [w for w in recwarn if w.category in (UserWarning, RuntimeWarning)]


def test_a_warning_names_its_jobs_unless_all_have_it(tabulate, tmp_path):
    write_run(tmp_path / "first", None, {"warnings": ["Of all.", "Of one."]}, T=1)
    write_run(tmp_path / "second", None, {"warnings": ["Of all."]}, T=2)
    tabulate(tmp_path)
    _, of_all, of_one = (
        text_of(tmp_path / "report.html").split("defined below")[0].split("Warning:")
    )
    assert of_all.strip() == "Of all." and "first" in of_one and "second" not in of_one


def test_a_failed_bound_comes_first(tabulate, tmp_path):
    for K, holds in (10, True), (20, False):
        write_run(tmp_path / str(K), noisy(K), K=K, figure="theorem1")
        write_bounds(tmp_path / str(K), theorem1_I=True, theorem1_II=holds)
    [finding] = findings_of(tmp_path, "bounds")
    tally = {"hold": 3, "fail": 1, "inconclusive": 0, "failures": [("theorem1_II", "K = 20")]}
    assert (finding.tone, finding.numbers) == ("failed", tally)
    said = f"{finding.text} {finding.detail}"
    assert re.search(r"1 of 4.*theorem1_II.*K = 20.*2.00 ± 0.10.* 1\.", said)
    assert said in " ".join(tabulate(tmp_path).out.split())
    assert text_of(tmp_path / "report.html").startswith(f"{tmp_path.name} ✗ {said}")
    assert Path("report.html").read_text().count('<tr class="alarm">') == 1


def test_the_page_opens_with_the_answer_and_defines_what_it_shows(tabulate, tmp_path):
    for i, solver in enumerate(["tsgd", "ud"]):
        columns = noisy(0) | {"test_loss": [1 + i, 2 + 1.1 * i, 3 + 0.9 * i], "mine": [1, 2, 3]}
        write_run(tmp_path / solver, columns, solver=solver)
    outcome, page = tabulate(tmp_path), text_of(tmp_path / "report.html")
    [ranking], [contrast] = (findings_of(tmp_path, kind) for kind in ("ranking", "contrast"))
    assert (ranking.numbers["best"], str(ranking.numbers["test_loss"])) == ("TSGD", "2.0 ± 2.5")
    assert list(ranking.numbers["real_leads"]) == ["UD"]
    assert contrast.numbers["jobs"] == "UD against TSGD" and "higher" in contrast.detail
    assert str(contrast.numbers["changes"]["test_loss"]) == "1.00 ± 0.25"
    opening = Report(Sweep(tmp_path)).opening
    answer = [*opening, ranking.text, ranking.detail, contrast.text, contrast.detail]
    assert page.startswith(" ".join([tmp_path.name, *answer])) and "twins" in opening[-1]
    assert "train_val_gap" in outcome.out
    results, definitions = page.split(" Results ")[1].split(" Definitions ")
    assert "train/validation gap" in results and "mine" in results
    for metric in load_run(tmp_path).columns.difference(["job", "solver", "k", "repeat"]):
        assert f" {metric} " in definitions or metric == "diverged"


def test_the_page_defines_every_setting_and_option_that_it_names(tmp_path):
    """`inner.weight_decay`, `model.hidden` and the second model go by their comments in conf/."""
    write_run(tmp_path / "a", noisy(0), model="mlp", hypergradient="cg")
    other = {"inner__weight_decay": 0.1, "model__hidden": [3], "note": "mine"}
    write_run(tmp_path / "b", noisy(1), model="lenet", **other)
    terms = glossary.terms(Sweep(tmp_path))
    named = "inner.lr", "outer.lr", "reweighting", "hypergradient", "cg", "TSGD", "model = mlp"
    assert {*named, "twin", "x and y", "note"} <= terms.keys()
    assert "LeNet-5" in terms["model = lenet"] and "gradient" in terms["inner.weight_decay"]
    assert "widths" in terms["model.hidden"]


@pytest.mark.parametrize("group", ["solver", "problem", "model", "data", "hypergradient"])
def test_every_option_of_the_package_has_a_definition(group):
    for path in (ROOT / "conf" / group).glob("*.yaml"):
        assert setting_terms.of_option(group, path.stem), path


@pytest.fixture
def hostile(tmp_path):
    for i, text in enumerate([HTML, "=1+1 $x^$ [bold]"]):
        write_run(tmp_path / str(i), {"swap_gap": [1, 2, 3 + i]}, note=text)
    return tmp_path


def test_users_text_stays_text(report, hostile):
    assert "=1+1 $x^$ [bold]" in report(hostile).out
    page = hostile / "report.html"
    assert HTML not in page.read_text() and "&lt;/script&gt;&lt;img" in page.read_text()
    assert pd.read_csv(page.with_name("results.csv"))["note"][1].startswith("'=1+1")
    assert pd.read_csv(page.with_name("comparisons.csv"))["value"][0].startswith("'=1+1")
    assert not re.search(
        r"<(script|link|img)[^>]* (src|href)=\"(?!data:)", page.read_text().split("<script>")[0]
    )
    latex = page.with_name("results.tex").read_text()
    assert r"=1+1 \$x\textasciicircum{}\$ {[}bold] & $1$" in latex


def test_control_characters_are_spelled_out_in_the_terminal(tabulate, tmp_path):
    for i, note in enumerate(["plain", "a\x1b[2J\nb\x9b\u202e"]):
        write_run(tmp_path / str(i), noisy(i), note=note)
    printed = tabulate(tmp_path, "--panels", "gap").out
    assert printed.count(r"a\x1b[2J\nb\x9b\u202e") == 2  # in the table, and in a finding
    assert printed.replace("\n", "").isprintable()


def test_the_latex_table_has_the_results(tabulate, tmp_path):
    write_run(tmp_path / "a", {"test_loss": [1, 2, 3], "my_%": [-1e-9, -2e-9, -3e-9]})
    tabulate("a")
    _, _, begin, _, head, _, row, *_ = Path("a/results.tex").read_text().splitlines()
    assert begin == r"\begin{tabular}{rrr}" and head.endswith(r"& my\_\% \\")
    assert row == r"$1$ & $2.0 \pm 2.5$ & $-2.00\cdot10^{-9} \pm 2.5\cdot10^{-9}$ \\"


@pytest.mark.slow
def test_changing_the_figure_on_a_relaunch_redraws(bistable, report):
    sweep = ["-m", *SMALL, "logger=none", "K=1", "hydra.sweep.dir=out"]
    bistable(*sweep, "T=1,2", "report=false")
    outcome = bistable(*sweep, "T=2", "figure=curves")
    assert "curves.png" in outcome.out and "figure1.png" not in outcome.out
    bistable(*sweep, "T=1,2", "figure=figure2", "report=false")
    assert "figure2.png" in report("out").out and not Path("out/figure1.png").exists()


@pytest.mark.slow
def test_writers_into_one_folder_take_turns(tmp_path, monkeypatch, no_figures):
    write_run(tmp_path / "a")
    written, second = [], threading.Thread(target=write_report, args=[tmp_path / "a"])
    write, asking, acquire = writing.write_text, threading.Event(), writing.FileLock.acquire

    def noticed(lock, *arguments, **options):
        if threading.current_thread() is second:
            asking.set()
        return acquire(lock, *arguments, **options)

    def recorded(path, text):
        if second.ident is None:  # the other writer arrives in the middle of this report
            second.start()
            assert asking.wait(120)
            second.join(0.5)
        written.append(threading.current_thread() is second)
        write(path, text)

    monkeypatch.setattr(writing.FileLock, "acquire", noticed)
    monkeypatch.setattr(writing, "write_text", recorded)
    write_report(tmp_path / "a")
    second.join()
    assert written == [False, False, True, True]


def calls_of(function):
    """The work that it does, as the number of calls to Python's and C's functions."""
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event in ("call", "c_call")

    sys.setprofile(count)
    try:
        function()
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.slow
def test_the_work_grows_like_the_jobs(report, tmp_path, unrendered):
    """Drawing costs the same for any crowd of lines, and would hide the rest."""
    for size in 10, 100:
        for i in range(2 * size):
            settings = {"inner__lr": (i // 2 + 1) / 100, "T": 1 + i % 2}
            write_run(tmp_path / f"{size}/{i}", noisy(i), **settings)
    report("10")
    few, many = (calls_of(lambda size=size: report(size)) for size in (10, 100))
    assert len(pd.read_csv("100/results.csv")) == 200 and many < 10 * few


@pytest.mark.slow
def test_workspace_plots_the_gaps_against_k_by_T(tabulate, hostile):
    workspace = workspace_for(Sweep(hostile), "group", "team")
    panel, _ = workspace.sections[0].panels
    assert (panel.title, workspace.settings.x_axis) == ("swap_gap", "k")
    assert [key.name for key in workspace.runset_settings.groupby] == ["T", "note"]
    assert "swap_gap" in workspace._to_model().model_dump_json()
    outcome = tabulate(hostile, "--wandb")
    assert outcome.code == 1 and "W&B is offline here" in outcome.err


def test_a_workspace_shows_no_row_twice_and_has_the_stop(tmp_path):
    columns = noisy(0) | dict.fromkeys(("heldout_loss", "fold_gap"), noisy(1)["val_loss"])
    for T, K in (1, 4), (1, 8), (2, 4), (2, 6):
        write_run(tmp_path / f"{T}{K}", columns, {"wandb": {"id": f"T{T}K{K}"}}, T=T, K=K)
    workspace = workspace_for(Sweep(tmp_path), "group", "team")
    saved = workspace._to_model().model_dump_json()
    assert set(re.findall(r"T\dK\d", saved)) == {"T1K8", "T2K6"}
    both, stop = workspace.sections[0].panels
    assert (both.y, stop.metrics) == (["val_loss", "heldout_loss"], ["stop_k"])


@pytest.mark.slow
def test_a_default_report_loads_no_more_of_a_plugin_than_its_class(tmp_path):
    write_run(tmp_path / "a", noisy(0))
    script = "import bistable, sys; bistable.write_report('a'); print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    ).split()
    assert "bistable.plugins.cleaning" in loaded
    assert not [name for name in loaded if re.match(r"bistable\.plugins\.\w+\.", name)]


def test_a_folder_without_runs_is_refused(report, tmp_path):
    assert "holds no runs" in report(tmp_path).err
    assert "is not a folder" in report(tmp_path / "missing").err
