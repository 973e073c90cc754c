"""MEHA: Liu, Liu, Yao, Zeng and Zhang (2024), Algorithm 1 for smooth losses."""

from dataclasses import replace

import torch
from pydantic import NonNegativeFloat, PositiveFloat, validate_call

from bistable.core.params import added, cloned, trainable
from bistable.core.settings import STRICT, Level
from bistable.data.replicas import Replicas
from bistable.problems.base import Problem
from bistable.solvers.base import Optimizer
from bistable.solvers.bilevel import BilevelSolver


class MEHA(BilevelSolver):
    """Takes one step on each of θ, x and y, to minimise f/c + g minus g's Moreau envelope.

    The envelope at (x, y) is the least value of g(x, θ) + ‖θ − y‖²/(2γ) over θ, and the penalty c
    grows with k. y steps along ∇_y f, so it sees the validation set directly. The paper takes full
    batches. Here θ has a training batch of its own, and the steps on x and y share another.

    Time: four gradients on training batches, and two on a validation batch. Memory: one graph, and
    θ, which is as large as y.

    Args:
        problem: The two losses and the starting point.
        data: The replicas' sets of samples.
        inner: The settings of the steps on y and on θ.
        outer: The settings of the steps on x.
        optimizer: Builds the optimizer of x from parameters, `lr` and `weight_decay`.
        gamma: γ. The smaller it is, the closer θ stays to y.
        penalty: c in the first step.
        growth: The exponent in c = penalty · (k + 1)^growth. The paper's theory needs it below ½.
        auxiliary_lr: The size of the steps on θ, before the inner schedule. None takes `inner.lr`.
            Under a small γ it must be larger than that, or y and θ drift off together.
    """

    second_order = False
    y_meets_val = True
    plain_steps = True

    @validate_call(config=STRICT)
    def __init__(
        self,
        problem: Problem,
        data: Replicas,
        *,
        inner: Level,
        outer: Level,
        optimizer: Optimizer = torch.optim.SGD,
        gamma: PositiveFloat = 100.0,
        penalty: PositiveFloat = 1.0,
        growth: NonNegativeFloat = 0.25,
        auxiliary_lr: PositiveFloat | None = None,
    ) -> None:
        super().__init__(problem, data, inner=inner, outer=outer, optimizer=optimizer)
        self.gamma, self.penalty, self.growth = gamma, penalty, growth
        self.auxiliary = replace(inner, lr=auxiliary_lr or inner.lr)
        self.theta = cloned(self.y)

    def training_step(self, k: int) -> None:
        y, theta, xi = self.y, self.theta, self.outer_batch(k)
        (zeta_theta, alpha), (zeta, _) = self.inner_steps(k, taken=k, extra=1)
        eta, c = self.auxiliary.step_size(k + 1), self.penalty * (k + 1) ** self.growth

        # θ ← θ − η (∇_y g(x, θ) + (θ − y)/γ)
        _, g_theta = self.g.gradient(self.x, theta, zeta_theta)
        offset = added(trainable(theta), y, -1)
        theta |= added(trainable(theta), added(g_theta, offset, 1 / self.gamma), -eta)

        # x ← x − β (∇_x f(x, y)/c + ∇_x g(x, y) − ∇_x g(x, θ)). The copies protect the buffers.
        g_x_at_y, _ = self.g.gradient(self.x, dict(y), zeta)
        g_x_at_theta, _ = self.g.gradient(self.x, dict(theta), zeta)
        f_x, _ = self.f.gradient(self.x, y, xi)
        direction = added(added(g_x_at_y, g_x_at_theta, -1), f_x, 1 / c)
        self.step_along(direction, self.outer.step_size(k + 1))

        # y ← y − α (∇_y f(x, y)/c + ∇_y g(x, y) + (θ − y)/γ), with the new x and θ
        (_, f_y), (_, g_y) = self.f.gradient(self.x, y, xi), self.g.gradient(self.x, y, zeta)
        offset = added(trainable(theta), y, -1)
        y |= added(trainable(y), added(added(g_y, f_y, 1 / c), offset, 1 / self.gamma), -alpha)
