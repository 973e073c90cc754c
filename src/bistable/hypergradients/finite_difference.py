"""The hypergradient of DARTS, from first derivatives alone."""

import torch
from pydantic import PositiveFloat, validate_call
from torch import Tensor

from bistable.core.errors import InputError
from bistable.core.params import Params, added, dot, gradient, trainable
from bistable.core.settings import STRICT
from bistable.distributed.sharding import in_full_precision
from bistable.hypergradients.base import InnerSteps, total
from bistable.hypergradients.last_step import LastStep, inner_gradient, random_like
from bistable.problems.base import Problem

# Losses that differ by fewer units of rounding than this tell nothing about their slope.
MIN_ROUNDING_UNITS = 4


class FiniteDifference(LastStep):
    """Approximates `Forward` by a central difference (Liu et al., 2019).

    With u the derivative of f for the last step's gradient, which is −η ∇_y f under SGD, it is
    ∇_x f + [∇_x g(x, y + εu) − ∇_x g(x, y − εu)] / 2ε, where ε = `radius` / ‖u‖. A module's
    buffers count as constants.

    Time: T + 3 steps, and one more under Adam. Memory: one graph, whatever T.

    Args:
        radius: How far y is moved to either side.
        guarded: Whether to guard against rounding, in two ways. Under any optimizer, a difference
            that is no more than rounding is refused. Under Adam, the parameters on which g does
            not depend are left out of u. Adam makes u huge for a parameter that has had no
            gradient yet, such as the embedding of a rare token, which would use up the radius.
    """

    name = "finite_difference"

    @validate_call(config=STRICT)
    def __init__(self, radius: PositiveFloat = 0.01, guarded: bool = True) -> None:
        self.radius, self.guarded = radius, guarded

    def add_mixed_term(
        self, direct: Params, problem: Problem, x: Params, y: Params, u: Params, step: InnerSteps
    ) -> Params:
        adam = step.moments is not None and step.moments.level.optimizer != "sgd"
        if self.guarded and adam:
            u = _without_unused(u, problem, x, y, step)
        length = dot(u, u).sqrt()
        epsilon = self.radius / length.where(length > 0, 1)
        points = [y | added(trainable(y), u, e) for e in (epsilon, -epsilon)]
        with in_full_precision():
            ahead, behind = (problem.inner_loss(x, point, step.batch) for point in points)
        one_loss_per_sample = ahead.shape[1:] == (len(step.batch),) and len(step.batch) > 1
        can_check = self.guarded and one_loss_per_sample
        if can_check and (_only_rounding(ahead, behind) & (length > 0)).any():
            raise InputError(
                "hypergradient=finite_difference cannot resolve this step: within "
                f"hypergradient.radius={self.radius}, the inner losses change by no more than "
                "their rounding. Use hypergradient=forward, which is exact, or dtype=float64."
            )
        [mixed] = gradient(total(ahead - behind), x)
        return added(direct, mixed, 0.5 / epsilon)


def _without_unused(u: Params, problem: Problem, x: Params, y: Params, step: InnerSteps) -> Params:
    """Return u with zeros for the parameters on which g does not depend on this batch.

    The gradient is taken near x, since at x itself a weight of zero could hide a dependence.
    """
    nearby = x | added(trainable(x), random_like(trainable(x), 0, scale=1e-6))
    slope, _ = inner_gradient(problem, nearby, y, step.batch)
    return {name: value * (slope[name] != 0) for name, value in u.items()}


@torch.no_grad()
def _only_rounding(ahead: Tensor, behind: Tensor) -> Tensor:
    """Return for each replica whether its samples' losses differ by rounding alone.

    Losses that are next to zero are not judged. They belong to samples that are fitted already.
    """
    change, size = (ahead - behind).norm(dim=1), ahead.norm(dim=1)
    unit = torch.finfo(ahead.dtype).eps
    return torch.logical_and(size > unit**0.5, change < MIN_ROUNDING_UNITS * unit * size)
