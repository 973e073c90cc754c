import json
import os
import re
import shutil
import subprocess

import pandas as pd
import pytest
from support import ROOT, summary_of

from bistable import load_run
from bistable.report import dashboard, verdicts
from bistable.report.series import series
from bistable.report.sweep import Sweep
from bistable.runs.reading import find_runs

HTML = "</script><img src=x onerror=document.title='injected'>"


def write_run(folder, swap_gap, diverged=(0, 0, 0), status="finished", **settings):
    """A run folder whose last evaluation has these gaps."""
    summary = summary_of(ROOT / "tests/fixtures/format1")
    summary["config"] |= {"repeats": 3} | settings
    K = summary["config"]["K"]
    summary |= {"status": status, "K": K, "overrides": [f"{k}={v}" for k, v in settings.items()]}
    folder.mkdir()
    (folder / "summary.json").write_text(json.dumps(summary))
    rows = {"k": K, "repeat": range(3), "val_loss": 1, "swap_gap": swap_gap, "diverged": diverged}
    pd.DataFrame(rows).to_csv(folder / "metrics.csv", index=False)


def test_claims_compare_the_ends_in_pairs(tmp_path):
    """Repeats differ far more than the jobs do, so only paired differences decide."""
    changes = {
        (1, 10): [0, 0, 0],
        (1, 20): [9, 9, 9],
        (1, 40): [1, -1, 0.5],
        (4, 10): [-3, -3.1, -3.2],
        (4, 40): [2, 2.1, 2.2],
    }
    for (T, K), change in changes.items():
        write_run(tmp_path / f"{T}-{K}", pd.Series([0, 100, 200]) + change, T=T, K=K)
    found = {
        v.comparison: (v.verdict, v.headline) for v in verdicts.claims(Sweep(find_runs(tmp_path)))
    }
    assert found == {
        "K = 10 to 40 at T = 1": ("inconclusive", False),
        "K = 10 to 40 at T = 4": ("supported", True),
        "T = 1 to 4 at K = 10": ("contradicted", False),
        "T = 1 to 4 at K = 40": ("inconclusive", True),
    }


def test_a_gap_that_falls_with_m1_supports_the_claim(tmp_path):
    for m1, gap in ((10, [5, 5.1, 5.2]), (90, [1, 1, 1])):
        write_run(tmp_path / str(m1), gap, data={"n_val": m1})
    [verdict] = verdicts.claims(Sweep(find_runs(tmp_path)))
    assert (verdict.claim, verdict.verdict) == ("The gap shrinks with m₁", "supported")


def test_diverged_and_unfinished_jobs_are_shown_as_such(report, tmp_path):
    write_run(tmp_path / "a", [1, 1e9, 3], diverged=[0, 1, 0], T=1)
    write_run(tmp_path / "b", [1, 2, 3], status="running", T=2)
    outcome = report(tmp_path)
    assert "1 of 3 diverged" in outcome.out and "interrupted" in outcome.out
    table = pd.read_csv(tmp_path / "results.csv")
    assert table[["T", "swap_gap", "repeats_used", "repeats_diverged"]].to_numpy().tolist() == [
        [1, 2, 2, 1],
        [2, 2, 3, 0],
    ]
    assert (
        next(series(Sweep(find_runs(tmp_path)), "k", "swap_gap")).label == "T = 1 (1 of 3 diverged)"
    )
    assert load_run(tmp_path).groupby("T")["swap_gap"].max().tolist() == [1e9, 3]


@pytest.fixture
def page(report, tmp_path):
    for i, text in enumerate([HTML, "=1+1 $x^$ [bold]"]):
        write_run(tmp_path / str(i), [1, 2, 3 + i], note=text)
    assert "=1+1 $x^$ [bold]" in report(tmp_path).out
    return tmp_path / "report.html"


def test_users_text_stays_text(page):
    assert HTML not in page.read_text() and "&lt;/script&gt;&lt;img" in page.read_text()
    assert pd.read_csv(page.with_name("results.csv"))["note"][1].startswith("'=1+1")
    assert not re.search(
        r"<(script|link|img)[^>]* (src|href)=\"(?!data:)", page.read_text().split("<script>")[0]
    )


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_draws_its_curves_in_a_browser(page, tmp_path):
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync"
    sandbox = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [
        "chromium",
        *flags.split(),
        *sandbox,
        f"--user-data-dir={tmp_path}/browser",
        "--dump-dom",
        page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert "<title>injected" not in dom
    assert len(re.findall(r'<text class="legendtext"', dom)) == 2


def test_workspace_plots_the_gaps_against_k_by_T(report, page):
    workspace = dashboard.workspace(Sweep(find_runs(page.parent)), "group", "team")
    [panel] = workspace.sections[0].panels
    assert (panel.title, workspace.settings.x_axis) == ("swap_gap", "k")
    assert [key.name for key in workspace.runset_settings.groupby] == ["T", "note"]
    assert "swap_gap" in workspace._to_model().model_dump_json()
    outcome = report(page.parent, "--wandb")
    assert outcome.code == 1 and "W&B is offline here" in outcome.err


def test_a_folder_without_runs_is_refused(report, tmp_path):
    assert "holds no runs" in report(tmp_path).err
    assert "is not a folder" in report(tmp_path / "missing").err
