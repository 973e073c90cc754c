"""The exact derivative through the last inner step, by forward mode."""

import warnings

import torch
from torch import nn
from torch.autograd import forward_ad

from bistable.core.counts import prepaid
from bistable.core.errors import InputError, first_line
from bistable.core.params import Params, added, dot, gradient, leaves, trainable
from bistable.data.batch import Batch
from bistable.hypergradients.base import Hypergradient, InnerSteps, total
from bistable.hypergradients.last_step import LastStep, random_like
from bistable.hypergradients.truncated import Truncated
from bistable.models.batch_norm import constant_statistics
from bistable.models.network import networks_of
from bistable.problems.base import Problem


class Forward(LastStep):
    """The value of `Truncated(steps=1)`, from one Jacobian-vector product.

    Forward mode gives the slope of g along the direction in which f wants the last step to move.
    The reverse pass for x then runs only through what depends on x. For weights on samples or
    sources that is next to nothing, so no graph of the model is kept for it.

    A solver tries it once before training, and uses `Truncated(steps=1)` in its place where
    forward mode would fail or give another value.

    Time: about T + 2 steps. Memory: one graph, whatever T.
    """

    name = "forward"
    computed_by = "forward mode"

    def add_mixed_term(
        self, direct: Params, problem: Problem, x: Params, y: Params, u: Params, step: InnerSteps
    ) -> Params:
        with prepaid(products=1):
            return added(direct, by_forward_mode(problem, x, y, u, step.batch))

    def tried_on(self, problem: Problem, x: Params, y: Params, batch: Batch) -> Hypergradient:
        """Return this estimator if it agrees with reverse mode, and otherwise `Truncated(1)`.

        Some operations have no forward derivative. Forward mode also ignores `torch.no_grad`, and
        PyTorch differentiates the forward derivative of a few operations wrongly, such as that of
        layer normalization, which matters where x passes through them.
        """
        # Initial values are often partly zero, which would hide errors in the layers behind them.
        x = leaves(x | added(trainable(x), random_like(trainable(x), 0, scale=0.01)))
        y = y | added(trainable(y), random_like(trainable(y), 1, scale=0.01))
        u = random_like(trainable(y), 2)
        if _buffers_depend_on_x(problem, x, y, batch):
            return Truncated(1)

        results, errors = {}, {}
        for mode in by_forward_mode, by_reverse_mode:
            try:
                mixed = mode(problem, x, y, u, batch)
                results[mode] = torch.cat([value.flatten() for value in mixed.values()])
            except RuntimeError as error:  # which includes NotImplementedError
                errors[mode] = first_line(error).rstrip(".")
        if not results:
            raise InputError(
                "hypergradient=forward needs a forward derivative or a second derivative of the "
                f"inner loss, and an operation in it has neither ({errors[by_forward_mode]}). "
                "Write it with PyTorch's plain operations, or set hypergradient=finite_difference."
            )
        if by_forward_mode in errors:
            return Truncated(1)
        if by_reverse_mode in errors:
            return self
        forward, reverse = results.values()
        tolerance = torch.finfo(reverse.dtype).eps ** 0.4
        return self if (forward - reverse).norm() <= tolerance * reverse.norm() else Truncated(1)


def is_faster_for_one_step(problem: Problem) -> bool:
    """Return whether `Forward` takes less time than `Unrolled` where T = 1.

    Forward mode runs the model once more, and so is slower for most models. It wins where feature
    maps are batch-normalized, since `Unrolled` cannot use PyTorch's kernel for that.
    """
    layers = [layer for network in networks_of(problem) for layer in network.module.modules()]
    return any(isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d) for layer in layers)


def by_forward_mode(problem: Problem, x: Params, y: Params, u: Params, batch: Batch) -> Params:
    """Return ∇_x [d/dε g(x, y + εu)]."""
    with forward_ad.dual_level(), constant_statistics():
        # PyTorch's first dual tensor loads code that warns of its own use of `torch.jit`.
        with warnings.catch_warnings(action="ignore"):
            moving = {name: forward_ad.make_dual(y[name].detach(), u[name]) for name in u}
        slope = forward_ad.unpack_dual(total(problem.inner_loss(x, y | moving, batch))).tangent
    if slope is None:
        raise RuntimeError("forward mode does not reach the inner loss")
    return gradient(slope, x)[0]


def by_reverse_mode(problem: Problem, x: Params, y: Params, u: Params, batch: Batch) -> Params:
    """Return ∇_x ⟨u, ∇_y g⟩, the value of `by_forward_mode`, by differentiating twice."""
    w = leaves(trainable(y))
    [slope] = gradient(total(problem.inner_loss(x, y | w, batch)), w, create_graph=True)
    return gradient(dot(slope, u).sum(), x)[0]


@torch.no_grad()
def _buffers_depend_on_x(problem: Problem, x: Params, y: Params, batch: Batch) -> bool:
    """Return whether the buffers that a step updates, such as running statistics, depend on x."""
    buffers = y.keys() - trainable(y).keys()
    if not buffers:
        return False
    one, other = dict(y), dict(y)
    problem.inner_loss(x, one, batch)
    problem.inner_loss(x | added(trainable(x), random_like(trainable(x), 3, 0.1)), other, batch)
    return not all(one[name].equal(other[name]) for name in buffers)
