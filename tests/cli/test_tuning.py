import subprocess
from pathlib import Path

import pandas as pd
import pytest

import bistable as package
from bistable.cli.sweep.tuning import choose
from bistable.core.signals import STOP, STOP_FILE
from bistable.runs.tuning import Candidate
from bistable.solvers.soba import SOBA
from tests.stored_runs import findings_of, shows
from tests.support import BISTABLE, isolated, mentions, metrics_by_job, summary_of

DATA = ["data=logistic", "data.n_train=40", "data.n_val=20", "data.n_test=20", "model=linear"]
BASE = [*DATA, "K=4", "repeats=2", "logger=none", "report=false", "threads=1"]
ONE = ["-m", *BASE, "solver=soba", "tune=[inner.lr]", "hydra.sweep.dir=out"]
MINE = """
from bistable import SOBA

class Mine(SOBA):
    name = "Mine"
"""


@pytest.mark.slow
def test_each_solver_runs_at_its_least_held_out_loss_on_fresh_seeds(bistable, report, module):
    module("mine", MINE)
    solvers = ["solver=soba", "solver._target_=mine.Mine,bistable.PBGD", "swap=false"]
    grid = ["inner.lr=0.01,0.5,1e9", "tune=[inner.lr]", "tuning.repeats=3", "seed=0,1", "pool=seed"]
    said = bistable("-m", *BASE, *solvers, *grid, "hydra.sweep.dir=out").out
    [tuning] = findings_of("out", "tuning")
    assert tuning.numbers == {"candidates": 6, "diverged": 2, "failed": 0}
    assert shows(said, tuning) and not findings_of("out", "grid_edge")

    tried = pd.read_csv("out/tuning.csv")
    assert len(tried) == 6 and not [name for name in tried if "test" in name]
    assert list(tried["status"]) == ["finished", "finished", "diverged"] * 2
    for row in tried.dropna(subset="heldout_loss").itertuples():
        metrics = pd.read_csv(f"out/tuning/{row.job}/metrics.csv").query("k == 4")
        assert len(metrics) == 3
        assert row.heldout_loss == pytest.approx(metrics["heldout_loss"].mean())
    least = tried.loc[tried.groupby("solver._target_", sort=False)["heldout_loss"].idxmin()]
    assert list(least.index) == list(tried.query("winner").index)

    assert report("out", "--panels", "test_loss").code == 0
    results = pd.read_csv("out/results.csv")
    assert list(results["inner.lr"]) == list(least["inner.lr"])
    assert list(results["repeats_used"]) == [4, 4] and "swap_gap" not in results
    assert set(pd.read_csv("out/comparisons.csv")["key"]) == {"solver"}
    seeds = [
        {summary_of(path.parent)["config"]["seed"] for path in Path(top).glob("*/summary.json")}
        for top in ("out", "out/tuning")
    ]
    assert seeds[0] == {0, 1} and not seeds[0] & seeds[1]


@pytest.mark.slow
def test_it_resumes_and_a_wider_grid_replaces_the_winner(bistable, monkeypatch):
    taken, step = [], SOBA.training_step

    def counted(self, k):
        if len(self.data) > 1:  # not the rehearsal with one replica
            taken.append(self.inner.lr)
            if len(taken) in (6, 10):  # in the second candidate, and in the winner
                STOP.file.touch()
        step(self, k)

    monkeypatch.setattr(SOBA, "training_step", counted)
    for _ in range(2):
        stopped = bistable(*ONE, "inner.lr=0.001,0.01", fails=True)
        assert stopped.err.endswith("bistable --resume out\n")
        assert not list(Path("out").rglob(STOP_FILE))
    said = bistable(*ONE, "inner.lr=0.001,0.01").out
    [edge] = findings_of("out", "grid_edge")
    assert edge.numbers == {"on_edge": 1, "winners": 1} and shows(said, edge)
    assert mentions(edge.detail, "highest", "inner.lr", "0.01")
    assert taken == [0.001] * 4 + [0.01] * 8

    bistable(*ONE, "inner.lr=0.001,0.01,0.1")
    assert taken[12:] == [0.1] * 8
    for folder in ("out", "."):
        assert list(package.Sweep(folder).results()["inner.lr"]) == [0.1]
    bistable(*BASE, "solver=soba", "inner.lr=0.1", "hydra.run.dir=plain")
    assert Path("plain/metrics.csv").read_text() == metrics_by_job("out")["inner.lr=0.1"]
    untuned = [each for each in ONE if not each.startswith("tune")]
    said = bistable(*untuned, "inner.lr=0.001,0.01,0.1", fails=True).err
    assert mentions(said, "tuned", "bistable --resume out")


@pytest.mark.slow
def test_in_python_a_setting_without_a_winner_fails_alone(tmp_path):
    grid = ["solver=soba", "inner.lr=0.1,1e9", "outer.lr=1,2", "tune=outer.lr"]
    with pytest.raises(package.InputError, match=r"inner.lr=1000000000.0: .*diverged"):
        package.sweep([*BASE, *grid], tmp_path)
    assert list(package.Sweep(tmp_path).results()["status"]) == ["finished"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune=[inner.lr]", "Add -m"),
        ("-m inner.lr=1,2 tune=[inner.lrr]", "has no values for it"),
        ("-m inner.lr=1,2 tune=inner.lr,outer.lr", "Several keys are a list"),
        ("-m inner.lr=1,2 tune=[inner.lr] tuning.seed=1,2", "cannot be swept"),
        ("-m seed=1,2 tune=[seed]", "seed cannot be tuned"),
        ("-m inner.lr=1,2 tune=[inner.lr] seed=3,4 tuning.seed=4", "need fresh ones"),
        ("-m inner.lr=1,2 tune=[inner.lr] tuning.repeats=0", "tuning.repeats=0 is not allowed"),
        ("-m inner.lr=1,2 tune=[inner.lr] hydra/sweeper=basic", "Leave out hydra/sweeper"),
    ],
)
def test_bad_input(bistable, arguments, message):
    assert message in bistable(*arguments.split(), fails=True).err
    assert not list(Path().rglob("*.json"))


@pytest.mark.parametrize(
    ("key", "losses", "edges"),
    [
        ("lr", {1: 3, 2: 1, 3: 2}, {}),
        ("lr", {1: 3, 2: 1, 3: None}, {}),
        ("lr", {1: 1, 2: 2, 3: None}, {"lr": "lowest"}),
        ("lr", {3: 1, 2: 2, 1: 3}, {"lr": "highest"}),
        ("lr", {1: 1, 2: 1}, {}),
        ("decay", {0: 1, 0.1: 2}, {}),
        ("T", {1: 1, 4: 2}, {}),
        ("optimizer", {"adam": 1, "sgd": 2}, {}),
    ],
)
def test_an_edge_is_where_a_wider_grid_could_help(key, losses, edges):
    rivals = [
        Candidate(job="", setting={}, values={key: value, "fixed": 5}, heldout_loss=loss)
        for value, loss in losses.items()
    ]
    for each in rivals:
        each.status = "finished" if each.heldout_loss else "diverged"
    assert choose(rivals) == {}
    assert [(each.heldout_loss, each.edges) for each in rivals if each.winner] == [(1, edges)]


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local", "ray_local"])
@pytest.mark.slow
def test_every_launcher_finds_the_same_winner(bistable, tmp_path, monkeypatch, launcher):
    sweep = [*ONE[:-1], "inner.lr=0.1,1e9"]
    command = [BISTABLE, *sweep, f"hydra/launcher={launcher}", "hydra.sweep.dir=other"]
    if launcher == "ray_local":
        pytest.importorskip("hydra_plugins.hydra_ray_launcher")  # not on Python 3.14
        command = isolated(command)
        monkeypatch.setenv("HOME", str(tmp_path))
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    bistable(*sweep, "hydra.sweep.dir=basic")
    assert list(metrics_by_job("other")) == ["inner.lr=0.1"]
    assert metrics_by_job("other") == metrics_by_job("basic")
    assert Path("other/tuning.csv").read_text() == Path("basic/tuning.csv").read_text()
