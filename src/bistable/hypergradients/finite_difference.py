"""The hypergradient of DARTS, from first derivatives alone."""

from pydantic import PositiveFloat, validate_call

from bistable.core.params import Params, added, detached, dot, gradient, leaves, trainable
from bistable.core.settings import STRICT
from bistable.core.sharing import in_full_precision
from bistable.data.batch import Batch
from bistable.hypergradients.base import Hypergradient, InnerSteps, descend, moved, total
from bistable.problems.base import Problem


class FiniteDifference(Hypergradient):
    """`Truncated` to the last step, with a central difference for ∂²g/∂x∂y (Liu et al., 2019).

    With u the derivative of f for that step's gradient, which is −η ∇_y f under SGD, it is
    ∇_x f + [∇_x g(x, y + εu) − ∇_x g(x, y − εu)] / 2ε, where ε = `radius` / ‖u‖. A module's
    buffers count as constants.

    Time: T + 3 steps. Memory: one graph, whatever T.
    """

    name = "finite_difference"
    second_order = unrolls = False

    @validate_call(config=STRICT)
    def __init__(self, radius: PositiveFloat = 0.01) -> None:
        self.radius = radius

    def __call__(
        self, problem: Problem, x: Params, y: Params, inner: InnerSteps, outer: Batch
    ) -> tuple[Params, Params]:
        before, last = descend(problem, detached(x), y, inner[:-1]), inner[-1:]
        w, x = trainable(before), leaves(x)

        y = before | leaves(w)
        [slope] = gradient(total(problem.inner_loss(detached(x), y, last.batch)), trainable(y))
        slope = leaves(slope)
        step, state = moved(w, slope, last.state(before), last.lrs[0], last)
        last.ended_in(detached(state))
        y = detached(y) | step
        for_x, u = gradient(total(problem.outer_loss(x, y, outer)), x, slope)

        length = dot(u, u).sqrt()
        epsilon = self.radius / length.where(length > 0, 1)
        points = [before | added(w, u, e) for e in (epsilon, -epsilon)]
        with in_full_precision():
            ahead, behind = (problem.inner_loss(x, point, last.batch) for point in points)
        [mixed] = gradient(total(ahead - behind), x)
        return detached(y), added(for_x, mixed, 0.5 / epsilon)
