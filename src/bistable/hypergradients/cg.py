"""Implicit differentiation by conjugate gradients."""

import torch

from bistable.core.params import Params, added, dot, scaled
from bistable.hypergradients.implicit import Implicit, Operator


class ConjugateGradient(Implicit):
    """`Implicit`, by conjugate gradients (Pedregosa, 2016), with step lengths for each replica.

    A replica stops where it has converged or meets a direction without positive curvature.

    Time: T steps, and two on `samples` samples for each iteration. Memory: one graph on `samples`
    samples and four vectors, whatever T.

    Args:
        iterations: The number of Hessian-vector products.
        damping: What is added to the Hessian's diagonal. None means 0 for a strongly convex inner
            problem, and otherwise 1.
        samples: The Hessian is taken over the latest inner batches that fit in this many samples,
            and over at least one.
    """

    name = "cg"

    def solve(self, A: Operator, b: Params, lr: float) -> Params:
        v, residual, direction = scaled(b, 0.0), b, b
        squared_norm = dot(b, b)  # of the residual, for each replica
        tolerance = squared_norm * torch.finfo(squared_norm.dtype).eps ** 2
        active = squared_norm > tolerance
        for _ in range(self.iterations):
            product = A(direction)
            curvature = dot(direction, product)
            active &= (curvature > 0) & (squared_norm > tolerance)
            alpha = torch.where(active, squared_norm / curvature, 0)
            v = added(v, direction, alpha)
            residual = added(residual, product, -alpha)
            previous, squared_norm = squared_norm, dot(residual, residual)
            beta = torch.where(active, squared_norm / previous, 0)
            direction = added(residual, direction, beta)
        return v
