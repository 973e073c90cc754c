"""The parts from which SSGD, TSGD and UD are put together."""

from abc import abstractmethod

import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor

from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.errors import InputError
from bistable.hypergradients.auto import Auto
from bistable.hypergradients.base import Hypergradient, InnerSteps
from bistable.models.params import Params, leaves
from bistable.problems.base import Constants, Problem
from bistable.settings import STRICT, Level
from bistable.solvers.base import Optimizer, Solver


class BilevelSolver(Solver):
    """Holds x and y, each a dictionary of tensors with a leading replica axis.

    Args:
        T: Inner steps in each outer step. K is the trainer's `max_steps`.
        inner: The steps on y, which are plain SGD.
        outer: The steps on x.
        hypergradient: None takes `LowRank` where it applies, and otherwise `Unrolled`.
        optimizer: Builds the outer optimizer from parameters, `lr` and `weight_decay`.
    """

    @validate_call(config=STRICT)
    def __init__(
        self,
        problem: Problem,
        data: Replicas,
        *,
        T: PositiveInt = 1,
        inner: Level,
        outer: Level,
        hypergradient: Hypergradient | None = None,
        optimizer: Optimizer = torch.optim.SGD,
    ) -> None:
        super().__init__(data)
        self.problem, self.T, self.inner, self.outer = problem, T, inner, outer
        problem.prepare(data)
        self.hypergradient = (hypergradient or Auto()).suited_to(problem)
        starts = self.starts(lambda: problem.start(data))
        self.x = self.replicate([x for x, _ in starts])
        self.y = self.replicate([y for _, y in starts])
        self.make_optimizer(optimizer, self.x, outer)
        self._check_losses()

    def _check_losses(self) -> None:
        x, batch = leaves(self.x), self.data.draw("train", 2, range(1))
        f = self.problem.outer_loss(x, self.y, self.data.draw("val", 2, range(1)))
        for name, loss in ("outer", f), ("inner", self.problem.inner_loss(x, dict(self.y), batch)):
            if loss.shape != (len(self.data), 2):
                raise InputError(
                    f"{name}_loss must return a loss for each replica and sample, here of shape "
                    f"({len(self.data)}, 2), and not {tuple(loss.shape)}."
                )
        if f.requires_grad:
            return
        zero = "The outer gradient would be zero: f does not contain x in this problem, and"
        if not self.hypergradient.through_y:
            raise InputError(
                f"{zero} hypergradient={self.hypergradient.name} ignores how y depends on x. "
                "Use hypergradient=auto, or problem=features."
            )
        if self.inner.lr == 0:
            raise InputError(f"{zero} with inner.lr=0 y never depends on x. Raise inner.lr.")

    @abstractmethod
    def inner_loop(self, k: int) -> tuple[Params, InnerSteps]:
        """Where the inner loop of outer step k starts, and its steps."""

    def inner_steps(self, k: int, taken: int) -> InnerSteps:
        """The T steps of outer step k, after y has `taken` steps since it was initialised."""
        batch = self.data.draw("train", self.inner.batch_size, range(k * self.T, (k + 1) * self.T))
        lrs = [self.inner.step_size(taken + t + 1) for t in range(self.T)]
        return InnerSteps(batch, lrs, len(batch) // self.T, self.inner.weight_decay)

    def outer_batch(self, k: int) -> Batch:
        return self.data.draw("val", self.outer.batch_size, range(k, k + 1))

    def variables(self) -> dict[str, Params]:
        return {"x": self.x, "y": self.y}

    def score(self, output: dict[str, Params], batch: Batch) -> dict[str, Tensor]:
        return self.problem.score(output["x"], output["y"], batch)

    def constants(self) -> Constants | None:
        return self.problem.constants(self.data)

    @property
    def perturbed_batch_size(self) -> int | None:
        return self.outer.batch_size
