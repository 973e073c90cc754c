"""The defaults for the default network on tables and arrays: what they reach, and who gets them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from bistable import predict
from tests.solvers.test_pairs import settings
from tests.support import QUIET, blobs, summary_of

# T, the step size and the batch size of each level, and the scale of the initial weights.
FOR_TABLES = 10, 0.2, 32, 200, 32, 0.3
OTHERWISE = 32, 0.01, 8, 100, 8, 1
ON_ARRAYS = [*QUIET, "data=arrays", "data.train=train.npz", "data.val=val.npz", "repeats=1"]


def write_arrays(inputs, labels, n_train, n_val):
    np.savez("train.npz", X=inputs[:n_train], y=labels[:n_train])
    np.savez("val.npz", X=inputs[n_train:][:n_val], y=labels[n_train:][:n_val])


def kept_error(inputs, labels):
    return np.mean(predict("out", inputs)["prediction"].astype(int) != labels)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("data=table", FOR_TABLES),
        ("data=arrays solver=baseline model=small_mlp", FOR_TABLES),
        ("data=table data.task=regression", (10, 0.02, 32, 50, 32, 0.3)),
        ("data=table T=3 inner.lr=0.01 model.init_scale=1", (3, 0.01, 32, 200, 32, 1)),
        ("data=folder", OTHERWISE),
        ("data=table model.hidden=[8,8]", OTHERWISE),
        ("data=table inner.optimizer=adam", OTHERWISE),
        ("data=table model._target_=mine.Net", (*OTHERWISE[:-1], None)),
        ("data=table solver=l2rw", OTHERWISE),
        ("data=table problem=features", (32, 0.05, 8, 0.05, 8, 1)),
        ("data=table experiment=clean", (8, 0.1, 64, 0.05, 1024, 1)),
    ],
)
def test_which_jobs_get_the_defaults_for_tables(overrides, expected):
    job = settings(*overrides.split())
    levels = job.inner.lr, job.inner.batch_size, job.outer.lr, job.outer.batch_size
    assert (job.T, *levels, job.model.get("init_scale")) == expected


@pytest.mark.slow
def test_on_many_classes_the_kept_model_matches_logistic_regression(bistable):
    samples = blobs(n=2500, shape=(8,), classes=26)
    inputs = samples.inputs + 5 * np.random.default_rng(1).normal(size=(2500, 1))
    labels = samples.targets
    write_arrays(inputs, labels, 1200, 300)
    bistable(*ON_ARRAYS, "folds=2", "control=false", "eval_every=50", "hydra.run.dir=out")
    linear = LogisticRegression(max_iter=1000)
    accuracy = linear.fit(inputs[:1200], labels[:1200]).score(inputs[1500:], labels[1500:])
    assert kept_error(inputs[1500:], labels[1500:]) < 1 - accuracy + 0.02


@pytest.mark.slow
def test_on_25_rows_of_600_columns_the_kept_model_matches_the_nearest_mean(bistable):
    """For Gaussian classes of equal spread, the nearest mean is hard to beat."""
    rng = np.random.default_rng(0)
    labels = np.arange(525) % 2
    inputs = 0.15 * rng.normal(size=(2, 600))[labels] + rng.normal(size=(525, 600))
    write_arrays(inputs, labels, 20, 5)
    bistable(*ON_ARRAYS, "K=20", "hydra.run.dir=out")
    means = np.stack([inputs[label:20:2].mean(axis=0) for label in (0, 1)])
    nearest = np.linalg.norm(inputs[25:, None] - means, axis=2).argmin(axis=1)
    assert summary_of("out")["best_k"][0] > 0
    assert kept_error(inputs[25:], labels[25:]) < np.mean(nearest != labels[25:]) + 0.03


@pytest.mark.slow
def test_a_run_that_began_under_the_earlier_defaults_keeps_them(bistable):
    samples = blobs(n=60)
    write_arrays(samples.inputs, samples.targets, 40, 20)
    earlier = "T=32 inner.lr=0.01 inner.batch_size=8 outer.lr=100 outer.batch_size=8"
    typed = [*earlier.split(), "model.init_scale=1"]
    bistable(*ON_ARRAYS, "K=2", *typed, "hydra.run.dir=out")
    summary = summary_of("out")
    summary["overrides"] = [each for each in summary["overrides"] if each not in typed]
    Path("out/summary.json").write_text(json.dumps(summary | {"defaults": "earlier"}))
    bistable("--resume", "out", "hydra.run.dir=again")
    assert pd.read_csv("again/metrics.csv").equals(pd.read_csv("out/metrics.csv"))
    assert "inner.lr=0.01" in bistable(*ON_ARRAYS, "K=2", "hydra.run.dir=out").err
