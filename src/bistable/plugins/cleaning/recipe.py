"""The recipe of cleaning. conf/experiment/clean.yaml has its numbers, for `clean` too."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import torch
import yaml

from bistable.core.arguments import explain_validation_errors
from bistable.core.conf import CONF
from bistable.core.settings import Level, Split
from bistable.data.replicas import Replicas
from bistable.data.samples import Samples
from bistable.models.zoo.mlp import MLP
from bistable.plugins.cleaning.comparison import Cleaner
from bistable.plugins.cleaning.refit import Refit
from bistable.plugins.cleaning.trial import Trial
from bistable.plugins.fastpath.lowrank import LowRank
from bistable.problems.reweighting import Reweighting
from bistable.solvers.base import Solver
from bistable.solvers.tsgd import TSGD
from bistable.training.train import steps_for, train

#: What `clean` sets otherwise than the command, for an answer in seconds.
QUICK = {
    "model.hidden": [64],
    "outer.lr": 0.1,
    "outer.batch_size": 256,
    "clean.refit.epochs": 8,
    "+clean.refit.fewest_steps": 100,
    "+clean.refit.most_steps": 6000,
}
# Its K is half of what so many epochs give the command, and its larger outer step makes up for it.
EPOCHS = 20


def cleaner(
    settings: Mapping[str, Any], build: Callable[[Replicas], Solver], first: Callable[[], Solver]
) -> Cleaner:
    """From the config's section `clean`. Each fold's solver trains as long as the `first` has."""

    def learn(data: Replicas) -> Solver:
        train(solver := build(data), first().k)
        return solver

    with explain_validation_errors("clean.refit"):
        refit = Refit(**settings["refit"])
    return Cleaner(learn, settings["method"], settings["threshold"], refit)


def try_out(samples: Samples, seed: int) -> tuple[Cleaner, Replicas, Trial]:
    """What experiment=clean does with the `QUICK` settings, up to its first suspects."""
    config = _config()
    data = Replicas(samples, Split(), seed=seed, sampling=config["sampling"], hold_out=False)
    solver = _solver(data)
    ours = cleaner(config["clean"], _solver, lambda: solver)
    ours.check(solver)
    if not data.samples.nothing_trusted:
        per_step = config["T"] * config["inner"]["batch_size"]
        train(solver, steps_for(EPOCHS, data.size("train"), per_step) // 2)
    return ours, data, ours.trial(solver, 0)


def _solver(data: Replicas) -> TSGD:
    config = _config()
    return TSGD(
        Reweighting(partial(MLP, **config["model"])),
        data,
        T=config["T"],
        inner=Level(**config["inner"]),
        outer=Level(**config["outer"]),
        optimizer=torch.optim.Adam,
        hypergradient=LowRank(block_rows=128),  # PyTorch's version, which compiles nothing
    )


@cache
def _config() -> dict[str, Any]:
    config: dict[str, Any] = yaml.safe_load((CONF / "experiment/clean.yaml").read_bytes())
    for key, value in QUICK.items():
        *sections, name = key.lstrip("+").split(".")
        node = config
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = value
    return config
