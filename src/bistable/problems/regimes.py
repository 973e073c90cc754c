"""Small problems with exactly known constants, one for each regime of the theory.

A sample is (a, b, c) with ‖(a, b)‖ ≤ 1, and both losses are φ(a·x + b·y − c), each level with
its own target c.
"""

import math

import torch
from pydantic import PositiveFloat, validate_call
from torch import Tensor
from torch.nn.functional import softplus

from bistable.core.errors import InputError
from bistable.core.params import Params
from bistable.core.settings import STRICT, Fraction
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.measurements.constants import Constants
from bistable.problems.base import Problem

OUTER, INNER = 0, 1


class Convex(Problem):
    """The convex regime: φ(r) = log cosh r, which is convex, 1-Lipschitz and 1-smooth."""

    def prepare(self, data: Replicas) -> None:
        paired = len(data.input_shape) == 1 and data.input_shape[0] % 2 == 0
        if not paired or data.samples.targets.shape[1:] != (2,):
            raise InputError(f"The problem {type(self).__name__} runs on data=regression alone.")

    def start(self, data: Replicas) -> tuple[Params, Params]:
        dim = data.input_shape[0] // 2
        return {"x": torch.zeros(dim)}, {"y": torch.zeros(dim)}

    def inner_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        return self.loss(torch.cat([x["x"], y["y"]], dim=1), batch, INNER)

    def outer_loss(self, x: Params, y: Params, batch: Batch) -> Tensor:
        return self.loss(torch.cat([x["x"], y["y"]], dim=1), batch, OUTER)

    def loss(self, point: Tensor, batch: Batch, level: int) -> Tensor:
        """Return each sample's loss at `point` = (x, y), for the `level` OUTER or INNER."""
        residual = (batch.inputs * point[:, None]).sum(dim=2) - batch.targets[..., level]
        return self.phi(residual, level)

    def phi(self, r: Tensor, level: int) -> Tensor:
        return softplus(2 * r) - r - math.log(2)

    def constants(self, data: Replicas) -> Constants:
        return Constants(lipschitz=1, smooth=1, holder=(1, 1), convex=True, non_negative=True)


class NonConvex(Convex):
    """The non-convex regime: φ(r) = 1 − exp(−r²/2)."""

    def phi(self, r: Tensor, level: int) -> Tensor:
        return -torch.expm1(-r.square() / 2)

    def constants(self, data: Replicas) -> Constants:
        return Constants(lipschitz=math.exp(-0.5), smooth=1, holder=(1, 1), non_negative=True)


class Holder(Convex):
    """A convex outer φ(r) = |r|^(1+α)/(1+α), whose gradient is only α-Hölder continuous.

    The inner φ stays log cosh, because the hypergradient differentiates it twice.

    Args:
        alpha: The Hölder exponent α, between 0 and 1.
    """

    @validate_call(config=STRICT)
    def __init__(self, alpha: Fraction = 0.5) -> None:
        self.alpha = alpha

    def phi(self, r: Tensor, level: int) -> Tensor:
        power = 1 + self.alpha
        return r.abs() ** power / power if level == OUTER else super().phi(r, level)

    def constants(self, data: Replicas) -> Constants:
        at_zero = 1.0 if self.alpha == 0 else None
        return Constants(
            lipschitz=at_zero,
            smooth=1 if self.alpha == 1 else None,
            holder=(self.alpha, 2 ** (1 - self.alpha)),
            gradient_at_zero=at_zero,
            convex=True,
            non_negative=True,
        )


class StronglyConvex(Convex):
    """The strongly convex regime: φ(r) = r²/2, and both losses add (μ/2)‖(x, y)‖².

    Its solution and its hypergradient have closed forms.

    Args:
        mu: The modulus μ of strong convexity.
    """

    strongly_convex = True

    @validate_call(config=STRICT)
    def __init__(self, mu: PositiveFloat = 0.1) -> None:
        self.mu = mu

    def loss(self, point: Tensor, batch: Batch, level: int) -> Tensor:
        return super().loss(point, batch, level) + self.mu / 2 * point.square().sum(1, keepdim=True)

    def phi(self, r: Tensor, level: int) -> Tensor:
        return r.square() / 2

    def constants(self, data: Replicas) -> Constants:
        smooth = 1 + self.mu
        return Constants(smooth=smooth, holder=(1, smooth), convex=True, non_negative=True)

    def exact_hypergradient(self, x: Params, train: Batch, val: Batch, decay: float = 0) -> Params:
        """Return the gradient of F(x) = mean f(x, y*(x)) on `val`.

        y*(x) minimises mean g + decay · ‖y‖²/2 on `train`.
        """
        curvature, linear, _, _ = self._eliminate_y(train, val, decay)
        return {"x": (curvature @ x["x"][..., None] - linear)[..., 0]}

    def solution(self, train: Batch, val: Batch) -> tuple[Params, Params]:
        """Return the minimiser x of F, and y*(x), without weight decay."""
        curvature, linear, slope, offset = self._eliminate_y(train, val, decay=0)
        x = torch.linalg.solve(curvature, linear)
        return {"x": x[..., 0]}, {"y": (slope @ x + offset)[..., 0]}

    def _eliminate_y(self, train: Batch, val: Batch, decay: float) -> tuple[Tensor, ...]:
        """Return (curvature, linear, slope, offset), which describe y* and F as functions of x.

        y* = slope · x + offset, and F = xᵀ · curvature · x / 2 − linearᵀ x + constant.
        """
        (G, g), (F, f) = self._quadratic(train, INNER), self._quadratic(val, OUTER)
        dim = G.shape[1] // 2
        eye = torch.eye(dim, dtype=G.dtype, device=G.device).expand(len(G), -1, -1)
        inverse = torch.linalg.inv(G[:, dim:, dim:] + decay * eye)
        slope, offset = -inverse @ G[:, dim:, :dim], inverse @ g[:, dim:]
        jacobian = torch.cat([eye, slope], dim=1)
        linear = jacobian.mT @ (f - F[:, :, dim:] @ offset)
        return jacobian.mT @ F @ jacobian, linear, slope, offset

    def _quadratic(self, batch: Batch, level: int) -> tuple[Tensor, Tensor]:
        """Return (H, h), such that the mean loss at z = (x, y) is zᵀHz/2 − hᵀz + constant."""
        U, c = batch.inputs, batch.targets[..., level, None]
        eye = torch.eye(U.shape[2], dtype=U.dtype, device=U.device)
        return U.mT @ U / len(batch) + self.mu * eye, U.mT @ c / len(batch)
