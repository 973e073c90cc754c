from pathlib import Path

import optuna
import pandas as pd
import pytest
import yaml

from bistable import Sweep
from bistable.core.registry import plugins
from bistable.measurements.metrics import metric_table
from tests.support import SMALL, TINY, mentions

SHORT = [*SMALL, "logger=none", "T=1", "K=4", "hydra.sweep.dir=out"]
SEARCH = ["-m", *TINY, "T=1", "K=4", "hydra/sweeper=optuna", "hydra.sweeper.sampler.seed=0"]
SEARCH += ["hydra.sweeper.n_trials=3", "inner.lr=interval(0.01,1)", "hydra.sweep.dir=out"]


def found():
    return yaml.safe_load(Path("out/optimization_results.yaml").read_text())


@pytest.mark.slow
def test_optuna_tunes_the_objective_and_ends_in_a_report(bistable):
    search = "hydra/sweeper=optuna hydra.sweeper.n_trials=6 hydra.sweeper.sampler.seed=0"
    outcome = bistable(
        "-m", *SHORT, *search.split(), "inner.lr=0.01,0.3,1e9", "objective=test_loss"
    )
    best = yaml.safe_load(Path("out/optimization_results.yaml").read_text())
    results = pd.read_csv("out/results.csv").sort_values("test_loss")
    assert "diverged" in set(results["status"]) and "out/report.html" in outcome.out
    assert outcome.err.count("Hypergradient: ") == 1
    assert best["best_value"] == pytest.approx(results["test_loss"].iloc[0])
    assert best["best_params"]["inner.lr"] == results["inner.lr"].iloc[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "metric", "best"),
    [
        ("objective=auroc", "auroc", max),
        ("objective=[auroc] hydra.sweeper.direction=minimize", "auroc", min),
        ("objective=own hydra.sweeper.direction=maximize", "own", max),
    ],
)
def test_the_best_trial_is_the_best(bistable, module, arguments, metric, best):
    module("mine", "def own(solver): return {'own': [solver.inner.lr] * 2}")
    bistable(*SEARCH, "+measurements.m._target_=mine.own", *arguments.split())
    values = Sweep("out").results()[metric]
    assert values.nunique() == 3 and found()["best_value"] == pytest.approx(best(values))


@pytest.mark.slow
def test_each_of_several_objectives_has_its_direction_and_a_stored_study_keeps_them(bistable):
    stored = ["hydra.sweeper.storage=sqlite:///x.db", "hydra.sweeper.study_name=mine"]
    bistable(*SEARCH, *stored, "objective=[val_loss,auroc]")
    results = Sweep("out").results()
    losses, aurocs = zip(*(each["values"] for each in found()["solutions"]), strict=True)
    assert min(losses) == pytest.approx(results["val_loss"].min())
    assert max(aurocs) == pytest.approx(results["auroc"].max())
    study = optuna.load_study(study_name="mine", storage="sqlite:///x.db")
    assert [way.name for way in study.directions] == ["MINIMIZE", "MAXIMIZE"]
    assert len(study.trials) == 3
    errors = bistable(*SEARCH, *stored, "objective=[auroc,val_loss]", fails=True).err
    assert mentions(errors, "direction", "hydra.sweeper.study_name")


@pytest.mark.parametrize("idle", ["inner.gamma=0.5", "inner.gamma=interval(0.1,0.9)"])
def test_a_key_that_no_trial_could_use_is_refused(bistable, idle):
    assert mentions(bistable(*SEARCH, idle, fails=True).err, "inner.gamma", "inner.schedule=step")
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_key_that_one_of_the_choices_uses_is_accepted(bistable):
    bistable(*SEARCH, "inner.gamma=0.5", "inner.schedule=cosine,step")
    assert len(Sweep("out").results()) == 3


@pytest.mark.slow
def test_a_key_that_an_interval_of_the_experiment_uses_is_accepted(bistable):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/noisy.yaml").write_text(
        "# @package _global_\ndata: {noise: 0}\n"
        "hydra: {sweeper: {params: {data.noise: 'interval(0.0,0.4)'}}}"
    )
    bistable("--config-dir", "mine", *SEARCH, "experiment=noisy", "data.noise_kind=pairs")
    assert len(Sweep("out").results()) == 3


def test_a_swept_objective_is_refused(bistable):
    assert "same objective" in bistable(*SEARCH, "objective=auroc,gap", fails=True).err


def test_each_of_the_packages_metrics_has_one_direction():
    directions = {name: row.direction for name, row in metric_table(plugins()).items()}
    maximized = {name for name, way in directions.items() if way != "minimize"}
    assert maximized == {"auroc", "gain", "weight_precision", "weight_recall", "weight_f1"}
    assert directions["auroc"] == directions["gain"] == "maximize"
    assert "val_perplexity" in directions
