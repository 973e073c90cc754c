"""Implicit differentiation by a Neumann series."""

from bistable.core.params import Params, added, scaled
from bistable.hypergradients.implicit import Implicit, Operator


class Neumann(Implicit):
    """`Implicit`, by a truncated Neumann series (Lorraine et al., 2020).

    It solves A v = b by v = η Σⱼ (I − ηA)ʲ b for j = 0 … `iterations`, where η is the inner step
    size. The series converges if η‖A‖ < 2, as the inner loop does.

    Time: T steps, and two on `samples` samples for each iteration. Memory: one graph on `samples`
    samples and three vectors, whatever T.

    Args:
        iterations: The number of Hessian-vector products.
        damping: What is added to the Hessian's diagonal. None means 0 for a strongly convex inner
            problem, and otherwise 1.
        samples: The Hessian is taken over the latest inner batches that fit in this many samples,
            and over at least one.
    """

    name = "neumann"

    def solve(self, A: Operator, b: Params, lr: float) -> Params:
        series = term = b
        for _ in range(self.iterations):
            term = added(term, A(term), -lr)
            series = added(series, term)
        return scaled(series, lr)
