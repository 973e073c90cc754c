"""Every solver on every problem, with the settings that `conf/` gives the pair."""

import re
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from bistable.cli.config.schema import checked, describe
from bistable.cli.job.build import Builder
from tests.support import QUIET, ROOT, summary_of, train, vendors

CONF = ROOT / "conf"
SOLVERS, PROBLEMS = (
    sorted(p.stem for p in (CONF / g).glob("*.yaml")) for g in ("solver", "problem")
)
REGIMES = ["convex", "holder", "non_convex", "strongly_convex"]
# These train the problem's model, and leave its x aside.
WEIGHTING = ("baseline", "l2rw")
# The AUROC that a problem with weights must reach. The others go by their outer objective.
AUROC = {"reweighting": 0.53, "linear_cleaning": 0.6, "weight_net": 0.9}
# Outer steps, fewer where they cost more, and for the pairs that need more to show their course.
STEPS = {"ssgd": 40, "soba": 40, "saba": 20, "pbgd": 30, "ttsa": 15, "bome": 15, "sgd": 100}
STEPS |= {"srba": 20, "meha": 30}
FEW = 6
LONGER = {
    "reweighting": {"ssgd": 200, "bome": 70},
    "linear_cleaning": {"ssgd": 200},
    "weight_decay": {"bome": 100},
    "weight_net": {"tsgd": 60, "ssgd": 120, "ud": 20, "soba": 130, "saba": 110, "ttsa": 90}
    | {"amigo": 40, "stocbio": 40, "f2sa": 25, "bome": 40, "pbgd": 150}
    | {"srba": 110, "meha": 80},
}
# No step size was chosen on this seed. Its weight network starts out preferring wrong labels.
SEED = 0


def refused(solver, problem):
    if (solver in ("sgd", "exact")) != (problem == "classification"):
        return True
    if solver in WEIGHTING:
        return problem not in ("reweighting", "weight_net", "source_weights", "weight_decay")
    only = {"few_shot": ("ssgd", "tsgd", "ud"), "distillation": ("tsgd", "ud")}
    return solver not in only.get(problem, SOLVERS) or (solver, problem) == ("ssgd", "reward")


def own_data(problem):
    """The default data have no sources."""
    return vendors() if problem == "source_weights" else []


def pairs(are_refused):
    return [pair for pair in product(SOLVERS, PROBLEMS) if refused(*pair) == are_refused]


def settings(*overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        hydra = compose("config", overrides, return_hydra_config=True).hydra
        return checked(describe(compose("config", overrides), hydra).config)


def course(config, K, **changes):
    """The first and the last row of metrics."""
    builder = Builder(config.model_copy(update=changes | {"K": K}), Path())
    metrics = train(builder.solver(builder.data()), K)
    assert not metrics["diverged"].any()
    return metrics.iloc[0], metrics.iloc[-1]


@pytest.mark.slow
@pytest.mark.parametrize(("solver", "problem"), pairs(are_refused=False))
def test_a_pair_learns_as_it_comes(solver, problem, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    one = [f"seed={SEED}", "repeats=1", "swap=false", "data.n_test=20"]
    config = settings(f"solver={solver}", f"problem={problem}", *one, *own_data(problem))
    K = min(LONGER.get(problem, {}).get(solver) or STEPS.get(solver, FEW), config.K)
    if problem == "few_shot":  # so that few steps go through its tasks, and scoring them is quick
        K, config = FEW, config.model_copy(update={"data": config.data | {"n_val": 100}})
    start, end = course(config, K)
    still = replace(config.outer, lr=0.0)

    if problem == "classification":
        assert end["train_loss"] < 0.99 * start["train_loss"]
        return
    if problem not in REGIMES:  # where y moves towards other targets than those of f
        assert end["val_loss"] < start["val_loss"]
    if (solver, problem) == ("baseline", "source_weights"):
        return  # after its first steps, plain training only learns the vendors' wrong labels
    if solver in ("random_search", *WEIGHTING):
        assert end["val_loss"] < course(config, 1)[1]["val_loss"]
    elif problem in AUROC:  # a fixed x ranks alike in a shorter run
        assert (
            end["auroc"] > AUROC[problem] > course(config, max(K // 10, 1), outer=still)[1]["auroc"]
        )
    else:
        assert end["val_loss"] < course(config, K, outer=still)[1]["val_loss"]


@pytest.mark.slow
@pytest.mark.parametrize(("solver", "problem"), pairs(are_refused=True))
def test_any_other_pair_is_refused_by_name(bistable, solver, problem):
    given = [f"solver={solver}", f"problem={problem}", "hydra.run.dir=out", *own_data(problem)]
    said = " ".join(bistable(*QUIET, *given, fails=True).err.lower().split())
    for name in solver, problem:
        assert name.replace("_", "") in said.translate(str.maketrans("", "", "_- "))
    assert "solver=tsgd" in said and not Path("out").exists()


def test_step_sizes_belong_to_problems_and_pairs():
    for path in (CONF / "solver").glob("*.yaml"):
        assert path.stem == "sgd" or not re.search("lr:(?! null)", path.read_text())
    models = [path.stem for path in (CONF / "model").glob("*.yaml")]
    for path in (CONF / "pair").glob("*/*.yaml"):
        assert path.parent.name in PROBLEMS and path.stem in (*SOLVERS, *models)


@pytest.mark.slow
def test_the_command_line_and_an_experiment_win_over_a_pair(bistable):
    small = "K=1 repeats=1 model=linear data.n_train=20 data.n_val=20 data.n_test=20"
    sweep = "-m problem=weight_net solver=soba,amigo inner.lr=0.07 hydra.sweep.dir=out"
    bistable(*QUIET, *small.split(), *sweep.split())
    for solver, outer in {"soba": 0.05, "amigo": 0.02}.items():
        config = summary_of(f"out/solver={solver}")["config"]
        assert (config["inner"]["lr"], config["outer"]["lr"]) == (0.07, outer)
        assert config["optimizer"]["_target_"] == "torch.optim.Adam"
    experiment = settings("experiment=weight_decay", "solver=ud")
    assert (experiment.T, experiment.inner.lr) == (16, 0.25)


def test_a_solver_leaves_the_step_sizes_of_a_users_problem_alone(bistable):
    Path("mine/problem").mkdir(parents=True)
    Path("mine/problem/own.yaml").write_text(
        "# @package _global_\nproblem: {_target_: bistable.Reweighting}\nouter: {lr: 0.7}\n"
    )
    given = "problem=own solver=soba --config-dir mine --cfg job"
    assert OmegaConf.create(bistable(*given.split()).out).outer.lr == 0.7
