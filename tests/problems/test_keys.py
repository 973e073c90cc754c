"""Each key of a built-in model, problem or solver changes the run, or is refused."""

from functools import partial

import pytest
import torch
import yaml

import bistable
from bistable import InputError, Level
from bistable.core.arguments import bind_accepted
from bistable.core.user_code import locate
from bistable.data.datasets.gridworld import gridworld
from bistable.migrations.idle_keys import reset_idle_keys
from tests.support import (
    ROOT,
    TINY,
    blobs,
    mentions,
    mlp,
    regression_replicas,
    replicas,
    solver_for,
)

IMAGES = blobs(n=1000, shape=(1, 4, 4), classes=25)
MLP_KEYS = {"hidden": [3], "activation": "tanh", "init_scale": 0.5, "dropout": 0.5}
MLP_KEYS |= {"batch_norm": True, "shift": 1}
# Another value for every key of every option that has keys.
OTHER = {
    "model/mlp": MLP_KEYS,
    "model/small_mlp": MLP_KEYS,
    "model/linear": {"hidden": [3], "init_scale": 0.5},
    "model/cnn": {"channels": [2], "dropout": 0.5},
    "model/group_norm_cnn": {"channels": [2]},
    "model/resnet": {"depth": 8, "width": 2},
    "problem/distillation": {"per_class": 2},
    "problem/few_shot": {"method": "maml", "ways": 3, "shots": 2, "queries": 2, "features": 8},
    "problem/holder": {"alpha": 0.9},
    "problem/linear_cleaning": {"start_at": 0.0},
    "problem/reward": {"discount": 0.5},
    "problem/strongly_convex": {"mu": 0.5},
    "problem/weight_decay": {"per": "model", "start_at": -3.0, "ceiling": 1e-5},
    "problem/weight_net": {"hidden": 5, "integral": False},
    "solver/amigo": {"N": 2},
    "solver/baseline": {"kind": "oracle"},
    "solver/bome": {"eta": 5.0},
    "solver/exact": {"tikhonov": 1.0, "radius": 0.1},
    "solver/f2sa": {"penalty": 2.0, "growth": 0.5, "tied": False},
    "solver/meha": {"gamma": 1.0, "penalty": 2.0, "growth": 0.4, "auxiliary_lr": 0.3},
    "solver/pbgd": {"penalty": 2.0, "ramp": 0, "auxiliary_lr": 0.01},
    "solver/random_search": {"low": -5.0, "high": 1.0},
    "solver/sgd": {"tikhonov": 1.0, "radius": 0.1, "average": True},
    "solver/srba": {"period": 1},
    "solver/ssgd": {"simultaneous": True},
    "solver/stocbio": {"Q": 2},
    "solver/ttsa": {"Q": 2, "exponents": [0.1, 0.2]},
}
# Keys that tests of their own hold against theory.
ELSEWHERE = {"solver/sgd": {"rate", "excess_loss"}, "problem/weight_net": {"normalize"}}
LANGUAGE = ("causal_lm", "tiny_lm", "source_weights")


def node_of(option):
    content = yaml.safe_load((ROOT / f"conf/{option}.yaml").read_text())
    return content.get(option.partition("/")[0], content)


def build(option, **changes):
    node = node_of(option) | changes
    made = partial(locate(node.pop("_target_")), **node)
    group, name = option.split("/")
    if group == "model":
        return solver_for(replicas(IMAGES), bistable.Reweighting(made))
    if group == "solver":
        if made.func.single_level:
            problem, data = bistable.Classification(mlp()), replicas(single_level=True)
        else:
            problem, data = bistable.WeightDecay(mlp()), replicas()
        offered = {"inner": Level(lr=0.1), "outer": Level(lr=0.1)}
        offered["hypergradient"] = bistable.Neumann()
        return bind_accepted(made, **offered)(problem, data)
    problem = bind_accepted(made, model=mlp(3))()
    if name == "few_shot":
        data = replicas(problem.source(IMAGES), noise=0)
        return solver_for(data, problem, inner=Level(lr=0.1, batch_size=None))
    if name in ("holder", "strongly_convex"):
        return solver_for(regression_replicas(), problem)
    data = replicas(gridworld() if name == "reward" else None, noise=0)
    kind = bistable.F2SA if name == "weight_net" else bistable.UD
    return solver_for(data, problem, kind, T=2)


def outcome(option, **changes):
    solver = build(option, **changes)
    for k in range(3):
        solver.training_step(k)
    return torch.cat([v.flatten() for part in solver.output().values() for v in part.values()])


def test_no_key_is_missing_here():
    for group in ("model", "problem", "solver"):
        for path in (ROOT / "conf" / group).glob("*.yaml"):
            if path.stem not in LANGUAGE:
                option = f"{group}/{path.stem}"
                known = {"_target_", *OTHER.get(option, ()), *ELSEWHERE.get(option, ())}
                assert node_of(option).keys() == known


@pytest.mark.slow
@pytest.mark.parametrize("option", OTHER)
def test_each_key_changes_the_run(option):
    base = {"discount": 0.9} if option == "problem/reward" else {}  # its file interpolates it
    if option == "model/resnet":
        base = {"depth": 14, "width": 1}  # which is quicker
    default = outcome(option, **base)
    assert default.isfinite().all()
    for key, value in OTHER[option].items():
        assert not outcome(option, **base | {key: value}).equal(default), key


def few_shot(model, kind=bistable.TSGD, problem=(), **options):
    problem = bistable.FewShot(model, **dict(problem))
    data = replicas(problem.source(IMAGES), noise=0)
    return solver_for(data, problem, kind, inner=Level(lr=0.1, batch_size=None), **options)


IDLE = {
    "model.activation": lambda: build("model/linear", activation="relu"),
    "model.dropout": lambda: build("model/linear", dropout=0.5),
    "model.batch_norm": lambda: build("model/mlp", hidden=[], batch_norm=True),
    "model.shift": lambda: few_shot(mlp(3, shift=1)),
    "problem.features": lambda: few_shot(mlp(3), problem={"method": "maml", "features": 8}),
    "solver.simultaneous": lambda: few_shot(
        mlp(3), bistable.SSGD, simultaneous=True, hypergradient=bistable.Direct()
    ),
}


@pytest.mark.parametrize("key", IDLE)
def test_a_key_that_others_make_idle_is_refused(key):
    with pytest.raises(InputError, match=rf"{key}.*no effect"):
        IDLE[key]()


def test_a_stored_config_loses_its_idle_keys_and_no_others():
    def stored(**changes):
        parts = {"model": "mlp", "problem": "few_shot", "solver": "ssgd"}
        return {part: node_of(f"{part}/{parts[part]}") | changes.get(part, {}) for part in parts}

    config = stored(
        model=MLP_KEYS | {"hidden": []},
        problem={"method": "maml", "features": 8},
        solver={"simultaneous": True},
    )
    reset_idle_keys(config)
    assert config == stored(model={"hidden": [], "init_scale": 0.5}, problem={"method": "maml"})
    acting = {"model": MLP_KEYS | {"shift": 0}, "problem": {"features": 8}}
    reset_idle_keys(config := stored(**acting))
    assert config == stored(**acting)


def test_a_model_for_a_problem_that_takes_none_is_refused(bistable):
    job = [key for key in TINY if not key.startswith("model")]
    outcome = bistable(*job, "problem=linear_cleaning", "model=cnn", "K=1", fails=True)
    assert mentions(outcome.err, "`model`", "problem=reweighting")
