"""Hydra as its users know it."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.types import RunMode
from hydra.utils import instantiate
from omegaconf import OmegaConf

from bistable.cli.command import parser
from bistable.cli.config.loader import Loader
from bistable.cli.config.targets import _bound, factory
from tests.support import QUIET, ROOT, SMALL, TINY, summary_of

SHORT = [*SMALL, "logger=none", "T=1", "K=4", "hydra.sweep.dir=out"]


@pytest.mark.slow
def test_hydras_own_sweeper_reports_despite_a_failed_job(bistable):
    outcome = bistable("-m", *SHORT, "hydra/sweeper=basic", "repeats=0,1,2", fails=True)
    assert "repeats=0" in outcome.err
    assert pd.read_csv("out/results.csv")["repeats"].tolist() == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        "solver=soba inner.lr=0.5 problem=weight_decay +model.extra=[1,2] ~outer.schedule",
        "K=3 experiment=stability callbacks=[early_stopping] callbacks.early_stopping.patience=9",
        "hydra.job.chdir=true hydra/launcher=joblib hydra.launcher.n_jobs=3 seed=${hydra:job.num}",
        "hydra.job.config.override_dirname.exclude_keys=[K] K=1 T=2 +optimizer@second=adam",
    ],
)
def test_configs_are_composed_as_hydra_composes_them(overrides):
    args = parser().parse_args(["--config-name=config"])
    ours = Loader(args)
    theirs = ConfigLoaderImpl(ours.get_search_path())
    for given in (overrides.split(), overrides.split()[:1], overrides.split()):
        first, second = (
            OmegaConf.to_container(loader.load_configuration("config", given, RunMode.RUN))
            for loader in (ours, theirs)
        )
        assert first == second


def test_debug_keeps_the_traceback(bistable, module):
    module("mine", "def broken(solver): return 1 / 0")
    with pytest.raises(ZeroDivisionError):
        bistable(*TINY, "K=1", "+measurements.m._target_=mine.broken", "debug=true")


@pytest.mark.slow
@pytest.mark.parametrize("mode", [["hydra.run.dir=out"], ["-m", "hydra.sweep.dir=out"]])
def test_relative_paths_under_chdir(bistable, mode):
    shutil.copy(ROOT / "examples/train.csv", "train.csv")
    data = "data=table data.train=train.csv data.label=species data.id=tag repeats=1 K=1 T=1"
    bistable(*mode, *data.split(), "logger=none", "hydra.job.chdir=true")
    assert pd.read_csv("out/results.csv")["status"].tolist() == ["finished"]


@pytest.mark.slow
def test_job_numbers_survive_waves_and_later_launches(bistable):
    sweep = ["-m", *TINY, "seed=${hydra:job.num}", "T=1", "hydra.sweep.dir=out"]
    bistable(*sweep, "K=2,3")
    bistable(*sweep, "K=1,2,3")
    assert [summary_of(f"out/K={K}")["config"]["seed"] for K in (1, 2, 3)] == [2, 0, 1]


@pytest.mark.parametrize("arguments", ["-m T=3,4 --cfg job", "--cfg job T=3 experiment=figure1"])
def test_the_config_of_a_sweep_is_printed(bistable, arguments):
    assert yaml.safe_load(bistable(*arguments.split()).out)["T"] == 3


@pytest.mark.parametrize("mode", [["hydra.run.dir=out"], ["-m", "hydra.sweep.dir=out"]])
def test_an_escaped_interpolation_stays_text(bistable, module, mode):
    module("mine", "def note(solver, text): return {text: [1.0] * 5}")
    own = ["+measurements.m._target_=mine.note", r"+measurements.m.text='\${K}'"]
    bistable(*mode, *QUIET, "K=1", "T=1", "data=logistic", "model=linear", *own)
    [metrics] = Path("out").rglob("metrics.csv")
    assert "${K}" in pd.read_csv(metrics)


def test_targets_are_found_and_built_as_hydra_does():
    nested = {"_target_": "builtins.dict", "a": {"_target_": "torch.tensor", "_args_": [[1, 2]]}}
    later = {"_target_": "builtins.max", "_partial_": True, "_args_": [3]}
    node = {"_target_": "torchvision.models.googlenet", "now": [nested], "later": later}
    ours, theirs = factory(node, "model"), instantiate(node, _partial_=True, _convert_="all")
    assert ours.func is theirs.func
    assert ours.keywords["now"][0]["a"].equal(theirs.keywords["now"][0]["a"])
    assert ours.keywords["later"](5) == theirs.keywords["later"](5) == 5


@pytest.mark.parametrize("text", ["${K}", r"\${K}", "???", "100%25 ${"])
def test_text_beside_a_nested_target_stays_as_it_is(text):
    node = {
        "_target_": "builtins.dict",
        "text": text,
        "n": {"_target_": "builtins.list", "_args_": [[text]]},
    }
    assert _bound(node, "model")() == {"text": text, "n": [text]}


def test_a_nested_target_that_does_not_exist_gets_one_message(bistable):
    refusal = bistable(*QUIET, "+model.part._target_=nowhere.Part", fails=True)
    assert "model" in refusal.err and "nowhere.Part" in refusal.err


def test_a_launch_merges_its_config_files_once(bistable, monkeypatch, tmp_path):
    merges, merge = [], ConfigLoaderImpl._compose_config_from_defaults_list
    monkeypatch.setattr(
        ConfigLoaderImpl,
        "_compose_config_from_defaults_list",
        lambda *args, **kwargs: merges.append(1) or merge(*args, **kwargs),
    )
    bistable("--config-dir", tmp_path, *QUIET, "K=1", "T=1", "data=logistic", "model=linear")
    assert len(merges) == 1


def test_a_jobs_folder_can_be_named_by_its_number_and_its_keys(bistable):
    subdir = "hydra.sweep.subdir=job${hydra.job.num}_${T}"
    bistable("-m", *TINY, "K=1", "T=2,1", subdir, "hydra.sweep.dir=out")
    assert [summary_of(f"out/{job}")["config"]["T"] for job in ("job0_2", "job1_1")] == [2, 1]
