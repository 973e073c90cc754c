"""Single-timescale SGD: Algorithm 1 of Zhang et al. (2024)."""

from typing import Any

from pydantic import validate_call

from bistable.core.errors import InputError
from bistable.core.params import trainable
from bistable.hypergradients.base import AtPoint, descend
from bistable.solvers.tsgd import TSGD


class SSGD(TSGD):
    """Takes one step on y and one on x.

    It takes the arguments of `TSGD`, with T = 1, and one more.

    Args:
        simultaneous: Take both gradients at (x_k, y_k), as the paper prints it. By default the step
            on x sees the new y, as in the authors' code, which makes this TSGD at T = 1.
    """

    @validate_call
    def __init__(self, *args: Any, simultaneous: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.simultaneous = simultaneous
        if self.T != 1:
            raise InputError(
                f"SSGD takes one inner step, but T={self.T}. Set T=1, or use solver=tsgd."
            )
        if simultaneous and not isinstance(self.hypergradient, AtPoint):
            raise InputError(
                "solver.simultaneous=true takes the outer gradient before the inner step, so there "
                "is no step to differentiate through. Use hypergradient=cg, neumann or direct."
            )
        if simultaneous and not trainable(self.y):
            raise InputError(
                "solver.simultaneous=true would have no effect, since this problem leaves the "
                "solver no y to step. Set solver.simultaneous=false."
            )

    def training_step(self, k: int) -> None:
        if not self.simultaneous:
            super().training_step(k)
            return
        assert isinstance(self.hypergradient, AtPoint)
        y, zeta = self.inner_loop(k)
        gradient = self.hypergradient.at(self.problem, self.x, y, zeta, self.outer_batch(k))
        # y_{k+1} = y_k − η_y ∇_y g(x_k, y_k; ζ)
        self.y = descend(self.problem, self.x, y, zeta)
        # x_{k+1} = x_k − η_x ∇_x f(x_k, y_k; ξ)
        self.step_along(gradient, self.outer.step_size(k + 1))
