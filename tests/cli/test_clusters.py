"""Launchers whose workers run elsewhere, and Ray on two nodes that have loopback alone."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from bistable.cli.sweep import launchers
from tests.support import BISTABLE, TINY, isolated, mentions, metrics_by_job

SWEEP = ["-m", *TINY, "T=1,2,3", "K=2", "threads=1"]


def test_a_launcher_without_a_sweep_warns(bistable):
    run = [*TINY, "T=1", "K=1"]
    assert mentions(bistable(*run, "hydra/launcher=slurm").err, "hydra/launcher=slurm", "-m")
    assert "without -m" not in bistable(*run).err


@pytest.mark.slow
@pytest.mark.parametrize("sweeper", ["grid", "basic"])
def test_jobs_find_the_sweep_from_another_working_folder(bistable, monkeypatch, sweeper):
    from hydra._internal.core_plugins import basic_launcher

    def elsewhere(run_job=basic_launcher.run_job, **options):
        with monkeypatch.context() as patch:
            patch.chdir("worker")
            return run_job(**options)

    Path("worker").mkdir()
    monkeypatch.setattr(basic_launcher, "run_job", elsewhere)
    bistable(*SWEEP, f"hydra/sweeper={sweeper}", "hydra.sweep.dir=out")
    assert len(metrics_by_job("out")) == 3 and not list(Path("worker").iterdir())


@pytest.mark.parametrize(
    ("device", "given", "asked"), [("cpu", None, None), ("cuda", None, 1), ("cuda:0", 0.5, 0.5)]
)
def test_a_job_on_a_gpu_asks_ray_for_one(device, given, asked):
    settings = OmegaConf.create({"ray": {"remote": {"num_gpus": given}}})
    launchers.ask_for_gpus(settings, ["cpu", device])
    assert settings.ray.remote.num_gpus == asked


# On a busy machine a node may miss Ray's fixed deadline for starting, so the second tries again.
TWO_NODES = """
    set -e
    {ray} get-auth-token --generate > /dev/null
    options="--node-ip-address=127.0.0.1 --num-cpus=1 --num-gpus=1 --object-store-memory=80000000"
    (cd first && {ray} start --head --port=6399 --include-dashboard=false --no-monitor $options)
    join() {{ (cd second && {ray} start --address=127.0.0.1:6399 $options); }}
    join || join || join
    "$@"
"""
WITNESS = """
import os, time
from pathlib import Path
def note(solver):
    Path("gpus").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
    while len(list(Path("..").glob("*/gpus"))) < 2:  # so that each node gets a job
        time.sleep(0.1)
    return {}
"""


@pytest.mark.slow
def test_a_sweep_on_two_ray_nodes(bistable, module, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_ray_launcher")  # not on Python 3.14
    module("witness", WITNESS)
    for node in ("first", "second"):
        Path(node).mkdir()
    ray = shlex.join([sys.executable, "-m", "ray.scripts.scripts"])
    launch = [BISTABLE, *SWEEP, "+measurements.m._target_=witness.note", "hydra.sweep.dir=out"]
    launch += ["hydra/launcher=ray_cluster", "hydra.launcher.ray.remote.num_gpus=1"]
    launch += ["hydra.launcher.ray.init.address=127.0.0.1:6399"]
    command = isolated(["sh", "-c", TWO_NODES.format(ray=ray), "sh", *launch])
    env = os.environ | {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    for node in ("first", "second"):
        assert {path.name: path.read_text() for path in Path(node).iterdir()} == {"gpus": "0"}
    bistable(*SWEEP, "hydra.sweep.dir=basic")
    assert metrics_by_job("out") == metrics_by_job("basic")
