"""Small problems and independent references that several test files use."""

import json
import re
import shutil
import subprocess
import sys
from copy import deepcopy
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from bistable import TSGD, Evaluation, Level, Replicas, Reweighting, Samples, Split
from bistable.data.datasets.synthetic import regression
from bistable.data.examining import examined
from bistable.hypergradients.base import descend
from bistable.models.zoo.mlp import MLP
from bistable.training.fit import fit

ROOT = Path(__file__).parents[1]
BISTABLE = str(Path(sys.executable).with_name("bistable"))
SMALL = ["data.n_train=60", "data.n_val=40", "data.n_test=30", "model.hidden=[8]", "repeats=2"]
QUIET = ["logger=none", "report=false"]
TINY = [*SMALL, *QUIET]
BARE = {
    "accelerator": "cpu",
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}
# A user's module, whose callback keeps a job from ending before a signal reaches it.
SLOWLY = """
import os, time
from pathlib import Path
from pytorch_lightning import Callback

class Slowly(Callback):
    def on_train_batch_end(self, trainer, solver, *_):
        if not Path("hurry").exists():
            Path(f"step{trainer.global_rank}").write_text(str(solver.k))
            time.sleep(0.3)
"""


def blobs(n=400, shape=(6,), classes=3, density=1.0, seed=0):
    """Classes around random centres."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=n)
    inputs = 1.5 * rng.normal(size=(classes, *shape))[labels] + rng.normal(size=(n, *shape))
    inputs *= rng.random(inputs.shape) < density
    return Samples(inputs, labels, tuple(map(str, range(classes))))


def vendors():
    """A table whose three vendors get none, a fifth and four fifths of the labels wrong."""
    source, rng = blobs(1100), np.random.default_rng(1)
    table = pd.DataFrame(source.inputs).add_prefix("x").assign(label=source.targets)
    table[900:].to_csv("val.csv", index=False)
    rates = np.resize([0, 0.2, 0.8], 900)
    wrong = (rng.random(900) < rates) * rng.integers(1, 3, 900)
    train = table[:900].assign(label=(source.targets[:900] + wrong) % 3, vendor=100 * rates)
    train.astype({"vendor": int}).to_csv("train.csv", index=False)
    files = ["data=table", "data.train=train.csv", "data.val=val.csv"]
    return [*files, "data.label=label", "data.group=vendor"]


@cache
def _examined_blobs():
    """Looking for mistakes in them takes longer than most of the tests that use them."""
    return examined(blobs())


def replicas(source=None, n_train=30, n_val=20, n_test=20, noise=0.3, **options):
    split = Split(n_train=n_train, n_val=n_val, n_test=n_test, noise=noise)
    source = source or deepcopy(_examined_blobs())
    return Replicas(source, split, **{"dtype": torch.float64} | options)


def regression_replicas(**options):
    return replicas(regression(), noise=0, **options)


def mlp(*hidden, **options):
    return partial(MLP, hidden=hidden, **options)


def solver_for(data=None, problem=None, kind=TSGD, **options):
    defaults = {"inner": Level(lr=0.2, batch_size=4), "outer": Level(lr=2.0, batch_size=5)}
    return kind(problem or Reweighting(mlp(5)), data or replicas(), **defaults | options)


def train(solver, steps, every=10**6):
    evaluation = Evaluation(every)
    fit(solver, solver.k + steps, [evaluation])
    return evaluation.metrics


def final(solver, steps):
    metrics = train(solver, steps)
    return metrics[metrics["k"] == steps].reset_index(drop=True)


def estimate_with(estimator, solver, k=0):
    y, steps = solver.inner_loop(k)
    y = {name: value.clone() for name, value in y.items()}
    return estimator(solver.problem, solver.x, y, steps, solver.outer_batch(k))


def assert_matches_finite_differences(estimator, solver):
    """Along random directions in x, for each replica."""
    _, gradient = estimate_with(estimator, solver)
    (y, steps), outer = solver.inner_loop(0), solver.outer_batch(0)
    generator, eps = torch.Generator().manual_seed(0), 3e-6

    def f(direction, length):
        x = {name: value + length * direction[name] for name, value in solver.x.items()}
        last = descend(solver.problem, x, y, steps)
        return solver.problem.outer_loss(x, last, outer).mean(dim=1)

    for _ in range(2):
        direction = {
            name: torch.randn(value.shape, generator=generator, dtype=value.dtype)
            for name, value in solver.x.items()
        }
        measured = (f(direction, eps) - f(direction, -eps)) / (2 * eps)
        claimed = sum(
            (gradient[name] * d).reshape(len(d), -1).sum(1) for name, d in direction.items()
        )
        assert measured.abs().min() > 1e-7
        torch.testing.assert_close(claimed, measured, rtol=1e-5, atol=1e-9)


def mentions(text, *names):
    """Whether one line of a message has these names in this order, whatever its other words."""
    return re.search(".*".join(map(re.escape, names)), text) is not None


def summary_of(folder):
    return json.loads((Path(folder) / "summary.json").read_text())


def metrics_by_job(folder):
    return {path.parent.name: path.read_text() for path in Path(folder).glob("*/metrics.csv")}


def isolated(command, as_root=False):
    """With loopback alone, since Ray looks for cloud services, and servers listen everywhere.

    It also gets processes of its own, which end with the command.
    """
    wrapped = ["unshare", "-unp" if as_root else "-rnp", "--kill-child", "--mount-proc", "sh", "-c"]
    wrapped += ['ip link set lo up && "$@"', "sh"]
    if (
        not shutil.which("unshare")
        or subprocess.run([*wrapped, "true"], capture_output=True).returncode
    ):
        pytest.skip("cannot make a network namespace")
    return [*wrapped, *command]
