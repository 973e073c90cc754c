"""What `cg` and `neumann` share: the implicit function theorem at the last inner iterate."""

from abc import abstractmethod
from collections.abc import Callable

from pydantic import NonNegativeFloat, PositiveInt, validate_call

from bistable.core.params import Params, added, dot, gradient, leaves, trainable
from bistable.core.settings import STRICT
from bistable.data.batch import Batch
from bistable.hypergradients.base import AtPoint, InnerSteps, total
from bistable.problems.base import Problem

Operator = Callable[[Params], Params]


class Implicit(AtPoint):
    """The implicit hypergradient ∂f/∂x − ∂²g/∂x∂y · v.

    A subclass finds v by solving (∂²g/∂y² + damping) v = ∂f/∂y approximately.
    g includes the weight decay, and a module's buffers count as constants.

    Args:
        iterations: The number of Hessian-vector products.
        damping: What is added to the Hessian's diagonal. None means 0 for a strongly convex inner
            problem, and otherwise 1.
        samples: The Hessian is taken over the latest inner batches that fit in this many samples,
            and over at least one. So the memory does not grow with T.
    """

    implicit = True

    @validate_call(config=STRICT)
    def __init__(
        self,
        iterations: PositiveInt = 10,
        damping: NonNegativeFloat | None = None,
        samples: PositiveInt = 256,
    ) -> None:
        self.iterations, self.damping, self.samples = iterations, damping, samples

    def steps_in_graph(self, batch_size: int) -> int:
        return max(1, self.samples // batch_size)

    def at(self, problem: Problem, x: Params, y: Params, inner: InnerSteps, outer: Batch) -> Params:
        damping = self.damping
        if damping is None:
            damping = 0.0 if problem.strongly_convex else 1.0
        x, params = leaves(x), leaves(trainable(y))
        for_x, for_y = gradient(total(problem.outer_loss(x, y | params, outer)), x, params)

        latest = inner[-self.steps_in_graph(inner.batch_size) :].batch
        loss = total(problem.inner_loss(x, y | params, latest))
        [slope] = gradient(loss, params, create_graph=True)

        def hessian_product(v: Params) -> Params:
            [product] = gradient(dot(slope, v).sum(), params, retain_graph=True)
            return added(product, v, damping + inner.weight_decay)

        v = self.solve(hessian_product, for_y, inner.lrs[-1])
        return added(for_x, gradient(dot(slope, v).sum(), x)[0], -1)

    @abstractmethod
    def solve(self, A: Operator, b: Params, lr: float) -> Params:
        """Return A⁻¹b, approximately. `lr` is a step size at which the inner loop is stable."""
