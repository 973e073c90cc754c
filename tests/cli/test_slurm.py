"""Against a real Slurm, which keeps no accounts."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from bistable import load_run
from tests.support import BISTABLE, ROOT, TINY, isolated, metrics_by_job, summary_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.getuid() or not shutil.which("slurmd"), reason="needs Slurm, and root"),
]
JOB = [*TINY, "T=2", "K=6", "threads=1", "checkpoint_every=0"]
SLURM = ["hydra/launcher=slurm", "hydra.launcher.cpus_per_task=1", "hydra.sweep.dir=out"]
FATES = """
import os, signal, subprocess, time
from pathlib import Path
from pytorch_lightning import Callback

class BySeed(Callback):
    def on_train_batch_start(self, trainer, solver, *_):
        if "SLURM_JOB_ID" not in os.environ:
            return
        seed, again = solver.data.seed, os.getenv("SLURM_RESTART_COUNT")
        with open(f"steps{seed}", "a") as file:
            print(solver.k, file=file)
        if solver.k == 3 and seed and not again:
            if seed == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            if seed == 2:
                task = "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format(**os.environ)
                subprocess.run(["scancel", task])
            time.sleep(600)
"""


def on_slurm(*command):
    node = isolated([sys.executable, ROOT / "tests/slurm_node.py", *command], as_root=True)
    done = subprocess.run(node, capture_output=True, text=True, timeout=600)
    assert not any(word in done.stderr for word in ("Traceback", "sacct", "HINT")), done.stderr
    return done


def test_a_sweep_outlives_a_kill_a_cancellation_and_a_time_limit(bistable, module):
    module("fates", FATES)
    sweep = ["-m", *JOB, "seed=0,1,2,3", "+callbacks.fate._target_=fates.BySeed"]
    limit = ["hydra.launcher.timeout_min=3", "hydra.launcher.signal_delay_s=60"]
    done = on_slurm(BISTABLE, *sweep, *SLURM, *limit)
    assert done.returncode == 1 and "2 of 4" in done.stderr, done.stderr
    said = {line.split(":")[0].strip(): line for line in done.stderr.splitlines()}
    assert "FAILED" in said["seed=1"] and "cancelled" in said["seed=2"]
    assert Path("steps3").read_text().split() == [*"0123345"]  # it went on where it was
    assert [summary_of(f"out/seed={seed}")["k"] for seed in range(4)] == [6, 3, 3, 6]
    bistable(*sweep, "hydra.sweep.dir=out")
    bistable(*sweep, "hydra.sweep.dir=whole")
    assert metrics_by_job("out") == metrics_by_job("whole")


def test_a_signal_stops_the_running_task_and_withdraws_those_that_wait(bistable):
    script = """
        "$@" & until ls out/*/metrics.csv; do sleep 0.2; done > /dev/null 2>&1
        sbatch --exclusive --nice=0 --wrap 'sleep 900' > /dev/null
        kill $!; wait $!; echo $?; squeue --noheader --name=bistable --states=PENDING
    """
    sweep = [BISTABLE, "-m", *JOB, "K=1000000", "seed=0,1,2", *SLURM]
    whole_node = ["hydra.launcher.cpus_per_task=8", "+hydra.launcher.additional_parameters.nice=99"]
    done = on_slurm("sh", "-c", script, "sh", *sweep, *whole_node)
    assert done.stdout.split() == ["143"] and "bistable --resume" in done.stderr
    [begun] = Path("out").glob("*/summary.json")
    assert summary_of(begun.parent)["status"] == "interrupted"


def test_a_refusal_by_sbatch_is_passed_on(bistable):
    done = on_slurm(BISTABLE, "-m", *JOB, "seed=0,1", *SLURM, "hydra.launcher.partition=none")
    assert done.returncode == 1 and done.stderr.count("hydra.launcher.partition") == 1
    assert "invalid partition" in done.stderr


def test_the_tasks_of_srun_and_of_the_launcher_share_one_job(bistable):
    job = [*JOB, "dtype=float64"]
    for command in (
        ["srun", "--ntasks=2", BISTABLE, *job, "hydra.run.dir=srun"],
        [BISTABLE, "-m", *job, *SLURM, "hydra.launcher.tasks_per_node=2"],
        [BISTABLE, *job, "hydra.run.dir=one"],
    ):
        done = on_slurm(*command)
        assert done.returncode == 0 and done.stdout.count("Results:") == 1, done.stderr
    for folder in "srun", next(Path("out").glob("*/summary.json")).parent:
        assert summary_of(folder)["processes"] == 2
        pd.testing.assert_frame_equal(load_run(folder), load_run("one"), rtol=0, atol=1e-9)
