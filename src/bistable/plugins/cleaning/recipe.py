"""The recipe of cleaning, whose settings are in conf/experiment/clean.yaml.

The command composes that file with Hydra. `bistable.clean` loads only that one file and builds its
solver here, since composing the whole config would slow down every first call.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, cast

import torch
from omegaconf import OmegaConf

from bistable import MLP, TSGD, Level, LowRank, Replicas, Reweighting, Samples, Solver, Split
from bistable.core.arguments import explain_validation_errors
from bistable.core.conf import CONF
from bistable.plugins.cleaning.comparison import Cleaner
from bistable.plugins.cleaning.refit import Refit
from bistable.plugins.cleaning.trial import Trial
from bistable.training.train import steps_for, train

#: The overrides with which `bistable.clean` answers in seconds, as the command would take them.
QUICK = {
    "model.hidden": [64],
    "outer.lr": 0.1,
    "outer.batch_size": 256,
    "clean.refit.epochs": 8,
    "+clean.refit.fewest_steps": 100,
    "+clean.refit.most_steps": 6000,
}
# `bistable.clean` takes half the steps of this many epochs. Its larger outer.lr makes up for that.
EPOCHS = 20


def make_cleaner(
    settings: Mapping[str, Any], build: Callable[[Replicas], Solver], first: Callable[[], Solver]
) -> Cleaner:
    """Return the `Cleaner` that a config describes.

    Args:
        settings: The config's section `clean`.
        build: Builds a new solver on a fold's data.
        first: Returns the run's own solver. Each fold's solver takes as many steps as that has.
    """

    def learn(data: Replicas) -> Solver:
        solver = build(data)
        solver.set_run_length(first().run_length)  # which may have stopped early
        train(solver, first().k)
        return solver

    with explain_validation_errors("clean.refit"):
        refit = Refit(**settings["refit"])
    return Cleaner(learn, settings["method"], settings["threshold"], refit)


def try_out(samples: Samples, seed: int) -> tuple[Cleaner, Replicas, Trial]:
    """Learn the weights as `experiment=clean` does with the `QUICK` overrides.

    Return the cleaner, the data with their single replica, and the trial that judges the labels.
    """
    config = _config()
    data = Replicas(samples, Split(), seed=seed, sampling=config["sampling"], hold_out=False)
    solver = _solver(data)
    cleaner = make_cleaner(config["clean"], _solver, lambda: solver)
    cleaner.check(solver)
    if not data.samples.nothing_trusted:
        per_step = config["T"] * config["inner"]["batch_size"]
        train(solver, steps_for(EPOCHS, data.size("train"), per_step) // 2)
    return cleaner, data, cleaner.trial(solver, 0)


def _solver(data: Replicas) -> TSGD:
    """Return the solver of `experiment=clean`, on `data`."""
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
    """Return the content of conf/experiment/clean.yaml, with the `QUICK` overrides applied."""
    config = OmegaConf.load(CONF / "experiment/clean.yaml")
    for key, value in QUICK.items():
        OmegaConf.update(config, key.removeprefix("+"), value)
    return cast(dict[str, Any], OmegaConf.to_container(config))
