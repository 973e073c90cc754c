"""Which solver is best, settings that a solver ignores, and the table for a paper."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bistable import Sweep, write_report
from bistable.migrations.summaries import IGNORED_BY, migrate_summary
from bistable.report import tables
from tests.stored_runs import findings_of, noisy, write_run
from tests.support import ROOT, SMALL, summary_of

SOLVERS = "tsgd soba saba amigo stocbio ttsa f2sa bome pbgd random_search".split()  # noqa: SIM905
NOISE = 0.01 * np.array([1, -1, 0, 2, -2])


def field(folder, **settings):
    """PBGD is best, and BOME within the noise of it. Repeats differ far more than solvers do."""
    for i, solver in enumerate(SOLVERS):
        behind = {"pbgd": 0, "bome": 0.001 + NOISE}.get(solver, 0.2 + 0.1 * i + NOISE)
        columns = noisy(i, repeats=5) | {"test_loss": np.arange(1, 6) + behind}
        columns |= {"auroc": 0.5 + i / 100 + NOISE, "beta_l1": 1e-7 * (1 + i + NOISE)}
        own = {key: values[i % len(values)] for key, values in settings.items()}
        write_run(folder / solver, columns, solver=solver, repeats=5, **own)
        timing = pd.DataFrame({"k": [0, 5, 10], "seconds": [0, 1, 12.34 + i]})
        timing.to_csv(folder / solver / "timing.csv", index=False)


def test_the_summary_names_the_best_of_ten_and_its_real_leads(tabulate, tmp_path):
    field(tmp_path)
    [ranking] = findings_of(tmp_path, "ranking")
    numbers = ranking.numbers
    assert (numbers["best"], str(numbers["test_loss"])) == ("PBGD", "3.0 ± 2.0")
    real, unclear = (
        [(name, str(lead)) for name, lead in numbers[leads].items()]
        for leads in ("real_leads", "unclear_leads")
    )
    assert real[:2] == [("TSGD", "0.200 ± 0.020"), ("SOBA", "0.300 ± 0.020")] and len(real) == 8
    assert unclear == [("BOME", "0.001 ± 0.020")]
    printed = " ".join(tabulate(tmp_path).out.split())
    assert ranking.text in printed and ranking.detail in printed
    assert re.search("BOME[^.]*0.001 ± 0.020", ranking.detail)


@pytest.mark.parametrize("column", ["heldout_loss", "val_loss"])
def test_the_test_set_does_not_pick_the_job_that_the_page_tells_of(tmp_path, column):
    for T in (1, 2):
        write_run(tmp_path / str(T), {column: T + NOISE[:3], "test_loss": 5 - T + NOISE[:3]}, T=T)
    [outcome] = findings_of(tmp_path, "outcome")
    numbers = outcome.numbers
    assert (numbers["job"], numbers["chosen_by"]) == ("T = 1", column)
    assert (str(numbers[column]), str(numbers["test_loss"])) == ("1.000 ± 0.025", "4.000 ± 0.025")


def test_the_job_that_the_page_tells_of_has_its_loss_in_the_table_and_its_ties_named(tmp_path):
    behind = {(1, 1): 0, (1, 2): 0.001 + NOISE, (2, 1): 1 + NOISE, (2, 2): 0.002 + NOISE}
    for (T, lr), loss in behind.items():
        columns = {"heldout_loss": np.arange(1, 6) + loss}
        write_run(tmp_path / f"{T}{lr}", columns, T=T, inner__lr=lr, repeats=5)
    [outcome] = findings_of(tmp_path, "outcome")
    assert outcome.numbers["ties"] == ["T = 1, inner.lr = 2", "T = 2, inner.lr = 2"]
    assert all(job in outcome.detail for job in outcome.numbers["ties"])
    shown = tables.titled_results(Sweep(tmp_path))["held-out loss"]
    assert shown[0] == str(outcome.numbers["heldout_loss"])


@pytest.mark.parametrize(("others", "named"), [("tsgd", ["PBGD"]), ("bome", [])])
def test_a_lead_says_which_solvers_train_on_the_validation_samples(tmp_path, others, named):
    for solver, loss in ("pbgd", 0), (others, 1 + NOISE[:3]):
        summary = {"y_meets_val": solver != "tsgd"}
        write_run(tmp_path / solver, {"test_loss": loss}, summary, solver=solver)
    [ranking], [contrast] = (findings_of(tmp_path, kind) for kind in ("ranking", "contrast"))
    assert ranking.numbers["trained_on_val"] == named
    for finding in ranking, contrast:
        assert bool(re.search("PBGD[^.]*validation samples", finding.detail)) == bool(named)


def test_earlier_formats_are_told_which_solvers_trained_on_the_validation_samples():
    stored = summary_of(ROOT / "tests/fixtures/format2/saba")
    for name, meets in ("pbgd.PBGD", True), ("saba.SABA", False):
        stored["config"]["solver"]["_target_"] = f"bistable.solvers.{name}"
        assert migrate_summary(stored)["y_meets_val"] == meets


def test_a_solver_with_a_diverged_repeat_is_not_ranked(tmp_path):
    for i, solver in enumerate(SOLVERS[:3]):
        columns = {"test_loss": i + NOISE[:3], "diverged": [0, 0, i == 0]}
        write_run(tmp_path / solver, columns, solver=solver)
    [ranking] = findings_of(tmp_path, "ranking")
    assert ranking.numbers["best"] == "SOBA"
    assert ranking.numbers["unranked"] == {"TSGD": "1 of 3 diverged"}


@pytest.mark.slow
def test_a_setting_that_a_solver_ignores_is_not_its_own(bistable):
    given = [*SMALL, "logger=none", "K=4", "eval_every=1", "hydra.sweep.dir=out"]
    outcome = bistable("-m", "solver=tsgd,soba", "T=1,2", *given)
    results, compared = pd.read_csv("out/results.csv"), pd.read_csv("out/comparisons.csv")
    assert results["T"].fillna(0).tolist() == [1, 2, 0, 0]
    assert set(zip(compared["key"], compared["at"], strict=True)) == {
        ("T", "TSGD"),
        ("solver", "T = 1"),
        ("solver", "T = 2"),
    }
    said = outcome.out + Path("out/report.html").read_text(encoding="utf-8")
    assert "at TSGD" in said and not re.search("SOBA, T =|at SOBA|T is [12] for", said)
    [unlike] = findings_of("out", "unlike_solvers")
    assert unlike.numbers["keys"][:2] == ["inner.lr", "outer.lr"] and unlike.text in outcome.out
    assert len(Sweep("out", warn=print).runs) == 3


@pytest.mark.slow
@pytest.mark.parametrize("solver", [*SOLVERS[1:], "sgd", "exact"])
def test_earlier_formats_are_told_what_their_solvers_ignored(bistable, solver):
    small = [each for each in SMALL if "model" not in each]
    bistable(f"solver={solver}", "model=linear", *small, "K=1", "logger=none", "hydra.run.dir=a")
    summary = summary_of("a")
    listed = IGNORED_BY[summary["config"]["solver"]["_target_"].split(".")[-1]].split()
    of_format_4 = {"inner.nesterov", "inner.clip"}
    ignored = set(summary["ignored"]) - of_format_4
    assert set(listed) <= ignored <= {*listed, "inner.betas", "inner.eps"}


@pytest.mark.slow
def test_the_table_has_names_the_best_in_bold_and_seconds(tmp_path, no_figures):
    field(tmp_path)
    write_report(tmp_path)
    rows = {r.split(" &")[0]: r for r in (tmp_path / "results.tex").read_text().splitlines()}
    assert {"stocBiO", "AmIGO", "random search"} <= rows.keys()
    assert r"$\mathbf{3.0} \pm 2.0$" in rows["PBGD"] and r"\mathbf{3" not in rows["BOME"]
    assert r"\mathbf{0.590}" in rows["random search"]  # the highest AUROC
    assert rows["solver"].endswith(r"& seconds \\") and rows["TSGD"].endswith(r"& 12.3 \\")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"inner__lr": [0.03, 0.3], "outer__lr": [10000, 100]}, []),
        ({}, ["--panels", ",".join([*noisy(0), "auroc", "beta_l1"])]),
        ({f"key_{i}": ["WM" * 11 + "_&", "50% $x^$ \\"] for i in range(5)}, []),
    ],
    ids=["tuned", "all metrics", "wide keys"],
)
def test_the_table_compiles_and_fits_the_text_width(report, settings, options):
    field(Path("out"), **settings)
    assert report("out", *options).code == 0
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        r"\setbox0=\hbox{\input{out/results.tex}}\typeout{WIDTH \the\wd0}\box0\end{document}"
    )
    log = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True).stdout
    assert b"Output written" in log and b"Missing character" not in Path("paper.log").read_bytes()
    assert 250 < float(re.search(rb"WIDTH ([\d.]+)pt", log)[1]) <= 6.75 * 72.27
