"""On a GPU: the CPU's numbers, the same bits every time, and folders that open without one."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback

from bistable import load_model, load_run, load_variables, predict, run
from tests.support import (
    BISTABLE,
    QUIET,
    ROOT,
    blobs,
    metrics_by_job,
    replicas,
    solver_for,
    summary_of,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

GPU = "device=cuda"
SHORT = "K=4 T=3 eval_every=2 repeats=2 stability.neighbours=2"
SHORT += " data.n_train=40 data.n_val=20 data.n_test=20"
LINEAR = "model=linear inner.batch_size=20 outer.batch_size=10 inner.lr=0.05 outer.lr=1"
CNN = "model=cnn model.dropout=0"
SOLVERS = {path.stem for path in (ROOT / "conf/solver").iterdir()} - {"exact", "sgd", "ssgd"}
ESTIMATORS = {path.stem for path in (ROOT / "conf/hypergradient").iterdir()} - {"direct"}
REGIMES = ("convex", "strongly_convex", "non_convex", "holder")
CASES = [
    *(f"solver={name} {LINEAR}" for name in sorted(SOLVERS)),
    f"solver=ssgd T=1 {LINEAR}",
    *(f"hypergradient={name} inner.batch_size=64" for name in sorted(ESTIMATORS)),
    *(f"problem={name} bounds.check=true" for name in REGIMES),
    *(f"problem={name}" for name in ("features", "linear_cleaning", "weight_decay", "weight_net")),
    "problem=few_shot model.channels=[4]",
    "problem=few_shot problem.method=maml model.channels=[4]",
    "problem=convex hypergradient=direct",
    "hypergradient=unrolled hypergradient.segment=2",
    "model=linear bounds.check=true sampling=epochs",
    "inner.optimizer=adam inner.lr=0.001 inner.eps=1e-3 optimizer=adam outer.lr=0.1",
    "model.batch_norm=true inner.momentum=0.9",
    CNN,
    f"{CNN} solver=soba",
    "solver=sgd optimizer=adam inner.lr=0.001",
    "solver=sgd model=linear data=logistic data.max_norm=1 solver.radius=2 solver.average=true "
    "solver.excess_loss=true bounds.check=true",
    "solver=exact data=logistic bounds.check=true K=1",
]
# A GPU has a generator of its own, so these cannot have the CPU's numbers.
RANDOM = ["model=cnn", "model.dropout=0.5 model.shift=2", "solver=sgd model=cnn"]


def overrides(*settings):
    """Those of a short job. A later value of a key replaces an earlier one."""
    given = dict(pair.split("=", 1) for pair in " ".join([SHORT, *settings]).split())
    return [*QUIET, *map("=".join, given.items())]


@pytest.fixture
def job(bistable):
    def launch(folder, *settings):
        bistable(*overrides(*settings), f"hydra.run.dir={folder}")
        return load_run(folder)

    return launch


def assert_same(ours, theirs, rtol):
    pd.testing.assert_frame_equal(ours, theirs, check_exact=not rtol, rtol=rtol, atol=rtol / 1e3)


@pytest.mark.parametrize("case", CASES)
def test_a_gpu_gives_the_numbers_of_the_cpu(job, case):
    assert_same(job("gpu", case, "dtype=float64", GPU), job("cpu", case, "dtype=float64"), 1e-6)


@pytest.mark.parametrize("case", [*CASES[:-1], *RANDOM])
def test_a_continued_job_has_every_bit_of_a_straight_one(job, bistable, case):
    bistable("-m", *overrides(case, GPU, "K=2,6"), "hydra.sweep.dir=out")
    job("straight", case, GPU, "K=6")
    assert metrics_by_job("out")["K=6"] == Path("straight/metrics.csv").read_text()
    torch.testing.assert_close(
        load_variables("out/K=6"), load_variables("straight"), rtol=0, atol=0
    )


@pytest.mark.parametrize("estimator", ["unrolled", "finite_difference"])
def test_float32_convolutions_keep_their_24_bits(job, estimator):
    """cuDNN would round their inputs to 11 bits, if it were let."""
    case = f"{CNN} model.channels=[64,64] K=1 hypergradient={estimator}"
    runs = {"gpu": GPU, "cpu": "", "exact": "dtype=float64"}
    for folder, setting in runs.items():
        job(folder, case, setting)
    gpu, cpu, exact = (load_variables(folder)["x"]["logits"].double() for folder in runs)
    assert (gpu - exact).norm() < 10 * (cpu - exact).norm()


@pytest.mark.slow
@pytest.mark.parametrize("case", [CNN, "solver=soba model=linear", "model.dropout=0.5"])
def test_compiling_changes_no_number(job, case):
    plain = job("plain", case, GPU, "dtype=float64")
    assert_same(job("compiled", case, GPU, "dtype=float64 compile=true"), plain, 1e-6)


@pytest.mark.parametrize(("first", "then"), [(GPU, "device=cpu"), ("device=cpu", GPU)])
def test_a_sweep_continues_on_the_other_device(job, bistable, first, then):
    case = "solver=soba optimizer=adam outer.lr=0.1 dtype=float64"
    bistable("-m", *overrides(case, first, "K=1,2"), "hydra.sweep.dir=out")
    bistable("-m", *overrides(case, then, "K=1,2,4"), "hydra.sweep.dir=out")
    assert_same(load_run("out/K=4"), job("straight", case), 1e-6)


def test_a_folder_opens_where_there_is_no_gpu(job):
    job("out", GPU, "optimizer=adam outer.lr=0.1")
    blind = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([f"{BISTABLE}-report", "out"], env=blind, check=True)
    assert Path("out/report.html").exists()
    assert {p.device.type for p in load_model("out").parameters()} == {"cpu"}


def test_workers_share_one_gpu(bistable):
    given = ["-m", *overrides(GPU, "solver=tsgd,ud")]
    bistable(*given, "hydra.sweep.dir=one")
    bistable(*given, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweep.dir=two")
    assert len(metrics_by_job("one")) == 2
    assert metrics_by_job("one") == metrics_by_job("two")


@pytest.mark.parametrize("case", ["clean.method=scores", "clean.method=weights", "model=cnn"])
def test_cleaning_finds_the_planted_labels(bistable, case):
    samples, wrong = blobs(n=300, shape=(1, 4, 4)), np.arange(0, 200, 10)
    labels = samples.targets.copy()
    labels[wrong] = (labels[wrong] + 1) % 3
    np.savez("train.npz", X=samples.inputs[:200], y=labels[:200])
    np.savez("val.npz", X=samples.inputs[200:], y=labels[200:])
    files = ["data=arrays", "data.train=train.npz", "data.val=val.npz"]
    bistable("experiment=clean", *QUIET, *files, case, GPU, "repeats=1", "hydra.run.dir=out")
    assert (
        pd.read_csv("out/suspects.csv")["id"][:20].isin(f"train:{i + 1}" for i in wrong).sum() > 17
    )
    predicted = predict("out", "val.npz")["prediction"].astype(int)
    assert (predicted == labels[200:]).mean() > 0.95


def test_a_draw_from_the_gpus_own_generator_is_named(job, module):
    module(
        "mine",
        """
        import bistable, torch

        class Noisy(bistable.TSGD):
            def step_along(self, gradient, lr):
                super().step_along({n: g + torch.randn_like(g) for n, g in gradient.items()}, lr)
        """,
    )
    job("out", GPU, "solver._target_=mine.Noisy")
    assert any("global generator" in text for text in summary_of("out")["warnings"])


def test_dropout_is_not_blamed_for_another_layers_derivative(bistable, module):
    module(
        "mine",
        """
        from torch import nn

        class Cut(nn.Module):
            def forward(self, h):
                return h * h.detach()

        class Net(nn.Sequential):
            def __init__(self):
                first, last = nn.Linear(784, 8), nn.Linear(8, 10)
                super().__init__(nn.Flatten(), first, nn.Dropout(), Cut(), last)
        """,
    )
    assert "(Cut)" in bistable(*overrides(GPU, "model._target_=mine.Net")).err


def test_memory_is_that_of_the_gpu(job, bistable):
    """What is promised for a replica is what PyTorch's allocator sees, within a factor of two."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    job("out", GPU, "hypergradient=unrolled T=16 K=2 repeats=40")
    used = (torch.cuda.max_memory_allocated() - before) / 1e6 / 160
    assert used / 2 < summary_of("out")["cost"]["mb_per_replica"] < 2 * used
    too_many = [*QUIET, GPU, "model.hidden=[40000]", "repeats=2000"]
    assert "would not fit" in bistable(*too_many, fails=True).err


@pytest.mark.parametrize("layer", ["LSTM", "GRU", "RNN"])
def test_recurrent_layers_give_the_numbers_of_the_cpu(job, module, layer):
    """cuDNN's have no second derivative."""
    module(
        "mine",
        f"""
        from torch import nn

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.rows, self.head = nn.{layer}(28, 8, batch_first=True), nn.Linear(8, 10)
            def forward(self, images):
                return self.head(self.rows(images[:, 0, 10:14])[0][:, -1])
        """,
    )
    case = "model._target_=mine.Net dtype=float64"
    assert_same(job("gpu", case, GPU), job("cpu", case), 1e-6)


class Travelled:
    """A measurement that remembers a tensor of the solver's device."""

    last = None

    def __call__(self, solver):
        x = solver.original()["x"]["logits"].clone()
        before, self.last = x if self.last is None else self.last, x
        return {"travelled": (x - before).norm(dim=1)}


def test_a_measurements_state_comes_back_on_the_gpu(tmp_path):
    def launch(folder, callbacks=()):
        solver = solver_for(replicas(device="cuda"))
        options = {"measurements": [Travelled()], "callbacks": callbacks, "accept_edits": True}
        return run(solver, tmp_path / folder, K=4, eval_every=1, **options)

    def crash(trainer, solver, *_):
        if solver.k == 2 and armed:
            raise ZeroDivisionError

    armed, hook = True, [LambdaCallback(on_train_batch_start=crash)]
    with pytest.raises(ZeroDivisionError):
        launch("parts", hook)
    armed = False
    assert_same(launch("parts", hook), launch("whole"), 0)


several = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


@several
@pytest.mark.parametrize(
    "case", ["model.dropout=0.3", "solver=soba", "solver=f2sa", "model=cnn", "solver=sgd"]
)
def test_two_gpus_with_nccl_give_the_numbers_of_one(job, case):
    uneven = f"{case} inner.batch_size=7 dtype=float64 {GPU}"
    assert_same(job("two", uneven, "trainer.devices=2"), job("one", uneven), 1e-9)
    assert summary_of("two")["processes"] == 2


@several
def test_a_run_on_two_gpus_continues_on_one(job, bistable):
    for K, devices in (2, 2), (6, 1):
        settings = overrides(GPU, f"K={K} dtype=float64 trainer.devices={devices}")
        bistable("-m", *settings, "hydra.sweep.dir=out", "hydra.sweep.subdir=K${K}")
    assert summary_of("out/K6")["continued_from"] == "K2"
    assert_same(load_run("out/K6"), job("whole", GPU, "K=6 dtype=float64"), 1e-9)


def test_more_processes_than_gpus_are_refused(bistable):
    devices = f"trainer.devices={torch.cuda.device_count() + 1}"
    assert "need a GPU each" in bistable(*overrides(GPU, devices), fails=True).err


def test_half_precision_stays_near_float32(job):
    case = f"{GPU} hypergradient=unrolled stability.neighbours=0"
    half, full = job("half", case, "trainer.precision=bf16-mixed"), job("full", case)
    assert 0 < (half["val_loss"] - full["val_loss"]).abs().max() < 0.01
