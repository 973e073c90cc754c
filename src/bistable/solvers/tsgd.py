"""Two-timescale SGD: Algorithm 2 of Zhang et al. (2024)."""

from bistable.core.params import Params
from bistable.hypergradients.base import InnerSteps
from bistable.solvers.estimating import EstimatingSolver


class TSGD(EstimatingSolver):
    """Takes T steps on y from where the last outer step ended, then one step on x.

    It takes the arguments of `BilevelSolver`, and one more.

    Args:
        hypergradient: The estimator that takes the inner steps and returns the gradient for x.
    """

    def inner_loop(self, k: int) -> tuple[Params, InnerSteps]:
        """Return the y from which outer step `k` starts, and its inner steps."""
        return self.y, self.inner_steps(k, taken=k * self.T)  # y_k^0 = y_{k-1}^T

    def training_step(self, k: int) -> None:
        y, zetas = self.inner_loop(k)
        xi = self.outer_batch(k)
        # y_k^{t+1} = y_k^t − η_y ∇_y g(x_k, y_k^t; ζ_t), for t = 0 … T − 1
        self.y, gradient = self.hypergradient(self.problem, self.x, y, zetas, xi)
        # x_{k+1} = x_k − η_x ∇_x f(x_k, y_k^T(x_k); ξ)
        self.step_along(gradient, self.outer.step_size(k + 1))
