"""Which keys a report takes for axes, which it shows, and what it calls its columns."""

from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

import bistable as package
from bistable import MLP, Level, Replicas, Split, Sweep, load_run
from bistable.report import tables
from bistable.runs.finding import find_runs
from bistable.runs.reading import option_of
from tests.stored_runs import findings_of, noisy, write_run
from tests.support import ROOT, TINY


@pytest.mark.slow
def test_the_logger_is_no_axis_and_the_step_size_is(tabulate, tmp_path):
    write_run(tmp_path / "a", noisy(0), logger="wandb")
    write_run(tmp_path / "b", noisy(1), logger="none", trainer="debug", threads=3, inner__lr=0.5)
    printed = tabulate("a", "b", "--out", "both").out
    assert "inner.lr" in printed and "wandb" not in printed
    assert list(pd.read_csv("both/results.csv"))[:3] == ["job", "inner.lr", "status"]
    assert set(pd.read_csv("both/comparisons.csv")["key"]) == {"inner.lr"}


def test_jobs_that_differ_in_nothing_that_counts_go_by_their_names(tmp_path):
    for logger in "csv", "none":
        write_run(tmp_path / logger, noisy(0), logger=logger)
    runs = find_runs(tmp_path)
    for run in runs:
        run.origin = "one sweep"
    sweep = Sweep(runs)
    assert sweep.keys == []
    assert tables.readable_results(sweep, ["gap"])["job"].tolist() == ["csv", "none"]


@pytest.mark.slow
def test_every_key_that_differs_is_shown(tabulate, tmp_path):
    """Neither run asked for its keys, as when a file or a default has changed."""
    write_run(tmp_path / "a", noisy(0), {"overrides": []})
    changed = {"inner__lr": 0.5, "outer__lr": 0.25, "data__noise": 0.125}
    write_run(tmp_path / "b", noisy(1), {"overrides": []}, **changed)
    printed, table = tabulate(".").out, pd.read_csv("results.csv")
    assert table.loc[1, ["inner.lr", "outer.lr", "data.noise"]].tolist() == [0.5, 0.25, 0.125]
    for text in printed, Path("results.tex").read_text(), Path("report.html").read_text():
        assert all(key in text for key in ("inner.lr", "outer.lr", "data.noise"))


@pytest.mark.slow
def test_a_key_that_goes_with_a_choice_is_shown_but_is_no_axis(tabulate, tmp_path):
    write_run(tmp_path / "a", noisy(0), {"overrides": ["solver=tsgd"]}, solver="tsgd")
    write_run(tmp_path / "b", noisy(1), {"overrides": ["solver=ud"]}, solver="ud", data__noise=0.1)
    assert Sweep(tmp_path).keys == ["solver"]
    [further] = findings_of(tmp_path, "further_keys")
    assert further.numbers["keys"] == ["data.noise"] and further.text in tabulate(".").out
    assert pd.read_csv("results.csv")["data.noise"][1] == 0.1


@pytest.mark.parametrize("group", ["solver", "problem", "hypergradient", "optimizer"])
def test_each_class_goes_by_the_name_of_its_option(group):
    for path in (ROOT / "conf" / group).glob("*.yaml"):
        option = yaml.safe_load(path.read_text(encoding="utf-8"))
        assert option_of(option.get(group, option)["_target_"]) == path.stem


@pytest.mark.parametrize(
    ("overrides", "kind", "options"),
    [
        ("T=2", "TSGD", {"T": 2}),
        pytest.param(
            "solver=ud T=2 hypergradient=truncated optimizer=adam",
            "UD",
            {"T": 2, "hypergradient": package.Truncated(4), "optimizer": torch.optim.Adam},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "solver=soba inner.schedule=constant outer.schedule=constant",
            "SOBA",
            {},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_one_job_from_both_interfaces_has_no_false_axis(bistable, overrides, kind, options):
    sizes = "inner.lr=0.01 outer.lr=5 inner.batch_size=8 outer.batch_size=8"
    bistable(*TINY, *f"K=1 {overrides} {sizes} hydra.run.dir=command".split())
    for folder, lr in ("python", 0.01), ("other", 0.02):
        split = Split(n_train=60, n_val=40, n_test=30, noise=0.5)
        data = Replicas(package.mnist10k(), split, repeats=2, swap=True)
        problem = package.Reweighting(partial(MLP, hidden=[8]))
        levels = {"inner": Level(lr=lr), "outer": Level(lr=5.0)}
        package.run(getattr(package, kind)(problem, data, **levels, **options), folder, K=1)
    same = Sweep(find_runs(Path("command"), Path("python")))
    assert (same.keys, same.further_keys) == (["folder"], [])
    assert same.results()["val_loss"].nunique() == 1
    other = Sweep(find_runs(Path("command"), Path("other")))
    assert (other.keys, other.further_keys) == (["inner.lr"], [])


def test_no_column_takes_the_place_of_another(tmp_path):
    clashing = ("share_web", "share_web_interval", "status", "repeats_used", "note")
    for i, note in enumerate("ab"):
        columns = {name: [10 * j, 10 * j + 1, 10 * j + 2] for j, name in enumerate(clashing)}
        summary = {"data": {"groups": ["web", "web_interval"]}}
        write_run(tmp_path / note, noisy(i) | columns, summary, note=note)
    said = []
    sweep = Sweep(tmp_path, warn=said.append)
    row = sweep.results().iloc[0]
    assert row[["status", "repeats_used", "note"]].tolist() == ["finished", 3, "a"]
    means = ["share_web", "share_web_interval", "status_", "repeats_used_", "note_"]
    assert row[means].tolist() == [1, 11, 21, 31, 41]
    assert row["share_web_interval_"] == row["share_web_interval_interval"] == row["note_interval"]
    assert len(said) == 4 and any("share_web_interval_" in text for text in said)
    assert load_run(tmp_path).loc[0, ["note", "note_"]].tolist() == ["a", 40]
    readable = tables.readable_results(sweep, ["note"])
    assert readable.loc[0].tolist() == ["a", "41.0 ± 2.5"]
