import json
import os
import subprocess
import threading
from pathlib import Path
from unittest.mock import patch

import pytest

from bistable.cli.sweep import plan
from bistable.runs.files import exclusive
from bistable.runs.summary import Description
from bistable.solvers.tsgd import TSGD
from tests.support import (
    BISTABLE,
    QUIET,
    SMALL,
    TINY,
    isolated,
    mentions,
    metrics_by_job,
    summary_of,
)

SWEEP = ["-m", *TINY, "T=1,2", "K=3,8", "eval_every=2", "optimizer=adam", "threads=1"]


@pytest.fixture
def steps(monkeypatch):
    taken, step = [], TSGD.training_step

    def counted(self, k):
        if len(self.data) > 1:  # not the rehearsal with one replica
            taken.append(k)
        step(self, k)

    monkeypatch.setattr(TSGD, "training_step", counted)
    return taken


def test_sweeping_K_costs_the_largest_and_changes_nothing(bistable, steps):
    bistable("-m", *TINY, "T=2", "K=8,3,5", "eval_every=2", "optimizer=adam", "hydra.sweep.dir=all")
    assert steps == list(range(8))
    assert summary_of("all/K=8")["continued_from"] == "K=5"
    bistable(*TINY, "T=2", "K=8", "eval_every=2", "optimizer=adam", "hydra.run.dir=all/alone")
    assert steps == list(range(8)) * 2
    assert metrics_by_job("all")["K=8"] == metrics_by_job("all")["alone"]


def test_a_schedule_that_depends_on_K_starts_afresh(bistable):
    options = (
        "solver=sgd model=linear solver.rate=convex solver.radius=1 data=logistic data.n_train=20"
    )
    bistable("-m", *QUIET, *options.split(), "K=2,4", "hydra.sweep.dir=out")
    assert "continued_from" not in summary_of("out/K=4")


@pytest.mark.slow
def test_a_second_launch_skips_finished_jobs_and_adds_new_ones(bistable, steps):
    bistable("-m", *TINY, "T=1", "K=2,3", "hydra.sweep.dir=out")
    bistable("-m", *TINY, "T=1", "K=2,3,5", "hydra.sweep.dir=out")
    bistable("-m", *TINY, "T=1", "K=3", "hydra.sweep.dir=out")
    assert steps == list(range(5))
    assert sorted(metrics_by_job("out")) == ["K=2", "K=3", "K=5"]
    before = Path("out/sweep.json").read_text()
    outcome = bistable("-m", *TINY, "T=2", "K=2,3", "hydra.sweep.dir=out", fails=True)
    assert mentions(outcome.err, "T ", "1", "2")
    assert Path("out/sweep.json").read_text() == before


@pytest.mark.slow
def test_failed_jobs_do_not_cost_the_sweep(bistable):
    axes = ["solver=ssgd,tsgd", "T=0,2", "K=2"]
    outcome = bistable("-m", *SMALL, "logger=none", *axes, "hydra.sweep.dir=out", fails=True)
    assert "3 of 4" in outcome.err
    assert mentions(outcome.err, "solver=ssgd,T=2:", "SSGD", "T=1")
    assert list(metrics_by_job("out")) == ["solver=tsgd,T=2"]
    assert Path("out/figure1.png").exists()
    assert Path("out/results.csv").read_text().count("failed") == 3
    listed = json.loads(Path("out/sweep.json").read_text())["jobs"]
    assert [name for name, job in listed.items() if "error" not in job] == ["solver=tsgd,T=2"]


@pytest.mark.parametrize("sweeper", ["grid", "basic"])
def test_a_sweep_that_waited_for_a_run_leaves_its_folder_alone(bistable, sweeper):
    locked = threading.Event()

    def run():
        with exclusive(Path("out")):
            locked.set()
            waiting.wait(60)
            Path("out/summary.json").write_text("{}")

    def announced(*arguments):
        waiting.set()
        return exclusive(*arguments)

    waiting, thread = threading.Event(), threading.Thread(target=run)
    thread.start()
    locked.wait()
    with patch("bistable.cli.start.exclusive", announced):
        sweep = ["-m", *TINY, "K=1,2", f"hydra/sweeper={sweeper}", "hydra.sweep.dir=out"]
        assert mentions(bistable(*sweep, fails=True).err, "single run", "bistable --resume")
    thread.join()
    assert [path.name for path in Path("out").glob("[!.]*")] == ["summary.json"]


@pytest.mark.slow
@pytest.mark.parametrize("sweeper", ["grid", "basic"])
def test_a_key_that_only_the_swept_options_have(bistable, sweeper):
    keys = ["hypergradient=cg,neumann", "hypergradient.damping=0.5", f"hydra/sweeper={sweeper}"]
    bistable("-m", *TINY, "K=1", "T=1", *keys, "hydra.sweep.dir=out")
    configs = [summary_of(path.parent)["config"] for path in Path("out").glob("*/summary.json")]
    assert [config["hypergradient"]["damping"] for config in configs] == [0.5, 0.5]


@pytest.mark.slow
def test_a_worker_that_dies_fails_its_job_alone(tmp_path):
    (tmp_path / "fatal.py").write_text(
        "import os\nfrom bistable.models.zoo.mlp import MLP\n"
        "def net(die): return os._exit(9) if die else MLP((784,), 10, hidden=[])\n"
    )
    arguments = "-m K=2 T=1 model._target_=fatal.net +model.die=0,1 hydra.sweep.dir=out"
    arguments += " hydra/launcher=joblib"
    done = subprocess.run(
        [BISTABLE, *arguments.split(), *QUIET], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1 and mentions(done.stderr, "model.die=1:", "launcher")
    assert summary_of(tmp_path / "out/model.die=0")["status"] == "finished"


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local", "ray_local"])
@pytest.mark.slow
def test_every_launcher_gives_the_same_metrics(bistable, tmp_path, launcher):
    sweep = [a for a in SWEEP if a != "K=3,8"] + [
        "K=3" if launcher == "submitit_local" else "K=3,8"
    ]
    command, env = (
        [BISTABLE, *sweep, f"hydra/launcher={launcher}", "hydra.sweep.dir=other"],
        os.environ,
    )
    if launcher == "ray_local":
        pytest.importorskip("hydra_plugins.hydra_ray_launcher")  # not on Python 3.14
        command = isolated(command)
        env = env | {"HOME": str(tmp_path), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    bistable(*sweep, "hydra.sweep.dir=basic")
    assert len(metrics_by_job("basic")) >= 2
    assert metrics_by_job("other") == metrics_by_job("basic")


def test_slurm_config_composes(bistable):
    assert "max_num_timeout: 20" in bistable("hydra/launcher=slurm", "--cfg", "hydra").out


def test_expensive_jobs_start_first(bistable):
    bistable(*TINY, "K=1", "T=1", "hydra.run.dir=out")
    config = summary_of("out")["config"]
    jobs = [
        plan.Job(f"{T}/{K}", Description(config=config | {"T": T, "K": K}))
        for T in (1, 32)
        for K in (9, 5)
    ]
    assert [[job.name for job in wave] for wave in plan.waves(jobs)] == [
        ["32/5", "1/5"],
        ["32/9", "1/9"],
    ]


def test_the_command_line_replaces_axes_and_chooses_among_cases():
    cases = [{"solver": ["ssgd"], "T": ["1"]}, {"solver": ["tsgd", "ud"], "T": ["2", "4"]}]
    given, warnings = {"K": ["7"], "T": ["3"], "solver": ["ssgd", "ud"]}, []
    jobs = plan.expand({"K": ["5", "6"]}, cases, given, {"solver"}, warnings.append)
    assert len(warnings) == 1 and mentions(warnings[0], "`solver=ssgd T=1`", "T=1")
    assert jobs == [{"K": "7", "solver": "ssgd", "T": "1"}, {"K": "7", "solver": "ud", "T": "3"}]


def test_awkward_values_get_safe_and_distinct_folders(bistable):
    bistable(
        "-m", *TINY[:3], *QUIET, "K=1", "T=1", "model.hidden=[2],[2,2]", "hydra.sweep.dir='a b,é'"
    )
    names = list(json.loads(Path("a b,é/sweep.json").read_text())["jobs"])
    assert sorted(metrics_by_job("a b,é")) == sorted(names) and len(set(names)) == 2
