"""stocBiO: Ji, Yang and Liang (2021), Algorithms 2 and 3."""

from typing import Any

from pydantic import NonNegativeInt, validate_call

from bistable.core.params import added, scaled
from bistable.hypergradients.base import descend
from bistable.solvers.bilevel import BilevelSolver


class StocBiO(BilevelSolver):
    """Takes T steps on y and one on x, with a Neumann series for H⁻¹∇_y f.

    H is the Hessian of g in y. Each term of the series has a fresh batch.

    Time: T gradients and Q + 1 Hessian-vector products on training batches, and a gradient on a
    validation batch. Memory: one graph.

    It takes the arguments of `BilevelSolver`, and one more.

    Args:
        Q: The number of Hessian-vector products in the series.
    """

    name = "stocBiO"

    @validate_call
    def __init__(self, *args: Any, Q: NonNegativeInt = 10, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.Q = Q

    def training_step(self, k: int) -> None:
        x, steps = self.x, self.inner_steps(k, taken=k * self.T, extra=self.Q + 1)
        self.y = descend(self.problem, x, self.y, steps[: self.T])
        f_x, f_y = self.f.gradient(x, self.y, self.outer_batch(k))

        series = p = f_y
        for zeta, alpha in steps[self.T : -1]:
            _, Hp, _ = self.g.products(x, self.y, p, zeta)
            p = added(p, Hp, -alpha)
            series = added(series, p)

        [(zeta, alpha)] = steps[-1:]
        _, _, Jv = self.g.products(x, self.y, scaled(series, alpha), zeta)
        self.step_along(added(f_x, Jv, -1), self.outer.step_size(k + 1))
