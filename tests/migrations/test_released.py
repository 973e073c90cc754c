"""What the first release stored and named still works. `whole/` has what it computed itself."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from hydra.utils import get_object
from pytorch_lightning import Trainer

from bistable import (
    TSGD,
    Evaluation,
    Level,
    Replicas,
    Reweighting,
    Split,
    load_model,
    load_run,
    predict,
)
from bistable.data.datasets.synthetic import logistic
from bistable.migrations.configs import moved
from tests.stored_runs import findings_of, shows, without_class_metrics
from tests.support import BARE, ROOT, mlp, summary_of

RELEASED = ROOT / "tests/fixtures/released"


def copy(name):
    return Path(shutil.copytree(RELEASED / name, name))


def assert_as_released(folder, file="metrics.csv"):
    actual, expected = pd.read_csv(folder / file), pd.read_csv(RELEASED / "whole" / folder / file)
    if file == "bounds.csv":  # it has gained columns, and a stricter verdict
        expected = expected.drop(columns="holds")
        actual = actual[expected.columns]
    actual = actual.loc[:, ~actual.columns.str.startswith("heldout_")]  # a pending job has them
    pd.testing.assert_frame_equal(without_class_metrics(actual), expected, rtol=1e-3, atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adam", "single_level"])
def test_an_interrupted_run_reports_and_continues(bistable, report, name):
    folder = copy(name)
    before = (folder / "metrics.csv").read_text()
    assert "interrupted" in report(folder).out
    assert load_model(folder, repeat=1)(torch.zeros(1, 10)).shape == (1, 2)
    said = bistable("--resume", folder).err
    assert said.count("Warning") == said.count("data.noise=")
    assert (folder / "metrics.csv").read_text().startswith(before)
    assert_as_released(folder)
    assert pd.read_csv(folder / "timing.csv")["seconds"].isna().all()
    if name == "adam":
        assert_as_released(folder, "bounds.csv")


@pytest.mark.slow
def test_a_sweep_reports_and_continues(bistable, report):
    folder = copy("sweep")
    assert "pending" in report(folder).out
    finished = (folder / "T=1,K=3/summary.json").read_bytes()
    bistable("--resume", folder)
    assert (folder / "T=1,K=3/summary.json").read_bytes() == finished
    for job in ("T=1,K=3", "T=1,K=6", "T=2,K=3", "T=2,K=6"):
        assert_as_released(folder / job)


@pytest.mark.slow
def test_a_cleaning_run_reports_predicts_and_is_recognised(bistable, report):
    folder = copy("cleaning")
    shutil.copytree(ROOT / "examples", "examples")
    suspects, stored = (folder / "suspects.csv").read_bytes(), summary_of(folder)
    [flagged] = findings_of(folder, "flagged", "terminal")
    assert flagged.numbers == {"flagged": stored["cleaning"]["flagged"], "samples": 600}
    assert shows(report(folder).out, flagged)
    [warning] = [each for each in stored["notes"] if each.startswith("Warning: 40 ")]
    assert warning.removeprefix("Warning: ") in (folder / "report.html").read_text()
    expected = pd.read_csv(RELEASED / "whole/predictions.csv", dtype={"id": str})
    predicted = predict(folder, "examples/trusted.csv")[:20]
    pd.testing.assert_frame_equal(predicted, expected, check_dtype=False)
    bistable(*stored["overrides"], "hydra.run.dir=cleaning")
    bistable("--resume", "cleaning")
    assert (folder / "suspects.csv").read_bytes() == suspects
    assert load_run(folder)["k"].max() == 20


def test_a_checkpoint_of_the_users_own_trainer_continues():
    split = Split(n_train=30, n_val=12, n_test=10, noise=0.3)
    data = Replicas(logistic(), split, repeats=2, swap=True, neighbours=1)
    levels = {"inner": Level(lr=0.2), "outer": Level(lr=0.1)}
    solver = TSGD(Reweighting(mlp(3)), data, T=2, optimizer=torch.optim.Adam, **levels)
    evaluation = Evaluation(2)
    trainer = Trainer(max_steps=7, callbacks=[evaluation], enable_checkpointing=False, **BARE)
    trainer.fit(solver, ckpt_path=RELEASED / "lightning.ckpt")
    expected = pd.read_csv(RELEASED / "whole/lightning/metrics.csv")
    pd.testing.assert_frame_equal(evaluation.metrics, expected, rtol=1e-3, atol=2e-6)


def test_every_target_still_loads():
    for name in (RELEASED / "targets.txt").read_text().split():
        if not name.startswith("hydra_plugins."):  # no folder names the sweeper
            assert get_object(moved(name)).__name__ == name.split(".")[-1]
