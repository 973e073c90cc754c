"""On a GPU: the CPU's numbers, the same bits every time, and folders that open without one.

Without a GPU these tests are skipped. test_simulated_gpu.py then runs them on a simulated one.
"""

import gc
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback

from bistable import (
    TSGD,
    Evaluation,
    Reweighting,
    load_model,
    load_run,
    load_variables,
    predict,
    run,
)
from bistable.cli.job import running
from bistable.data.cuda import upload
from bistable.hypergradients.unrolled import Unrolled
from bistable.plugins.language import causal_lm
from bistable.plugins.language.next_token import NextToken
from bistable.training.fit import fit
from tests.support import (
    BISTABLE,
    QUIET,
    ROOT,
    blobs,
    estimate_with,
    mentions,
    metrics_by_job,
    mlp,
    replicas,
    solver_for,
    summary_of,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
SIMULATED = torch.cuda.is_available() and torch.cuda.get_device_name() == "Simulated GPU"
real_kernels = pytest.mark.skipif(SIMULATED, reason="needs real kernels")

GPU = "device=cuda"
SHORT = "K=4 T=3 eval_every=2 repeats=2 stability.neighbours=2"
SHORT += " data.n_train=40 data.n_val=20 data.n_test=20"
LINEAR = "model=linear inner.batch_size=20 outer.batch_size=10 inner.lr=0.05 outer.lr=1"
MLP, CNN = "model.hidden=[16]", "model=cnn model.dropout=0 model.channels=[4,4]"
IN_FACTORS = "model.hidden=[64,8] model.dropout=0.1"  # the first layer, of all replicas together
RESNET = "model=resnet model.depth=8 model.width=4 data.augment=true T=1 inner.batch_size=4"
RESNET += " outer.batch_size=4 inner.momentum=0.9 inner.nesterov=true inner.weight_decay=5e-4"
RESNET += " inner.clip=1.0 inner.schedule=cosine"
TEXT = "problem=source_weights data=corpus data.root=cache data.window=8 data.tokenizer=null"
TEXT += f" data.train={ROOT}/examples/text/sources data.val={ROOT}/examples/text/target.txt"
TEXT += f" data.test={ROOT}/examples/text/test.txt stability.neighbours=0 folds=0 T=1"
PRETRAINED = f"{TEXT} model=causal_lm model.name=base"
SOLVERS = {path.stem for path in (ROOT / "conf/solver").iterdir()} - {"exact", "sgd", "ssgd"}
ESTIMATORS = {path.stem for path in (ROOT / "conf/hypergradient").iterdir()} - {"direct"}
REGIMES = ("convex", "strongly_convex", "non_convex", "holder")
CASES = [
    *(f"solver={name} {LINEAR}" for name in sorted(SOLVERS)),
    f"solver=ssgd T=1 {LINEAR}",
    *(f"hypergradient={name} {MLP} inner.batch_size=64" for name in sorted(ESTIMATORS)),
    *(f"problem={name} bounds.check=true" for name in REGIMES),
    *(f"problem={name}" for name in ("features", "linear_cleaning")),
    *(f"problem={name} {MLP}" for name in ("weight_decay", "weight_net")),
    IN_FACTORS,
    "problem=few_shot model.channels=[4]",
    "problem=few_shot problem.method=maml model.channels=[4]",
    "problem=convex hypergradient=direct",
    f"hypergradient=unrolled hypergradient.segment=2 {MLP}",
    "model=linear bounds.check=true sampling=epochs",
    f"{MLP} inner.optimizer=adam inner.lr=0.001 inner.eps=1e-3 optimizer=adam outer.lr=0.1",
    f"{MLP} model.batch_norm=true inner.momentum=0.9",
    CNN,
    f"{CNN} solver=soba",
    f"solver=sgd {MLP} optimizer=adam inner.lr=0.001",
    "solver=sgd model=linear data=logistic data.max_norm=1 solver.radius=2 solver.average=true "
    "solver.excess_loss=true bounds.check=true",
]
# These cannot be continued, since they take one step, or fit their schedule to K.
WHOLE = ["solver=exact data=logistic bounds.check=true K=1", f"{RESNET} K=2"]
# A GPU has a generator of its own, so these cannot have the CPU's numbers.
RANDOM = [f"{MLP} model.dropout=0.5 model.shift=2"]
RANDOM += [f"{CNN} model.dropout=0.5 solver={name}" for name in ("tsgd", "sgd")]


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


@pytest.fixture
def no_dry_run(monkeypatch):
    """Spares the tests that launch many jobs a part of their time."""
    monkeypatch.setattr(running, "dry_run", lambda *_: 0)


@pytest.mark.parametrize("case", CASES)
def test_a_continued_job_gives_the_numbers_of_the_cpu(job, bistable, no_dry_run, case):
    case += " dtype=float64 K=2"
    bistable("-m", *overrides(case, GPU, "K=1,2"), "hydra.sweep.dir=out")
    assert_same(load_run("out/K=2"), job("cpu", case), 1e-6)
    assert summary_of("out/K=2")["hypergradient"] == summary_of("cpu")["hypergradient"]


@pytest.mark.parametrize("case", WHOLE)
def test_a_straight_job_gives_the_numbers_of_the_cpu(job, case):
    assert_same(job("gpu", case, "dtype=float64", GPU), job("cpu", case, "dtype=float64"), 1e-6)
    assert summary_of("gpu")["hypergradient"] == summary_of("cpu")["hypergradient"]


@pytest.mark.parametrize("case", [*RANDOM, *(pytest.param(c, marks=real_kernels) for c in CASES)])
def test_a_continued_job_has_every_bit_of_a_straight_one(job, bistable, no_dry_run, case):
    """Without random layers, this is about the order in which the kernels add."""
    bistable("-m", *overrides(case, GPU, "K=2,4"), "hydra.sweep.dir=out")
    job("straight", case, GPU)
    assert metrics_by_job("out")["K=4"] == Path("straight/metrics.csv").read_text()
    torch.testing.assert_close(
        load_variables("out/K=4"), load_variables("straight"), rtol=0, atol=0
    )


@real_kernels
@pytest.mark.parametrize("estimator", ["unrolled", "finite_difference"])
def test_float32_convolutions_keep_their_24_bits(job, estimator):
    """cuDNN would round their inputs to 11 bits, if it were let."""
    case = f"{CNN} model.channels=[64,64] K=1 hypergradient={estimator}"
    runs = {"gpu": GPU, "cpu": "", "exact": "dtype=float64"}
    for folder, setting in runs.items():
        job(folder, case, setting)
    gpu, cpu, exact = (load_variables(folder)["x"]["logits"].double() for folder in runs)
    assert (gpu - exact).norm() < 10 * (cpu - exact).norm()


@real_kernels
@pytest.mark.slow
@pytest.mark.parametrize("case", [CNN, "solver=soba model=linear", "model.dropout=0.5"])
def test_compiling_changes_no_number(job, case):
    plain = job("plain", case, GPU, "dtype=float64")
    assert_same(job("compiled", case, GPU, "dtype=float64 compile=true"), plain, 1e-6)


@pytest.mark.parametrize(("first", "then"), [(GPU, "device=cpu"), ("device=cpu", GPU)])
def test_a_sweep_continues_on_the_other_device(job, bistable, no_dry_run, first, then):
    case = f"solver=soba {MLP} optimizer=adam outer.lr=0.1 dtype=float64"
    bistable("-m", *overrides(case, first, "K=1,2"), "hydra.sweep.dir=out")
    bistable("-m", *overrides(case, then, "K=1,2,4"), "hydra.sweep.dir=out")
    assert_same(load_run("out/K=4"), job("straight", case), 1e-6)


def test_a_folder_opens_where_there_is_no_gpu(job):
    job("out", GPU, MLP, "optimizer=adam outer.lr=0.1")
    blind = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([f"{BISTABLE}-report", "out"], env=blind, check=True)
    assert Path("out/report.html").exists()
    assert {p.device.type for p in load_model("out").parameters()} == {"cpu"}


@real_kernels  # each simulated process has a GPU of its own
def test_workers_share_one_gpu(bistable):
    given = ["-m", *overrides(GPU, "solver=tsgd,ud")]
    bistable(*given, "hydra.sweep.dir=one")
    bistable(*given, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweep.dir=two")
    assert len(metrics_by_job("one")) == 2
    assert metrics_by_job("one") == metrics_by_job("two")


@pytest.mark.parametrize("case", [MLP, f"{MLP} clean.method=weights", CNN])
def test_cleaning_finds_the_planted_labels(bistable, no_dry_run, case):
    samples, wrong = blobs(n=300, shape=(1, 4, 4)), np.arange(0, 200, 10)
    labels = samples.targets.copy()
    labels[wrong] = (labels[wrong] + 1) % 3
    np.savez("train.npz", X=samples.inputs[:200], y=labels[:200])
    np.savez("val.npz", X=samples.inputs[200:], y=labels[200:])
    files = ["data=arrays", "data.train=train.npz", "data.val=val.npz"]
    short = f"{case} repeats=1 K=10 T=2 outer.lr=0.5 clean.refit.lr=0.05 clean.refit.epochs=5"
    bistable("experiment=clean", *QUIET, *files, *short.split(), GPU, "hydra.run.dir=out")
    assert (
        pd.read_csv("out/suspects.csv")["id"][:20].isin(f"train:{i + 1}" for i in wrong).sum() > 17
    )
    predicted = predict("out", "val.npz")["prediction"].astype(int)
    assert (predicted == labels[200:]).mean() > 0.95


def test_a_draw_from_the_gpus_own_generator_is_named(job, no_dry_run, module):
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
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    repeats = 5 if SIMULATED else 40  # enough to outweigh the workspace of CUDA's libraries
    job("out", GPU, f"hypergradient=unrolled T=4 K=1 repeats={repeats}")
    used = (torch.cuda.max_memory_allocated() - before) / 1e6 / (4 * repeats)
    assert used / 2 < summary_of("out")["cost"]["mb_per_replica"] < 2 * used
    too_many = [
        *QUIET,
        GPU,
        "model.hidden=[1000]",
        "T=2",
        "repeats=2000",
        "stability.neighbours=200",
    ]
    assert mentions(bistable(*too_many, fails=True).err, "GB", "repeats")


@pytest.mark.parametrize(
    "layer", ["RNN", *(pytest.param(fused, marks=real_kernels) for fused in ("LSTM", "GRU"))]
)
def test_recurrent_layers_give_the_numbers_of_the_cpu(job, no_dry_run, module, layer):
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
                return self.head(self.rows(images[:, 0, 12:14])[0][:, -1])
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


def save_base(**shape):
    """Save a GPT-2 without dropout in the folder `base`, and return the bytes of its weights."""
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    shape = {"vocab_size": 256, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2} | shape
    no_dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    model = GPT2LMHeadModel(GPT2Config(**shape, **no_dropout, bos_token_id=0, eos_token_id=0))
    model.save_pretrained("base")
    return sum(value.nbytes for value in model.parameters())


FORBID_WAITS = """
import torch
from pytorch_lightning import Callback

class ForbidWaits(Callback):
    def on_train_batch_start(self, trainer, solver, *_):
        # The first step may set things up, and an evaluation follows the last.
        torch.cuda.set_sync_debug_mode("error" if 0 < solver.k < 3 else "default")

    def on_exception(self, *_):
        torch.cuda.set_sync_debug_mode("default")

class Looking(Callback):
    def on_train_batch_end(self, trainer, solver, *_):
        solver.x["logits"].sum().item()
"""


@pytest.fixture
def without_waits(bistable, module, no_dry_run):
    """Launches four steps. It fails if the host waits for the GPU from the second to the last."""
    module("mine", FORBID_WAITS)
    fixed = "K=4 eval_every=4 checkpoint_every=1000 +callbacks.forbid._target_=mine.ForbidWaits"
    return lambda *settings, **options: bistable(*overrides(GPU, *settings, fixed), **options)


@pytest.mark.parametrize(
    "case",
    [
        "T=32 repeats=5 stability.neighbours=0",  # the default
        "solver=soba",
        IN_FACTORS,
        *(f"{RESNET} solver={name}" for name in ("tsgd", "l2rw", "baseline")),
        f"{RESNET} problem=weight_net repeats=1 swap=false stability.neighbours=0",
        f"{TEXT} model=tiny_lm",
    ],
)
def test_the_host_never_waits_between_evaluations(without_waits, case):
    without_waits(case)


def test_a_wait_would_be_noticed(without_waits):
    outcome = without_waits(MLP, "+callbacks.look._target_=mine.Looking", fails=True)
    assert "synchronizing CUDA operation" in outcome.err


def test_normalised_pixels_from_disk_are_read_without_a_wait(tmp_path):
    """CIFAR's bytes are normalised in this way."""
    pixels = np.random.default_rng(0).integers(256, size=(100, 2, 3, 3), dtype=np.uint8)
    np.save(tmp_path / "pixels.npy", pixels)
    scale = {"mean": [0.5, 0.25], "scale": [2.0, 4.0]}
    on_disk = np.load(tmp_path / "pixels.npy", mmap_mode="r")
    data = replicas(replace(blobs(100), inputs=on_disk, encoding={"pixels": scale}), device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        batch = data.draw("train", 5, range(1))
        inputs = batch.inputs
    finally:
        torch.cuda.set_sync_debug_mode("default")
    mean, deviation = np.array([*scale.values()])[..., None, None]
    np.testing.assert_allclose(inputs.cpu(), (pixels[batch.rows] / 255 - mean) / deviation)


@pytest.mark.parametrize("way", ["flags", "fp32_precision"])
def test_tf32_is_turned_off_however_it_was_turned_on(way):
    backends = torch.backends
    if way == "flags":
        backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = True
    elif hasattr(backends, "fp32_precision"):
        backends.fp32_precision = "tf32"
    replicas(device="cuda")
    assert not backends.cuda.matmul.allow_tf32 and not backends.cudnn.allow_tf32
    if hasattr(backends, "fp32_precision"):
        kinds = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn
        assert "tf32" not in {kind.fp32_precision for kind in kinds}
    a, b = torch.rand(2, 256, 256, generator=torch.Generator().manual_seed(0)) - 0.5
    assert ((a.cuda() @ b.cuda()).cpu() - a.double() @ b.double()).abs().max() < 1e-4


def test_a_host_buffer_may_be_reused_while_the_gpu_is_behind():
    buffer, uploaded = torch.zeros(1000), []
    torch.cuda._sleep(10**8)
    for value in range(50):
        uploaded.append(upload(buffer.fill_(value), torch.device("cuda")))
    assert torch.stack(uploaded).cpu().equal(torch.arange(50.0)[:, None].expand(50, 1000))


def test_seconds_are_those_that_the_gpu_spends_on_steps():
    """The host queues each step at once, and work outside the steps keeps the GPU behind it."""

    def keep_busy(*_):
        torch.cuda._sleep(10**12 if SIMULATED else 10**9)
        return {}

    class Slow(TSGD):
        def training_step(self, k):
            keep_busy()
            super().training_step(k)

    fit(solver_for(replicas(device="cuda")), 1)  # loads the kernels
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record(), keep_busy(), end.record(), end.synchronize()
    evaluation = Evaluation(2, [keep_busy])
    between_steps = LambdaCallback(on_train_batch_end=keep_busy)
    fit(solver_for(replicas(device="cuda"), kind=Slow), 3, [evaluation, between_steps])
    in_steps = evaluation.timing["seconds"] / (start.elapsed_time(end) / 1e3)
    assert list(in_steps) == pytest.approx([0, 2, 3], rel=0.01 if SIMULATED else 0.25)


def test_a_model_too_large_for_the_cpus_cache_runs_all_replicas_at_once():
    model = mlp(20_000, batch_norm=True)
    solvers = [
        solver_for(replicas(repeats=2, device=d), Reweighting(model)) for d in ("cuda", "cpu")
    ]
    engines = [solver.problem.classifier.network.engine for solver in solvers]
    batch = solvers[0].outer_batch(0)
    assert [engine.is_faster(batch) for engine in engines] == [True, False]
    assert not engines[0].is_faster(solvers[0].data.draw("train", 5000, range(1)))
    on_gpu, on_cpu = (estimate_with(Unrolled(), solver) for solver in solvers)
    torch.testing.assert_close(on_gpu, on_cpu, check_device=False)


@pytest.mark.parametrize("base_dtype", ["null", "bfloat16"])
def test_a_pretrained_model_gives_the_numbers_of_the_cpu(job, without_waits, base_dtype):
    save_base()
    case = f"{PRETRAINED} model.base_dtype={base_dtype} dtype=float64 eval_every=4"
    without_waits(case, "hydra.run.dir=gpu")
    assert_same(load_run("gpu"), job("cpu", case), 1e-6)
    assert summary_of("gpu")["hypergradient"] == summary_of("cpu")["hypergradient"] == "forward"


def test_a_large_vocabulary_is_scored_in_batches(job, no_dry_run, monkeypatch):
    save_base()
    monkeypatch.setattr("bistable.plugins.language.next_token.LOGITS", 1)
    sizes, loss = [], NextToken.loss

    def counted(self, w, batch, train=False):
        sizes.append(len(batch))
        return loss(self, w, batch, train)

    monkeypatch.setattr(NextToken, "loss", counted)
    job("out", GPU, PRETRAINED, "K=1 inner.batch_size=10")
    assert min(sizes) > 1 and max(sizes) == 10


def test_a_shared_base_is_charged_once(bistable, monkeypatch):
    """The GPU has room for one and a half bases, and the job has six replicas."""
    base = save_base(n_positions=250_000 if SIMULATED else 5_000_000)

    def launch(bases, *settings, **options):
        causal_lm._load.cache_clear()
        gc.collect()
        total = torch.cuda.memory_allocated() + bases * base

        def mem_get_info(device):
            return total - torch.cuda.memory_reserved(), total

        monkeypatch.setattr(torch.cuda, "mem_get_info", mem_get_info)
        return bistable(*overrides(GPU, PRETRAINED, "K=1 repeats=3", *settings), **options)

    launch(1.5, "hydra.run.dir=out")
    assert summary_of("out")["replicas"] == 6
    assert summary_of("out")["cost"]["mb_per_replica"] < base / 1e6 / 10
    assert mentions(launch(1.5, "repeats=1000", fails=True).err, "GB", "repeats")
    assert mentions(launch(0.75, fails=True).err, "GB", "repeats")
    launch(0.75, "model.base_dtype=bfloat16")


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
    assert mentions(bistable(*overrides(GPU, devices), fails=True).err, "GPU", "trainer.devices")


@real_kernels
def test_half_precision_stays_near_float32(job):
    case = f"{GPU} hypergradient=unrolled stability.neighbours=0"
    half, full = job("half", case, "trainer.precision=bf16-mixed"), job("full", case)
    assert 0 < (half["val_loss"] - full["val_loss"]).abs().max() < 0.01
