import multiprocessing
import os
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from torch.utils.data import Dataset

from bistable import (
    SABA,
    TSGD,
    Baseline,
    InputError,
    Level,
    Replicas,
    Reweighting,
    Sets,
    Split,
    Unrolled,
    load_run,
)
from bistable.data.item_cache import ItemCache
from bistable.training.fit import fit
from tests.support import (
    BISTABLE,
    QUIET,
    SLOWLY,
    blobs,
    isolated,
    metrics_by_job,
    mlp,
    solver_for,
    summary_of,
    train,
)

BLOBS = blobs(n=120)
COPIES = {"repeats": 2, "swap": True, "neighbours": 1, "folds": 2, "control": True}


class Logged(Dataset):
    """Writes a line for each read, with the process, the row and a number that tells the seed."""

    def __init__(self, log, noise=0.0):
        self.log, self.noise = log, noise

    def __len__(self):
        return 120

    def __getitem__(self, i):
        with self.log.open("a") as file:
            file.write(f"{os.getpid()} {i} {np.random.random()}\n")
        return BLOBS.inputs[i] + self.noise * torch.randn(6).numpy(), BLOBS.targets[i]


def replicas(log, workers):
    sets = Sets(Logged(log, noise=0.5), plain=Logged(log))
    return Replicas(sets, Split(), workers=workers, dtype=torch.float64, **COPIES)


def reads(log):
    return [tuple(line.split()) for line in log.read_text().splitlines()]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [TSGD, pytest.param(SABA, marks=pytest.mark.slow)])
def test_results_do_not_depend_on_the_workers(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("bistable.data.item_cache.KEPT_BYTES", 0)  # or evaluations read nothing
    monkeypatch.setattr("bistable.data.items.DRAWS", 8)
    log, results = tmp_path / "log", []
    for workers in 0, 2:
        solver = solver_for(replicas(log, workers), kind=kind)
        solver.data.fingerprint()
        log.write_text("")
        results.append(train(solver, 4, every=2))
    pd.testing.assert_frame_equal(*results, check_exact=True)
    processes = {int(pid) for pid, _, _ in reads(log)}
    assert len(processes) == 2 and os.getpid() not in processes
    assert not any(map(psutil.pid_exists, processes))


@pytest.mark.parametrize("workers", [0, 2])
def test_an_item_is_decoded_once_for_all_copies_and_passes(tmp_path, workers):
    log = tmp_path / "log"
    solver = solver_for(replicas(log, workers), T=2, hypergradient=Unrolled(segment=1))
    log.write_text("")
    train(solver, 5)
    counts = Counter((row, seed) for _, row, seed in reads(log))
    assert set(counts.values()) == {1}
    # Two repeats draw 2 · 4 samples in a step. Building the solver has read the first few.
    assert 4 * 16 <= len(counts) <= 5 * 16


def test_the_workers_are_one_step_ahead(tmp_path, monkeypatch):
    data, expected = replicas(tmp_path / "log", 2), []
    solver = solver_for(data, T=3)
    monkeypatch.setattr(data.items.cache, "read_ahead", expected.append)
    fit(solver, 4)
    assert len(expected) == 2
    for k, keys in enumerate(expected, start=2):
        batches = data.draw("train", 4, range(3 * k, 3 * k + 3)), solver.outer_batch(k)
        assert set(keys) == {key for b in batches for key in data.items.keys(b.rows, b.item_seeds)}


def test_they_are_also_ahead_of_training_on_the_validation_set(tmp_path, monkeypatch):
    data, expected = replicas(tmp_path / "log", 2), []
    solver = Baseline(Reweighting(mlp()), data, inner=Level(lr=0.1), kind="val_only")
    monkeypatch.setattr(data.items.cache, "read_ahead", expected.append)
    fit(solver, 3)
    batch = solver.inner_steps(2, 2, on="val").batch
    assert batch.fresh and expected == [data.items.keys(batch.rows, batch.item_seeds)]


class Faulty(Logged):
    def __getitem__(self, i):
        return np.full(1 + (i == 77), i), 1 // (i - self.noise)


@pytest.mark.parametrize(("row", "error"), [(-1, InputError), (5, ZeroDivisionError)])
def test_an_error_in_a_worker_is_the_same_as_without(row, error):
    messages = set()
    for workers in 0, 2:
        with pytest.raises(error) as caught:
            Replicas(Faulty(None, row), Split(), workers=workers)
        messages.add(str(caught.value))
    assert len(messages) == 1 and not multiprocessing.active_children()


def test_the_workers_end_when_a_step_fails(tmp_path):
    failing = LambdaCallback(on_train_batch_end=lambda trainer, solver, *_: 1 / (solver.k - 3))
    with pytest.raises(ZeroDivisionError):
        fit(solver_for(replicas(tmp_path / "log", 2)), 9, [failing])
    assert not multiprocessing.active_children()


def test_workers_do_not_share_the_position_in_an_open_file(tmp_path):
    (tmp_path / "bytes").write_bytes(bytes(range(40)))
    with (tmp_path / "bytes").open("rb", buffering=0) as file:

        def read(position):
            file.seek(position)
            time.sleep(0.002)
            return file.read(1)[0]

        cache = ItemCache(lambda keys: list(map(read, keys)), 1, workers=2)
        with cache.opened():
            assert cache.get(range(40)) == list(range(40))


def test_workers_are_refused_for_arrays():
    with pytest.raises(InputError, match=r"data\.workers.*Dataset"):
        Replicas(BLOBS, Split(), workers=2)


MINE = """
import os, random, numpy, torch
from pathlib import Path

class Set(torch.utils.data.Dataset):
    def __init__(self, noise=0):
        self.inputs, self.noise = torch.randn(60, 4), noise
    def __len__(self):
        return 60
    def __getitem__(self, i):
        if torch.utils.data.get_worker_info():
            Path(f"worker{os.getpid()}").touch()
        noise = torch.randn(4) + numpy.random.normal() + random.random()
        return self.inputs[i] + i % 2 + self.noise * noise, i % 2
"""
KEYS = "data=dataset +data.train._target_=mine.Set +data.train.noise=1 +data.val._target_=mine.Set"
JOB = [*QUIET, *KEYS.split(), "model.hidden=[4]", "repeats=2", "K=30", "eval_every=5", "threads=1"]


def assert_workers_ran_and_ended():
    pids = [int(path.name.removeprefix("worker")) for path in Path().glob("worker*")]
    assert pids and not any(map(psutil.pid_exists, pids))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_with_workers_continues_exactly(bistable, module, number):
    module("mine", MINE)
    module("slowly", SLOWLY)
    job, step = [*JOB, "T=2", "+callbacks.s._target_=slowly.Slowly"], Path("step0")
    command = [BISTABLE, *job, "data.workers=2", "hydra.run.dir=stopped"]
    with subprocess.Popen(command, start_new_session=True, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not (step.exists() and int(step.read_text() or 0) > 2):
            time.sleep(0.05)
        os.killpg(process.pid, number)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number and 2 < summary_of("stopped")["k"] < 30
    assert_workers_ran_and_ended()
    Path("hurry").touch()
    bistable("--resume", "stopped", *(["data.workers=1"] if number == signal.SIGTERM else []))
    bistable(*job, "hydra.run.dir=whole")
    assert Path("stopped/metrics.csv").read_text() == Path("whole/metrics.csv").read_text()


@pytest.mark.slow
def test_workers_run_within_a_parallel_sweep(bistable, module):
    module("mine", MINE)
    sweep = ["-m", *JOB, "T=1,2"]
    parallel = ["data.workers=2", "hydra/launcher=joblib", "hydra.sweep.dir=parallel"]
    subprocess.run([BISTABLE, *sweep, *parallel], check=True, timeout=600)
    assert_workers_ran_and_ended()
    bistable(*sweep, "hydra.sweep.dir=serial")
    assert metrics_by_job("parallel") == metrics_by_job("serial")


@pytest.mark.slow
def test_two_processes_with_workers_equal_one_without(bistable, module):
    module("mine", MINE)
    job = [*JOB, "T=2", "dtype=float64"]
    command = [BISTABLE, *job, "data.workers=2", "trainer.devices=2", "hydra.run.dir=two"]
    subprocess.run(isolated(command), check=True, timeout=600)
    bistable(*job, "hydra.run.dir=one")
    pd.testing.assert_frame_equal(load_run("one"), load_run("two"), rtol=1e-9, atol=1e-9)
