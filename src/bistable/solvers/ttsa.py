"""TTSA: Hong, Wai, Wang and Yang (2020), Algorithm 1."""

import torch
from pydantic import NonNegativeFloat, PositiveInt, validate_call

from bistable.core.counts import spend
from bistable.core.params import added, scaled, trainable
from bistable.core.settings import STRICT, Level
from bistable.data.replicas import Replicas
from bistable.problems.base import Problem
from bistable.solvers.base import Optimizer
from bistable.solvers.bilevel import BilevelSolver


class TTSA(BilevelSolver):
    """One step on y, and a slower one on x. H⁻¹∇_y f is one random term of Q of a Neumann series.

    The two step sizes fall like k to the minus `exponents`.

    Time: a gradient and on average (Q + 1)/2 Hessian-vector products on training batches, and a
    gradient on a validation batch. Every step is charged that average. Memory: one graph.
    """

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
        Q: PositiveInt = 10,
        exponents: tuple[NonNegativeFloat, NonNegativeFloat] = (0.4, 0.6),
    ) -> None:
        super().__init__(problem, data, inner=inner, outer=outer, optimizer=optimizer)
        self.Q, self.exponents = Q, exponents

    def training_step(self, k: int) -> None:
        x, steps = self.x, self.inner_steps(k, taken=k, extra=self.Q)
        (zeta, alpha), *curvatures, (last, _) = steps
        inner_decay, outer_decay = ((k + 1) ** -exponent for exponent in self.exponents)
        _, g_y = self.g.gradient(x, self.y, zeta)
        self.inner_lr = alpha * inner_decay
        self.y |= added(trainable(self.y), g_y, -self.inner_lr)
        f_x, v = self.f.gradient(x, self.y, self.outer_batch(k))

        P = self.random(lambda: {"P": torch.randint(self.Q, ())})["P"]  # each repeat has its own
        longest, mean = int(P.max()), (self.Q - 1) / 2
        spend((mean - len(curvatures)) * steps.batch_size, mean - longest, mean - longest)
        for j, (zeta, _) in enumerate(curvatures[:longest]):
            _, Hv, _ = self.g.products(x, dict(self.y), v, zeta)  # its buffers stay as they are
            v = added(v, Hv, -alpha * (j < P).to(self.data.pool.dtype))

        _, _, Jv = self.g.products(x, self.y, scaled(v, self.Q * alpha), last)
        self.step_along(added(f_x, Jv, -1), self.outer.step_size(k + 1) * outer_decay)
