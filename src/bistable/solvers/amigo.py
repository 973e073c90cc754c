"""AmIGO: Arbel and Mairal (2022), Algorithm 1 with SGD for both inner problems."""

from typing import Any

from pydantic import PositiveInt, validate_call

from bistable.core.params import added, scaled, trainable
from bistable.hypergradients.base import descend
from bistable.solvers.bilevel import BilevelSolver


class AmIGO(BilevelSolver):
    """Takes T steps on y, N steps on the solution v of H v = ∇_y f, and one step on x.

    H is the Hessian of g in y. Each outer step starts from the previous step's v.

    Time: T gradients and N + 1 Hessian-vector products on training batches, and a gradient on a
    validation batch. Memory: one graph, and v, which is as large as y.

    It takes the arguments of `BilevelSolver`, and one more.

    Args:
        N: The number of steps on v in each outer step.
    """

    @validate_call
    def __init__(self, *args: Any, N: PositiveInt = 10, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.N = N
        self.v = scaled(trainable(self.y), 0.0)

    def training_step(self, k: int) -> None:
        x, steps = self.x, self.inner_steps(k, taken=k * self.T, extra=self.N + 1)
        self.y = descend(self.problem, x, self.y, steps[: self.T])
        f_x, f_y = self.f.gradient(x, self.y, self.outer_batch(k))

        for zeta, alpha in steps[self.T : -1]:
            _, Hv, _ = self.g.products(x, self.y, self.v, zeta)
            self.v = added(self.v, added(Hv, f_y, -1), -alpha)

        _, _, Jv = self.g.products(x, self.y, self.v, steps[-1:].batch)
        self.step_along(added(f_x, Jv, -1), self.outer.step_size(k + 1))
