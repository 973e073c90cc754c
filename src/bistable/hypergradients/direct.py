"""The partial derivative of f for x, as Algorithms 1 to 3 of Zhang et al. (2024) are printed."""

from bistable.core.params import Params, gradient, leaves
from bistable.data.batch import Batch
from bistable.hypergradients.base import AtPoint, InnerSteps, total
from bistable.problems.base import Problem


class Direct(AtPoint):
    """The partial derivative ∂f/∂x, as if y did not depend on x.

    Time: T + 1 steps. Memory: one graph, whatever T.
    """

    name = "direct"
    through_y = second_order = False

    def at(self, problem: Problem, x: Params, y: Params, inner: InnerSteps, outer: Batch) -> Params:
        x = leaves(x)
        return gradient(total(problem.outer_loss(x, y, outer)), x)[0]
