from pathlib import Path

import pandas as pd
import pytest

from bistable import InputError, Sweep
from bistable.runs.finding import find_runs
from tests.stored_runs import noisy, write_run


def test_several_folders_make_one_report(report, unrendered, tmp_path):
    write_run(tmp_path / "a/job", noisy(0), solver="tsgd")
    write_run(tmp_path / "b/job", noisy(1), solver="ud", figure="curves")
    assert "Add --out DIR" in report("a", "b").err
    outcome = report("a", "b", "a/job", "--out", "both")
    assert "UD against TSGD" in outcome.out
    assert pd.read_csv("both/results.csv")["job"].tolist() == ["a/job", "b/job"]
    assert [path.name for path in Path().rglob("*.png")] == ["curves.png"]


@pytest.mark.slow
def test_runs_of_one_config_go_by_their_folders(tabulate, tmp_path):
    for name in "before", "after":
        write_run(tmp_path / name, noisy(len(name)))
    outcome = tabulate("before", "after", "--out", "both")
    assert "folder = after against folder = before" in outcome.out


def test_links_are_followed_once_and_never_upwards(tmp_path):
    for name in "elsewhere/run", "elsewhere/sweep/job", "mine/own", "beside":
        write_run(tmp_path / name)
    links = {"run": "elsewhere/run", "sweep": "elsewhere/sweep", "latest": "mine/own"}
    for name, target in (links | {"up": ".", "loop": "mine", "dangling": "gone"}).items():
        (tmp_path / "mine" / name).symlink_to(tmp_path / target)
    assert [run.name for run in find_runs(tmp_path / "mine")] == ["own", "run", "sweep/job"]


@pytest.mark.parametrize("text", ['{"accuracy": 0.9}', "[1]", '{"format": 7}', "no JSON"])
def test_a_strangers_summary_is_skipped(tmp_path, text):
    write_run(tmp_path / "job")
    for folder in tmp_path, tmp_path / "tool", tmp_path / "job/tool":
        folder.mkdir(exist_ok=True)
        (folder / "summary.json").write_text(text)
    assert [run.name for run in find_runs(tmp_path)] == ["job"]


def test_a_damaged_summary_of_ours_is_not_skipped(report, tmp_path):
    for name in "ab":
        write_run(tmp_path / name)
    Path("b/summary.json").write_text(Path("b/summary.json").read_text()[:99])
    assert "summary.json is damaged" in report(".").err


@pytest.mark.parametrize(
    "arguments, said",
    [
        ("--panels val_loss,swapgap", "Did you mean 'swap_gap'"),
        ("--x seconds", "No job has its seconds"),
        ("--out a/metrics.csv", "is a file"),
        ("--figure nothing", "cannot be loaded"),
    ],
)
def test_bad_options_are_explained(report, tmp_path, arguments, said):
    write_run(tmp_path / "a", noisy(0))
    outcome = report("a", *arguments.split())
    assert outcome.code == 1 and said in outcome.err
    assert not Path("a/report.html").exists()


def test_a_sweep_opens_any_folder_as_its_report_does(tmp_path):
    for T, seed in (1, 0), (1, 1), (2, 0), (2, 1):
        write_run(
            tmp_path / f"runs/{T}-{seed}", {"test_loss": T + seed}, T=T, seed=seed, pool="seed"
        )
    sweep = Sweep(str(tmp_path / "runs"))
    assert repr(sweep) == "<Sweep of 2 jobs over T>"
    results = sweep.results()[["T", "repeats_used", "test_loss"]]
    assert results.to_numpy().tolist() == [[1, 6, 1.5], [2, 6, 2.5]]
    assert set(Sweep(tmp_path / "runs/2-1").table()["test_loss"]) == {3}
    with pytest.raises(InputError, match="is not a folder"):
        Sweep("missing")
