"""A folder that was begun under other defaults keeps its own settings."""

import shutil
from pathlib import Path

import pytest

from bistable.cli.config import schema as config
from tests.support import QUIET, ROOT, mentions, summary_of

TOY = [*QUIET, "data=logistic", "model=linear", "T=1", "repeats=2", "data.n_test=20"]
TOY += ["data.n_train=20", "data.n_val=20"]
RUN = [*TOY, "K=2", "hydra.run.dir=out"]


@pytest.fixture
def release(monkeypatch, tmp_path):
    """Changes a default in a copy of the package's config, as a later release would."""
    conf = shutil.copytree(ROOT / "conf", tmp_path / "conf")
    for module in ("schema", "loader", "usage"):
        monkeypatch.setattr(f"bistable.cli.config.{module}.CONF", conf)

    def change(old, new, file="config.yaml"):
        text = (conf / file).read_text(encoding="utf-8")
        assert old in text
        (conf / file).write_text(text.replace(old, new), encoding="utf-8")
        config.packaged_defaults.cache_clear()

    yield change
    config.packaged_defaults.cache_clear()


def test_a_run_keeps_its_defaults_and_refuses_another_command(bistable, release):
    bistable(*RUN, "seed=3")
    release("sampling: uniform", "sampling: epochs")
    release("- optimizer: sgd", "- optimizer: adam")
    release("signal: 2.0", "signal: 3.0", "data/logistic.yaml")
    for also in ([], ["threads=1"]):
        assert "data.signal=2.0" in bistable(*RUN, "seed=3", *also).err
    for other in ("sampling=epochs", "optimizer=adam", "+measurements.m._target_=a.b", "seed=4"):
        assert "another config" in bistable(*RUN, "seed=3", other, fails=True).err
    assert mentions(bistable(*RUN, fails=True).err, "seed ", "3", "0")
    assert summary_of("out")["config"]["sampling"] == "uniform"


@pytest.mark.slow
def test_an_edit_to_the_users_own_config_is_still_refused(bistable, release):
    Path("mine/experiment").mkdir(parents=True)
    own, run = Path("mine/experiment/mine.yaml"), ["--config-dir", "mine", "experiment=mine", *RUN]
    own.write_text("# @package _global_\ninner: {lr: 0.3}")
    bistable(*run)
    release("sampling: uniform", "sampling: epochs")
    assert "sampling=uniform" in bistable(*run).err
    own.write_text("# @package _global_\ninner: {lr: 0.4}")
    assert mentions(bistable(*run, fails=True).err, "inner.lr", "0.3", "0.4")


@pytest.mark.slow
def test_only_resume_adds_a_job_to_an_old_sweep_and_it_has_the_sweeps_settings(bistable, release):
    sweep = ["-m", *TOY, "hydra.sweep.dir=out"]
    bistable(*sweep, "K=1,2")
    release("sampling: uniform", "sampling: epochs")
    assert bistable(*sweep, "K=1,2", "threads=1").err.count("sampling=uniform") == 1
    assert "`bistable --resume out`" in bistable(*sweep, "K=2,3", fails=True).err
    bistable("--resume", "out", "K=3")
    assert summary_of("out/K=3")["continued_from"] == "K=2"
    assert summary_of("out/K=3")["config"]["sampling"] == "uniform"
    bistable("--resume", "out", "K=1", "sampling=epochs")  # which is today's default
    assert summary_of("out/K=1,sampling=epochs")["config"]["sampling"] == "epochs"
    assert len(list(Path("out").glob("*/summary.json"))) == 4


@pytest.mark.slow
def test_an_experiment_keeps_its_grid_and_needs_none_of_todays_keys(bistable, release):
    grid = "# @package _global_\nhydra: {mode: MULTIRUN, sweeper: {params: {K: '1,2'}}}"
    Path("conf/experiment/grid.yaml").write_text(grid)
    sweep = ["-m", "experiment=grid", *TOY, "data.signal=1.5", "hydra.sweep.dir=out"]
    bistable(*sweep)
    shutil.rmtree("out/K=2")
    release("'1,2'", "'3,4'", "experiment/grid.yaml")
    assert "--resume" in bistable(*sweep, fails=True).err
    release("signal", "strength", "data/logistic.yaml")
    bistable("--resume", "out")
    assert {path.parent.name for path in Path("out").glob("*/summary.json")} == {"K=1", "K=2"}
    assert summary_of("out/K=2")["config"]["data"]["source"]["signal"] == 1.5


@pytest.mark.slow
def test_a_search_keeps_its_defaults_in_the_trials_that_it_had_not_begun(bistable, release):
    search = ["-m", *TOY, "hydra/sweeper=basic", "hydra.sweep.dir=out"]
    bistable(*search, "K=1,2")
    shutil.rmtree("out/1")
    release("sampling: uniform", "sampling: epochs")
    assert "--resume" in bistable(*search, "K=3", fails=True).err
    bistable("--resume", "out", "K=3,2,1")
    configs = [summary_of(path.parent)["config"] for path in Path("out").glob("*/summary.json")]
    assert sorted((each["K"], each["sampling"]) for each in configs) == [
        (K, "uniform") for K in (1, 2, 3)
    ]
