"""What all solvers share: the step counter, their state, and how their output is scored."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from bistable.data.batch import Batch
from bistable.data.randomness import torch_seeded
from bistable.data.replicas import Replicas
from bistable.models.params import Params, detached, replicate
from bistable.problems.base import Constants
from bistable.settings import Level

Optimizer = Callable[..., torch.optim.Optimizer]
Start = TypeVar("Start")


class Solver(LightningModule, ABC):
    """Trains every replica of `data` in lockstep. One of Lightning's steps is one step k.

    Batches are a function of k, so the loader only counts, and a solver continues exactly from
    its `state_dict` and its optimizer's.
    """

    #: Whether twins and neighbours change the training set, and not the validation set.
    single_level = False
    #: Whether the steps would be others in a longer run.
    depends_on_horizon = False
    optimizer: torch.optim.Optimizer | None = None

    def __init__(self, data: Replicas) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.data = data
        #: The number of finished steps.
        self.k = 0

    @abstractmethod
    def variables(self) -> dict[str, Params]:
        """All that changes in training, by name."""

    def output(self) -> dict[str, Params]:
        """What the algorithm returns now."""
        return self.variables()

    @abstractmethod
    def score(self, output: dict[str, Params], batch: Batch) -> dict[str, Tensor]:
        """The `loss`, and for classifiers the `error`, of an output on each sample."""

    def original(self, copy: int = 0) -> dict[str, Params]:
        """The output of each group's original, or of another of its copies."""
        return {
            part: {name: self.data.by_copy(value)[:, copy] for name, value in params.items()}
            for part, params in self.output().items()
        }

    @abstractmethod
    def constants(self) -> Constants | None:
        """Those of that loss, if they are known."""

    @property
    @abstractmethod
    def perturbed_batch_size(self) -> int | None:
        """How many samples a step draws from the set that twins and neighbours change."""

    def starts(self, start: Callable[[], Start]) -> list[Start]:
        """Call `start` for each group of copies, under that group's seed."""
        results = []
        for seed in self.data.seeds("start"):
            with torch_seeded(seed):
                results.append(start())
        return results

    def replicate(self, starts: list[Params]) -> Params:
        return replicate(starts, self.data.copies, self.data.pool.dtype, self.data.pool.device)

    def make_optimizer(self, optimizer: Optimizer, params: Params, level: Level) -> None:
        self._stepped = params
        values = list(params.values())
        self.optimizer = optimizer(values, lr=level.lr, weight_decay=level.weight_decay)

    def step_along(self, gradient: Params, lr: float) -> None:
        """The one optimizer step that ends step k."""
        optimizer: Any = self.optimizers()
        for name, value in self._stepped.items():
            value.grad = gradient[name]
        optimizer.param_groups[0]["lr"] = lr
        optimizer.step()
        self.k += 1

    def configure_optimizers(self) -> torch.optim.Optimizer | None:
        return self.optimizer

    def train_dataloader(self) -> range:
        return range(self.k, sys.maxsize)

    def get_extra_state(self) -> dict[str, Any]:
        return {"k": self.k} | {name: detached(v) for name, v in self.variables().items()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.k = state["k"]
        for part, params in self.variables().items():
            for name, value in params.items():
                value.copy_(state[part][name])
