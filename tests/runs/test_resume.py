import errno
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from bistable import load_model, load_run
from bistable.runs.files import exclusive
from tests.stored_runs import without_class_metrics
from tests.support import BISTABLE, QUIET, ROOT, SLOWLY, TINY, mentions, metrics_by_job, summary_of

SWEEP = ["-m", *TINY, "T=1,2", "K=5,12", "eval_every=4", "optimizer=adam", "model.dropout=0.2"]

# The real command, forked once for each fault, so that PyTorch is imported once for them all.
# A fault is a signal that the process sends itself in its n-th step or checkpoint write.
KILLER = """
import os, signal, sys
from bistable.cli import main
from bistable.cli.job import running
from bistable.solvers.base import Solver

def inject(owner, name, count, number, tear=False):
    original, calls = getattr(owner, name), iter(range(1, 10**6))
    def faulty(*args):
        if next(calls) == count:
            if tear:
                os.ftruncate(args[0], 100)
            os.kill(os.getpid(), number)
        return original(*args)
    setattr(owner, name, faulty)

for fault in [
    (Solver, "step_along", 4, signal.SIGINT),
    (Solver, "step_along", 7, signal.SIGKILL),
    (os, "fsync", 3, signal.SIGKILL, True),
    (Solver, "step_along", 6, signal.SIGTERM),
    (Solver, "step_along", 9, signal.SIGKILL),
]:
    if not os.fork():
        inject(*fault)
        main.main()
    print("exit", os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_a_sweep_killed_again_and_again_ends_with_identical_metrics(bistable):
    arguments = [*SWEEP, "hydra.sweep.dir='killed, é'"]
    done = subprocess.run(
        [sys.executable, "-c", KILLER, *arguments], capture_output=True, text=True
    )
    assert done.stdout.split()[1::2] == ["130", "-9", "-9", "143", "-9"], done.stderr
    assert "Traceback" not in done.stderr
    advice = done.stderr.split("To continue, run:\n")[1].splitlines()[0]
    bistable(*shlex.split(advice)[1:])
    bistable(*SWEEP, "hydra.sweep.dir=whole")
    assert len(metrics_by_job("whole")) == 4
    assert metrics_by_job("killed, é") == metrics_by_job("whole")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kill", "number", "code"),
    [
        (os.killpg, signal.SIGINT, 130),
        (os.kill, signal.SIGTERM, 143),
        (os.kill, signal.SIGKILL, -9),
    ],
)
def test_joblib_workers_stop_with_their_sweep(bistable, module, kill, number, code):
    module("slowly", SLOWLY)
    sweep = ["-m", *TINY, "T=1,2", "K=400", "threads=1", "+callbacks.s._target_=slowly.Slowly"]
    command = [BISTABLE, *sweep, "hydra/launcher=joblib", "hydra.sweep.dir=killed"]
    with subprocess.Popen(
        command, start_new_session=True, stderr=subprocess.PIPE, text=True
    ) as process:
        while len(list(Path("killed").glob("*/metrics.csv"))) < 2 and process.poll() is None:
            time.sleep(0.05)
        kill(process.pid, number)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == code
    assert all(summary_of(f"killed/T={T}")["k"] < 400 for T in (1, 2))
    Path("hurry").touch()
    bistable(*sweep, "hydra.sweep.dir=killed")
    bistable(*sweep, "hydra.sweep.dir=whole")
    assert metrics_by_job("killed") == metrics_by_job("whole")


@pytest.mark.slow
@pytest.mark.parametrize(
    "choices",
    [
        ["solver=ud", "T=2", "stability.neighbours=2"],
        ["solver=sgd", "solver.average=true", "optimizer.momentum=0.5"],
    ],
)
def test_a_failed_write_loses_nothing(bistable, monkeypatch, choices):
    run, writes = [*TINY, *choices, "K=9", "eval_every=2"], iter(range(100))

    def full_disk(_):
        if next(writes) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        outcome = bistable(*run, "hydra.run.dir=a/failed", fails=True)
    assert "No space left" in outcome.err and "bistable --resume" in outcome.err
    assert load_run("a/failed")["k"].max() == 2
    bistable(*run, "hydra.run.dir=a/failed")
    bistable(*run, "hydra.run.dir=a/whole")
    assert metrics_by_job("a")["failed"] == metrics_by_job("a")["whole"]


def test_another_config_other_data_and_a_live_folder_are_refused(bistable):
    def save(seed):
        rng = np.random.default_rng(seed)
        np.savez("data.npz", X=rng.normal(size=(60, 3)), y=np.arange(60) % 2)

    save(0)
    run = [*QUIET, "data=arrays", "data.train=data.npz", "K=2", "T=1", "hydra.run.dir=out"]
    bistable(*run)
    before = {path: path.read_bytes() for path in Path("out").rglob("[!.]*.*")}
    bistable(*run, "threads=1")
    assert mentions(bistable(*run, "inner.lr=0.5", fails=True).err, "inner.lr", "0.2", "0.5")
    with exclusive(Path("out")):
        assert mentions(bistable(*run, fails=True).err, "in use", "lock")
    save(1)
    assert "other data" in bistable(*run, fails=True).err
    assert {path: path.read_bytes() for path in before} == before


@pytest.fixture
def format1(tmp_path):
    """Written by the first release, and interrupted at k = 3 of 6. Never regenerate it."""
    return Path(shutil.copytree(ROOT / "tests/fixtures/format1", tmp_path / "old"))


@pytest.mark.slow
def test_format_1_opens_and_continues(bistable, report, format1):
    assert torch.load(format1 / "checkpoints/last.ckpt", weights_only=True)["k"] == 3
    assert load_run(format1)["k"].tolist() == [0, 0, 2, 2]
    assert load_model(format1, repeat=1)(torch.zeros(1, 784)).shape == (1, 10)
    assert mentions(report(format1).out, "interrupted", "k = 2")
    overrides = summary_of(format1)["overrides"]
    bistable(*overrides, "hydra.run.dir=old")
    bistable(*overrides, "hydra.run.dir=new")
    old, new = load_run("old"), load_run("new")
    added = set(without_class_metrics(new)) - set(old)
    assert added == {"heldout_loss", "heldout_error"}  # its first steps have none
    pd.testing.assert_frame_equal(old, new[old.columns], atol=1e-5)


def test_a_newer_format_and_a_damaged_checkpoint_are_refused(bistable, report, format1):
    (format1 / "checkpoints/last.ckpt").write_bytes(b"half a file")
    overrides = summary_of(format1)["overrides"]
    assert "last.ckpt is damaged" in bistable(*overrides, "hydra.run.dir=old", fails=True).err
    (format1 / "summary.json").write_text('{"format": 99}')
    outcome = report(format1)
    assert outcome.code == 1 and "has format 99" in outcome.err and "Upgrade" in outcome.err
