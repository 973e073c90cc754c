"""Random search: Bao, Wu, Li, Zhu and Zhang (2021), Algorithm 2, which they call CV."""

import math

import torch
from pydantic import PositiveInt, validate_call

from bistable.core.errors import InputError
from bistable.core.params import cloned
from bistable.core.settings import STRICT, Level
from bistable.data.replicas import Replicas
from bistable.hypergradients.base import descend
from bistable.problems.base import Problem
from bistable.solvers.bilevel import BilevelSolver

# Validation samples scored at a time.
CHUNK = 500


class RandomSearch(BilevelSolver):
    """Draws a random x in each step, trains y from y⁰, and keeps the best pair so far.

    The best pair has the lowest loss on the whole validation set.

    Time: T gradients on training batches, and a pass over the validation set. Memory: one graph,
    and y⁰.

    Args:
        problem: The two losses and the starting point.
        data: The replicas' sets of samples.
        T: The number of inner steps for each candidate.
        inner: The settings of the steps on y.
        low: Each entry of x is drawn uniformly between `low` and `high`. None takes the lower end
            of the problem's `search_range`.
        high: None takes the upper end of that range.
    """

    name = "random search"
    second_order = implicit = False
    restarts = True
    unsaved = ("y0",)

    @validate_call(config=STRICT)
    def __init__(
        self,
        problem: Problem,
        data: Replicas,
        *,
        T: PositiveInt = 1,
        inner: Level,
        low: float | None = None,
        high: float | None = None,
    ) -> None:
        low = problem.search_range[0] if low is None else low
        high = problem.search_range[1] if high is None else high
        if low >= high:
            raise InputError(f"solver.low={low} is not below solver.high={high}. Lower it.")
        super().__init__(problem, data, T=T, inner=inner, outer=Level(lr=0, batch_size=None))
        self.low, self.high, self.y0 = low, high, cloned(self.y)
        self.least = torch.full((len(data),), math.inf, dtype=torch.float64).to(data.pool.device)

    def training_step(self, k: int) -> None:
        shapes = {name: value.shape[1:] for name, value in self.x.items()}
        x = self.random(
            lambda: {n: torch.empty(s).uniform_(self.low, self.high) for n, s in shapes.items()}
        )
        self.hold_control(x)
        y = descend(self.problem, x, cloned(self.y0), self.inner_steps(k, taken=0))
        with torch.no_grad():
            # A fold replaces its left-out rows by others, which all candidates must share.
            whole = self.outer_batch(0 if self.data.folds else k)
            parts = [self.problem.outer_loss(x, y, xi) for xi in whole.split(CHUNK)]
        loss = torch.cat(parts, dim=1).double().mean(dim=1)

        better = loss < self.least
        self.least = loss.where(better, self.least)
        for best, candidate in (self.x, x), (self.y, y):
            for name, value in best.items():
                value[better] = candidate[name][better]
        self.finish_step()
