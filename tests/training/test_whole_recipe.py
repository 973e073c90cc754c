"""A ResNet under the whole recipe: against plain PyTorch, interrupted, and on two processes."""

import os
import signal
import subprocess
import time
from copy import deepcopy
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR

from bistable import Baseline, Level, ResNet, Reweighting, load_run, load_variables
from tests.support import BISTABLE, QUIET, SLOWLY, blobs, isolated, replicas, summary_of, train


def test_the_baseline_equals_a_plain_pytorch_loop():
    K, T, repeat, lr, decay, clip, size = 4, 3, 1, 0.1, 0.01, 1.5, 8
    recipe = {"momentum": 0.9, "nesterov": True, "clip": clip, "schedule": "cosine"}
    inner = Level(lr=lr, batch_size=size, weight_decay=decay, **recipe)
    data = replicas(blobs(shape=(3, 8, 8)), repeats=2)
    solver = Baseline(Reweighting(partial(ResNet, depth=8, width=4)), data, T=T, inner=inner)

    def module_of_repeat():
        params = {name: value[repeat].clone() for name, value in solver.y.items()}
        return deepcopy(solver.problem.classifier.network.module_with(params))

    # A fresh module, so that PyTorch's own batch normalization runs, and not bistable's.
    module = ResNet(data.input_shape, data.num_classes, depth=8, width=4).double()
    module.load_state_dict(module_of_repeat().state_dict())
    optimizer = torch.optim.SGD(module.parameters(), lr, 0.9, weight_decay=decay, nesterov=True)
    scheduler, norms = CosineAnnealingLR(optimizer, T_max=K * T), []
    for step in range(K * T):
        batch = data.draw("train", size, range(step, step + 1))
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(batch.inputs[repeat]), batch.targets[repeat]).backward()
        norms.append(nn.utils.clip_grad_norm_(module.parameters(), clip))
        optimizer.step()
        scheduler.step()
    assert min(norms) < clip < max(norms)

    metrics = train(solver, K).set_index(["k", "repeat"])
    trained = module_of_repeat().state_dict()
    torch.testing.assert_close(trained, module.state_dict(), rtol=0, atol=1e-9)
    test = data.look_up("test")
    loss = nn.functional.cross_entropy(module.eval()(test.inputs[repeat]), test.targets[repeat])
    assert metrics.loc[(K, repeat), "test_loss"] == pytest.approx(loss.item(), abs=1e-9)


PICTURES = """
import os, torch, pytorch_lightning
from pathlib import Path
from torch.utils.data import DataLoader, Dataset, get_worker_info

class Pictures(Dataset):
    def __init__(self, size, jitter=0):
        self.labels, self.jitter = torch.arange(size) % 3, jitter
        self.images = torch.randn(size, 3, 8, 8) + torch.eye(3)[self.labels, :, None, None]
    def __len__(self):
        return len(self.labels)
    def __getitem__(self, i):
        if get_worker_info():
            Path(f"worker{os.getpid()}").touch()
        return self.images[i] + self.jitter * torch.randn(3, 1, 1), self.labels[i]

class Module(pytorch_lightning.LightningDataModule):
    def train_dataloader(self):
        return DataLoader(Pictures(45, jitter=0.3), shuffle=True)
    def val_dataloader(self):
        return DataLoader(Pictures(26))
    def test_dataloader(self):
        return DataLoader(Pictures(21))
"""
# Two processes cannot halve these batches, and an epoch is no whole number of steps.
RECIPE = """
data=datamodule data.source._target_=pictures.Module data.augment=true data.noise=0.2
model=resnet model.depth=8 model.width=2 dtype=float64 repeats=2 swap=true threads=1
T=2 epochs=3 eval_epochs=1 sampling=epochs inner.batch_size=7 inner.momentum=0.9
inner.nesterov=true inner.weight_decay=0.01 inner.clip=1 inner.schedule=cosine inner.warmup=0.2
"""
OUTER = "outer.batch_size=5 outer.clip=0.01 outer.schedule=step outer.warmup=0.2"
NESTEROV = "optimizer.momentum=0.9 optimizer.nesterov=true"
SOLVERS = {
    "baseline": "solver=baseline",
    "val_only": "solver=baseline solver.kind=val_only",
    "l2rw": "solver=l2rw outer.batch_size=5",
    "unrolled": f"solver=tsgd hypergradient=unrolled {OUTER} {NESTEROV}",
    "forward": f"solver=tsgd hypergradient=forward problem=weight_net {OUTER}",
}


def assert_same(one, other, tolerance):
    pd.testing.assert_frame_equal(load_run(one), load_run(other), rtol=0, atol=tolerance)
    for repeat in range(2):
        variables = (load_variables(folder, repeat) for folder in (one, other))
        torch.testing.assert_close(*variables, rtol=0, atol=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["baseline", "l2rw", "unrolled"])
def test_an_interrupted_run_with_two_workers_continues_exactly(bistable, module, solver):
    module("pictures", PICTURES)
    module("slowly", SLOWLY)
    job = [*QUIET, *RECIPE.split(), *SOLVERS[solver].split(), "+callbacks.s._target_=slowly.Slowly"]
    command, step = [BISTABLE, *job, "data.workers=2", "hydra.run.dir=stopped"], Path("step0")
    with subprocess.Popen(command, start_new_session=True, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not (step.exists() and int(step.read_text() or 0) > 2):
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGTERM)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert 2 < summary_of("stopped")["k"] < summary_of("stopped")["K"]
    assert list(Path().glob("worker*"))

    Path("hurry").touch()
    bistable("--resume", "stopped")
    bistable(*job, "hydra.run.dir=whole")
    assert_same("whole", "stopped", tolerance=0)
    for name in ("metrics.csv", "steps.csv", "recalls.csv"):
        assert Path("stopped", name).read_text() == Path("whole", name).read_text()


@pytest.mark.slow
def test_two_processes_with_two_workers_each_equal_one_without(bistable, module):
    module("pictures", PICTURES)
    cases = ",".join(f"'{keys}'" for keys in SOLVERS.values())
    sweep = ["-m", *QUIET, *RECIPE.split(), f"hydra.sweeper.cases=[{cases}]"]
    sweep += ["hydra.sweep.subdir=job${hydra.job.num}"]
    command = [BISTABLE, *sweep, "data.workers=2", "trainer.devices=2", "hydra.sweep.dir=two"]
    subprocess.run(isolated(command), check=True, timeout=900)
    assert list(Path().glob("worker*"))

    bistable(*sweep, "hydra.sweep.dir=one")
    for number, name in enumerate(SOLVERS):
        summary = summary_of(f"two/job{number}")
        assert summary["processes"] == 2
        assert summary["hypergradient"] == (name if summary["learns_x"] else None)
        assert not any("reverse mode" in note for note in summary["notes"])
        assert_same(f"one/job{number}", f"two/job{number}", tolerance=1e-9)
