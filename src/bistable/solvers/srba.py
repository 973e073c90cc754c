"""SRBA: Dagréou, Moreau, Vaiter and Ablin (2024), Algorithm 1."""

import math

import torch
from pydantic import PositiveInt, validate_call

from bistable.core.params import Params, added, cloned, scaled, trainable
from bistable.core.settings import STRICT, Level
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.problems.base import Problem
from bistable.solvers.base import Optimizer
from bistable.solvers.bilevel import BilevelSolver


class SRBA(BilevelSolver):
    """SOBA with SARAH's variance reduction of its three directions, for x, y and v.

    The first step of each period computes them on all samples. Every other step adds to them how
    much they have changed on one batch since the previous step. As in the authors' benchmark, v is
    not projected onto a ball.

    Time: twice that of SOBA, and a pass over the training and validation sets in each period.
    Memory: the graph of a whole set, two more x and five more y.

    Args:
        problem: The two losses and the starting point.
        data: The replicas' sets of samples.
        inner: The settings of the steps on y and on v.
        outer: The settings of the steps on x.
        optimizer: Builds the optimizer of x from parameters, `lr` and `weight_decay`.
        period: The number of steps from one pass over all samples to the next. None takes as many
            steps as draw that many samples.
    """

    plain_steps = True
    draws_evenly = False
    to_save_memory = "use solver=soba, which never takes a whole set at once"

    @validate_call(config=STRICT)
    def __init__(
        self,
        problem: Problem,
        data: Replicas,
        *,
        inner: Level,
        outer: Level,
        optimizer: Optimizer = torch.optim.SGD,
        period: PositiveInt | None = None,
    ) -> None:
        super().__init__(problem, data, inner=inner, outer=outer, optimizer=optimizer)
        n, m = data.size("train"), data.size("val")
        per_step = (inner.batch_size or n) + (outer.batch_size or m)
        self.period = period or math.ceil((n + m) / per_step)
        self.v = scaled(trainable(self.y), 0.0)
        self.previous: tuple[Params, Params, Params] = {}, {}, {}
        self.directions: list[Params] = []

    def training_step(self, k: int) -> None:
        now, [(zeta, alpha)] = (self.x, self.y, self.v), self.inner_steps(k, taken=k)
        if k % self.period == 0:
            train, val = (self.data.draw(name, None, range(k, k + 1)) for name in ("train", "val"))
            self.directions = self.directions_at(*now, train, val)
        else:
            xi = self.outer_batch(k)
            new, old = (self.directions_at(*point, zeta, xi) for point in (now, self.previous))
            self.directions = [
                added(direction, added(a, b, -1))
                for direction, a, b in zip(self.directions, new, old, strict=True)
            ]
        self.previous = cloned(self.x), dict(self.y), self.v  # the optimizer steps x in place

        for_x, for_y, for_v = self.directions
        self.y |= added(trainable(self.y), for_y, -alpha)
        self.v = added(self.v, for_v, -alpha)
        self.step_along(for_x, self.outer.step_size(k + 1))

    def directions_at(
        self, x: Params, y: Params, v: Params, zeta: Batch, xi: Batch
    ) -> list[Params]:
        """Return SOBA's directions for x, y and v, on a training and a validation batch."""
        g_y, Hv, Jv = self.g.products(x, y, v, zeta)
        f_x, f_y = self.f.gradient(x, y, xi)
        return [added(Jv, f_x), g_y, added(Hv, f_y)]
