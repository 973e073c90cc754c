"""The base of the estimators that differentiate the last inner step without keeping its graph."""

from abc import abstractmethod

import torch

from bistable.core.params import Params, detached, gradient, leaves, trainable
from bistable.data.batch import Batch
from bistable.hypergradients.base import Hypergradient, InnerSteps, descend, optimizer_step, total
from bistable.models.batch_norm import constant_statistics
from bistable.problems.base import Problem


class LastStep(Hypergradient):
    """The derivative of f through the last inner step.

    Let y be the point at which that step starts, and u the derivative of f for the step's
    gradient, which is −η ∇_y f under SGD. The hypergradient is then

        ∇_x f + ∇_x [d/dε g(x, y + εu) at ε = 0]

    This class takes the steps, and finds u and the first term. A subclass adds the second.
    """

    second_order = unrolls = False

    def __call__(
        self, problem: Problem, x: Params, y: Params, inner: InnerSteps, outer: Batch
    ) -> tuple[Params, Params]:
        before = descend(problem, detached(x), y, inner[:-1])
        last = inner[-1:]
        slope, buffers = inner_gradient(problem, x, before, last.batch)

        # Only the optimizer's rule and f lie in this graph.
        x, slope = leaves(x), leaves(slope)
        w, state = optimizer_step(trainable(before), slope, last.state(before), last.lrs[0], last)
        last.store_state(detached(state))
        after = before | buffers | w
        direct, u = gradient(total(problem.outer_loss(x, after, outer)), x, slope)

        return detached(after), self.add_mixed_term(direct, problem, x, before, u, last)

    @abstractmethod
    def add_mixed_term(
        self, direct: Params, problem: Problem, x: Params, y: Params, u: Params, step: InnerSteps
    ) -> Params:
        """Return `direct` + ∇_x [d/dε g(x, y + εu)] on the step's batch. x comes from `leaves`."""


def inner_gradient(problem: Problem, x: Params, y: Params, batch: Batch) -> tuple[Params, Params]:
    """Return ∇_y g, and the buffers of y as this pass in training mode leaves them."""
    w = leaves(trainable(y))
    point = y | w
    with constant_statistics():
        [slope] = gradient(total(problem.inner_loss(detached(x), point, batch)), w)
    return slope, {name: value.detach() for name, value in point.items() if name not in w}


def random_like(params: Params, seed: int, scale: float = 1.0) -> Params:
    """Return normal noise in the shape of `params`, without touching PyTorch's global generator."""
    generator = torch.Generator().manual_seed(seed)
    return {
        name: scale * torch.randn(value.shape[1:], generator=generator).to(value).expand_as(value)
        for name, value in params.items()
    }
