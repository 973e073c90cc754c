"""F2SA: Kwon, Kwon, Wright and Nowak (2023), Algorithm 1."""

from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat, validate_call

from bistable.core.params import added, cloned, trainable
from bistable.core.settings import STRICT
from bistable.solvers.bilevel import BilevelSolver


class F2SA(BilevelSolver):
    """Minimises f(x, y) + λ (g(x, y) − g(x, z)), where z minimises g and λ grows with k.

    y steps along ∇_y f, so it sees the validation set directly.

    Time: 2T + 2 gradients on training batches, and T + 1 on validation batches. Memory: one graph,
    and z, which is as large as y.

    It takes the arguments of `BilevelSolver`, and three more.

    Args:
        penalty: λ in the first step.
        growth: The exponent in λ = penalty · (k + 1)^growth.
        tied: Whether the step size of x falls like 1/λ, as in the paper. That of y always does.
    """

    second_order = False
    y_meets_val = True
    plain_steps = True

    @validate_call(config=STRICT)
    def __init__(
        self,
        *args: Any,
        penalty: PositiveFloat = 4.0,
        growth: NonNegativeFloat = 1 / 7,
        tied: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.penalty, self.growth, self.tied = penalty, growth, tied
        self.z = cloned(self.y)

    def training_step(self, k: int) -> None:
        x, y, z, T = self.x, self.y, self.z, self.T
        steps, lam = self.inner_steps(k, k * T, extra=T + 1), self.penalty * (k + 1) ** self.growth
        *xis, last_xi = (self.outer_batch(k * (T + 1) + t) for t in range(T + 1))

        for (zeta, alpha), (zeta_y, _), xi in zip(steps[:T], steps[T:-1], xis, strict=True):
            _, g_z = self.g.gradient(x, z, zeta)
            z |= added(trainable(z), g_z, -alpha)
            (_, f_y), (_, g_y) = self.f.gradient(x, y, xi), self.g.gradient(x, y, zeta_y)
            y |= added(trainable(y), added(f_y, g_y, lam), -alpha / lam)

        zeta = steps[-1:].batch  # one batch for y and z, so that most of the noise cancels
        (g_x_at_y, _), (g_x_at_z, _) = self.g.gradient(x, y, zeta), self.g.gradient(x, z, zeta)
        f_x, _ = self.f.gradient(x, y, last_xi)
        beta = self.outer.step_size(k + 1) * (self.penalty / lam if self.tied else 1)
        self.step_along(added(f_x, added(g_x_at_y, g_x_at_z, -1), lam), beta)
