import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from bistable import Sweep, list_runs
from bistable.runs.files import exclusive
from bistable.runs.summary import Manifest, PlannedJob
from tests.stored_runs import write_run
from tests.support import ROOT, TINY, summary_of

FIXTURES = ROOT / "tests/fixtures"


def listed(folder):
    table = list_runs(folder)
    return table.set_axis([Path(path).relative_to(folder).as_posix() for path in table["folder"]])


def write_job(folder, summary=None, **losses):
    """A job whose folder's name has its settings, with these means of 3 repeats."""
    settings = dict(part.split("=") for part in folder.name.split(",") if "=" in part)
    results = {name: {"mean": mean, "interval": 0.1, "n": 3} for name, mean in losses.items()}
    write_run(folder, summary={"results": results} | (summary or {}), **settings)


def write_sweep(folder, command="bistable -m", **jobs):
    Manifest(id="id", group="group", command=command, jobs=jobs).write(folder)


def test_the_folders_of_all_releases_are_listed_as_their_reports_have_them():
    table = listed(FIXTURES)
    tops = {path.parent for path in FIXTURES.glob("*/*/s*.json")} | {FIXTURES / "format1"}
    assert set(map(Path, table["folder"])) == tops and "damaged" not in set(table["status"])
    for name in ("format1", "format2/python", "format3/table", "format3/sweep", "released/sweep"):
        row, jobs = table.loc[name], Sweep(FIXTURES / name, warn=lambda _: None).runs
        [job] = [job for job in jobs if row["job"] in ("", job.name)]
        result = job.results[row["metric"]]
        assert (row["mean"], row["interval"]) == pytest.approx((result.mean, result.interval))
    sweep = table.loc["released/sweep"]
    assert (sweep["kind"], sweep["status"]) == ("sweep", "interrupted")
    assert sweep["swept"] == "T=1,2 K=3,6" and "T=1,2" not in sweep["asked"]
    assert "data.noise=0.3" in sweep["asked"] and sweep["progress"].startswith("2 of 4")
    assert table.loc["format3/tuned", "progress"].startswith("1 of 2 candidates")
    assert table.loc["released/cleaning", "headline"].startswith("77 of 600")
    assert "known fault" in table.loc["format2/weight_net", "headline"]


def test_the_best_job_is_picked_without_the_test_set_and_among_whole_jobs(tmp_path):
    write_job(tmp_path / "T=1", val_loss=0.1, heldout_loss=0.6, test_loss=0.2)
    write_job(tmp_path / "T=2", val_loss=0.4, heldout_loss=0.5, test_loss=0.7)
    best = {"val_loss": 0, "heldout_loss": 0, "test_loss": 0}
    write_job(tmp_path / "T=3", {"status": "interrupted"}, **best)
    write_job(tmp_path / "T=4", {"diverged_repeats": [1]}, **best)
    write_sweep(tmp_path)
    [row] = list_runs(tmp_path).itertuples()
    assert (row.job, row.metric, row.mean) == ("T=2", "test_loss", pytest.approx(0.7))


def test_pooled_seeds_count_as_one_job_and_other_data_are_not_ranked(tmp_path):
    for name, loss in {"T=1,seed=0": 1, "T=1,seed=1": 5, "T=2,seed=0": 2, "T=2,seed=1": 3}.items():
        write_job(tmp_path / "pooled" / f"{name},pool=seed", val_loss=loss)
    for seed in "01":
        write_job(tmp_path / "unlike" / f"seed={seed}", {"fingerprint": seed}, val_loss=1)
    write_sweep(tmp_path / "pooled")
    write_sweep(tmp_path / "unlike")
    table = listed(tmp_path)
    assert table.loc["pooled", ["job", "mean"]].tolist() == ["T=2,pool=seed", 2.5]
    assert pd.isna(table.loc["unlike", "mean"]) and table.loc["unlike", "status"] == "finished"


def test_a_diverged_repeat_counts_against_all_seeds_of_its_job(tmp_path):
    write_job(tmp_path / "T=1,seed=0,pool=seed", val_loss=1)
    write_job(tmp_path / "T=1,seed=1,pool=seed", {"diverged_repeats": [1]}, val_loss=1)
    write_job(tmp_path / "T=2,seed=0,pool=seed", val_loss=2)
    write_sweep(tmp_path)
    assert list_runs(tmp_path)["job"].tolist() == ["T=2,pool=seed"]


def test_each_state_is_told_and_the_oldest_folder_comes_first(tmp_path):
    states = {"live": "running", "killed": "running", "lost": "diverged", "broken": "failed"}
    for day, (name, status) in enumerate(states.items(), 1):
        write_job(tmp_path / name, {"status": status, "k": 4, "error": "no memory\nat all"})
        os.utime(tmp_path / name / "summary.json", (day * 86400,) * 2)
    config = summary_of(tmp_path / "live")["config"]
    write_sweep(tmp_path / "sweep", job=PlannedJob(config=config, number=0, error="no GPU"))
    with exclusive(tmp_path / "live"):
        table = listed(tmp_path)
    assert table.index.tolist() == [*states, "sweep"]
    assert table["status"].tolist() == ["running", "interrupted", "diverged", "failed", "failed"]
    assert table["headline"].tolist()[-2:] == ["no memory", "no GPU"]
    assert "4 of 10" in table.loc["killed", "progress"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[: len(text) // 2],
        lambda text: "[" * 100_000,
        lambda text: json.dumps(json.loads(text) | {"format": 99}),
        lambda text: json.dumps(json.loads(text) | {"config": 3, "jobs": 3}),
    ],
)
def test_a_damaged_folder_has_a_line_and_hides_no_other(tmp_path, damage):
    for name in ("run", "whole", "job/T=1", "job/T=2", "plan/T=1"):
        write_job(tmp_path / name, val_loss=1)
    for name in ("job", "plan"):
        write_sweep(tmp_path / name)
    for name in ("run/summary.json", "job/T=1/summary.json", "plan/sweep.json"):
        (tmp_path / name).write_text(damage((tmp_path / name).read_text()))
    table = listed(tmp_path)
    damaged = dict.fromkeys(("run", "job", "plan"), "damaged")
    assert table["status"].to_dict() == damaged | {"whole": "finished"}
    assert str(tmp_path / "run") in table.loc["run", "headline"]
    assert table.loc["job", ["job", "mean"]].tolist() == ["T=2", 1]


def test_other_programs_files_and_circles_of_links_are_passed_over(tmp_path):
    write_job(tmp_path / "theirs" / "run", val_loss=1)
    write_job(tmp_path / "theirs" / "run" / "inside", val_loss=1)
    for name in ("summary.json", "sweep.json"):
        (tmp_path / "theirs" / name).write_text('{"accuracy": 1}')
    (tmp_path / "theirs" / "circle").symlink_to(tmp_path)
    assert sorted(listed(tmp_path).index) == ["theirs/run", "theirs/run/inside"]
    assert len(list_runs(tmp_path, tmp_path / "theirs")) == 2


def test_hostile_text_stays_text_on_one_line(report, tmp_path):
    text = "[red]\x1b[2J\u202e\n$(ls)"
    summary = {"status": "failed", "error": text, "command": f"bistable 'note={text}'"}
    write_job(tmp_path / "outputs" / text, summary)
    write_job(tmp_path / "outputs" / os.fsdecode(b"caf\xe9"), val_loss=1)
    outcome = report("--list")
    _, *lines = outcome.out.splitlines()
    assert outcome.code == 0 and len(lines) == 2 and "\x1b" not in outcome.out
    assert outcome.out.count(r"[red]\x1b[2J\u202e") == 3
    assert f"note={text}" in list_runs()["asked"].tolist()


def test_a_list_that_cannot_be_made_says_why(report, tmp_path):
    for arguments, word in [(["missing"], "missing"), (["."], "no runs"), (["--send"], "--send")]:
        outcome = report("--list", *arguments)
        assert outcome.code == 1 and word in outcome.err
    assert list_runs(tmp_path).empty and not list(tmp_path.iterdir())


def test_the_command_imports_nothing_slow_even_for_a_lost_summary(tmp_path):
    for name in ("lost", "empty", "whole"):
        shutil.copytree(FIXTURES / "released/cleaning", tmp_path / name)
    (tmp_path / "lost/summary.json").unlink()
    (tmp_path / "empty/summary.json").write_text("")
    script = "import sys; from bistable.cli.report import main; main(); print(*sys.modules)"
    shutil.copytree(FIXTURES / "format1", tmp_path / "with a ±")
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii:surrogateescape"}
    command = [sys.executable, "-c", script, "--list", tmp_path]
    printed = subprocess.check_output(command, text=True, env=ascii_only)
    _, *lines, modules = printed.splitlines()
    assert sorted("  damaged  " in line for line in lines) == [False, False, True, True]
    assert not {"torch", "numpy", "hydra"} & set(modules.split())


@pytest.mark.slow
def test_a_tuned_sweep_has_one_line_with_its_winners(bistable):
    swept = ["T=1,2", "inner.lr=0.01,0.1", "tune=[inner.lr]", "K=2", "hydra.sweep.dir=out"]
    bistable("-m", *TINY, *swept)
    [row] = list_runs("out").itertuples()
    results = Sweep("out").results().sort_values("heldout_loss").iloc[0]
    assert (row.status, row.swept, row.job) == ("finished", "T=1,2", results["job"])
    assert row.progress.startswith("2 of 2") and "inner.lr=0.01,0.1" in row.asked
    assert row.mean == pytest.approx(results["test_loss"])
