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
    """Takes one step on y, and one on x whose size falls faster.

    H⁻¹∇_y f, where H is the Hessian of g in y, is estimated by one random term of a Neumann series.

    Time: a gradient and on average (Q + 1)/2 Hessian-vector products on training batches, and a
    gradient on a validation batch. Every step's cost is counted as that average. Memory: one graph.

    Args:
        problem: The two losses and the starting point.
        data: The replicas' sets of samples.
        inner: The settings of the steps on y.
        outer: The settings of the steps on x.
        optimizer: Builds the optimizer of x from parameters, `lr` and `weight_decay`.
        Q: The term is drawn from the first Q of the series.
        exponents: (a, b). The inner step size falls like k^−a, and the outer one like k^−b.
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
        # Correct the counts of samples and derivatives to those of an average step.
        spend((mean - longest) * steps.batch_size, mean - longest, mean - longest)
        for j, (zeta, _) in enumerate(curvatures[:longest]):
            _, Hv, _ = self.g.products(x, dict(self.y), v, zeta)  # the copy protects y's buffers
            v = added(v, Hv, -alpha * (j < P).to(self.data.pool.dtype))

        _, _, Jv = self.g.products(x, self.y, scaled(v, self.Q * alpha), last)
        self.step_along(added(f_x, Jv, -1), self.outer.step_size(k + 1) * outer_decay)
