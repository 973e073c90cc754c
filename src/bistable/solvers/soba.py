"""SOBA: Dagréou, Ablin, Vaiter and Moreau (2022), Algorithm 1 with SGD's directions."""

import torch

from bistable.core.params import added, scaled, trainable
from bistable.core.settings import Level
from bistable.data.replicas import Replicas
from bistable.problems.base import Problem
from bistable.solvers.base import Optimizer
from bistable.solvers.bilevel import BilevelSolver


class SOBA(BilevelSolver):
    """Takes one step on each of y, x and the solution v of H v = −∇_y f, all from the old values.

    H is the Hessian of g in y.

    Time: a Hessian-vector product on a training batch, and a gradient on a validation batch.
    Memory: one graph, and v, which is as large as y.

    Args:
        problem: The two losses and the starting point.
        data: The replicas' sets of samples.
        inner: The settings of the steps on y and on v.
        outer: The settings of the steps on x.
        optimizer: Builds the optimizer of x from parameters, `lr` and `weight_decay`.
    """

    plain_steps = True

    def __init__(
        self,
        problem: Problem,
        data: Replicas,
        *,
        inner: Level,
        outer: Level,
        optimizer: Optimizer = torch.optim.SGD,
    ) -> None:
        super().__init__(problem, data, inner=inner, outer=outer, optimizer=optimizer)
        self.v = scaled(trainable(self.y), 0.0)

    def training_step(self, k: int) -> None:
        zeta, alpha = self.inner_steps(k, taken=k).batch, self.inner.step_size(k + 1)
        g_y, Hv, Jv = self.g.products(self.x, self.y, self.v, zeta)
        f_x, f_y = self.f.gradient(self.x, self.y, self.outer_batch(k))

        self.y |= added(trainable(self.y), g_y, -alpha)
        self.v = added(self.v, added(Hv, f_y), -alpha)
        self.step_along(added(Jv, f_x), self.outer.step_size(k + 1))
