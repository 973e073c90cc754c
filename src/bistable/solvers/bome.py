"""BOME: Liu, Ye, Wright, Stone and Liu (2022), Algorithm 1."""

from typing import Any

from pydantic import PositiveFloat, validate_call

from bistable.core.params import added, dot, trainable
from bistable.core.settings import STRICT
from bistable.hypergradients.base import descend
from bistable.solvers.bilevel import BilevelSolver


class BOME(BilevelSolver):
    """Descends f in (x, y), while it makes q = g(x, y) − g(x, z) fall. z is T steps from y.

    y steps along ∇_y f, so it sees the validation set directly. Inner momentum, Adam and clipping
    apply to the steps from y to z, which start afresh each time. The inner schedule runs over these
    T steps, and also over the K steps of y.

    Time: T + 2 gradients on training batches, and one on a validation batch. Memory: one graph.

    It takes the arguments of `BilevelSolver`, and one more.

    Args:
        eta: η. The direction d of each step satisfies ⟨d, ∇q⟩ ≥ η‖∇q‖², so a larger η makes q fall
            faster.
    """

    second_order = False
    y_meets_val = True

    @validate_call(config=STRICT)
    def __init__(self, *args: Any, eta: PositiveFloat = 0.5, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.eta = eta

    def inner_length(self, K: int) -> int:
        return self.T

    def training_step(self, k: int) -> None:
        x, y, steps = self.x, self.y, self.inner_steps(k, taken=0, extra=1)
        z, zeta = descend(self.problem, x, y, steps[:-1]), steps[-1:].batch
        (g_x_at_y, q_y), (g_x_at_z, _) = self.g.gradient(x, y, zeta), self.g.gradient(x, z, zeta)
        q_x = added(g_x_at_y, g_x_at_z, -1)
        f_x, f_y = self.f.gradient(x, y, self.outer_batch(k))

        # λ = max(0, η‖∇q‖² − ⟨∇f, ∇q⟩) / ‖∇q‖²
        q_norm_sq, f_dot_q = dot(q_x, q_x) + dot(q_y, q_y), dot(f_x, q_x) + dot(f_y, q_y)
        lam = (self.eta * q_norm_sq - f_dot_q).clamp(min=0) / q_norm_sq.where(q_norm_sq > 0, 1)

        alpha = self.inner.step_size(k + 1, self.run_length)
        y |= added(trainable(y), added(f_y, q_y, lam), -alpha)
        self.step_along(added(f_x, q_x, lam), self.outer.step_size(k + 1))
