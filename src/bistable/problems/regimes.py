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
    """φ(r) = log cosh r, which is convex, 1-Lipschitz and 1-smooth."""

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
        residual = (batch.inputs * point[:, None]).sum(dim=2) - batch.targets[..., level]
        return self.phi(residual, level)

    def phi(self, r: Tensor, level: int) -> Tensor:
        return softplus(2 * r) - r - math.log(2)

    def constants(self, data: Replicas) -> Constants:
        return Constants(lipschitz=1, smooth=1, holder=(1, 1), convex=True, non_negative=True)


class NonConvex(Convex):
    """φ(r) = 1 − exp(−r²/2)."""

    def phi(self, r: Tensor, level: int) -> Tensor:
        return -torch.expm1(-r.square() / 2)

    def constants(self, data: Replicas) -> Constants:
        return Constants(lipschitz=math.exp(-0.5), smooth=1, holder=(1, 1), non_negative=True)


class Holder(Convex):
    """The outer φ(r) = |r|^(1+α)/(1+α) is convex, and its gradient only α-Hölder.

    The inner one stays log cosh, because the hypergradient differentiates it twice.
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
    """φ(r) = r²/2, and both losses add (μ/2)‖(x, y)‖². Everything has a closed form."""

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
        """The gradient of F(x) = mean f(x, y*(x)), where y* minimises mean g + decay‖y‖²/2."""
        curvature, pull, _, _ = self._reduce(train, val, decay)
        return {"x": (curvature @ x["x"][..., None] - pull)[..., 0]}

    def solution(self, train: Batch, val: Batch) -> tuple[Params, Params]:
        """The minimiser of F, with its y*."""
        curvature, pull, slope, offset = self._reduce(train, val, decay=0)
        x = torch.linalg.solve(curvature, pull)
        return {"x": x[..., 0]}, {"y": (slope @ x + offset)[..., 0]}

    def _reduce(self, train: Batch, val: Batch, decay: float) -> tuple[Tensor, ...]:
        """y* = slope · x + offset, and F = xᵀ · curvature · x / 2 − pullᵀ x + constant."""
        (G, g), (F, f) = self._quadratic(train, INNER), self._quadratic(val, OUTER)
        dim = G.shape[1] // 2
        eye = torch.eye(dim).to(G).expand(len(G), -1, -1)
        inverse = torch.linalg.inv(G[:, dim:, dim:] + decay * eye)
        slope, offset = -inverse @ G[:, dim:, :dim], inverse @ g[:, dim:]
        jacobian = torch.cat([eye, slope], dim=1)
        pull = jacobian.mT @ (f - F[:, :, dim:] @ offset)
        return jacobian.mT @ F @ jacobian, pull, slope, offset

    def _quadratic(self, batch: Batch, level: int) -> tuple[Tensor, Tensor]:
        """(H, h), with which the mean loss at z = (x, y) is zᵀHz/2 − hᵀz + constant."""
        U, c = batch.inputs, batch.targets[..., level, None]
        return U.mT @ U / len(batch) + self.mu * torch.eye(U.shape[2]).to(U), U.mT @ c / len(batch)
