"""A linear layer whose low-rank updates are collected, and applied once."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bistable.data.matrices import Matrices


@dataclass(frozen=True)
class Layer:
    """Weights (replicas, features, width) and bias (replicas, 1, width), changed in place.

    In the equations the two are one matrix W, and U has a column of ones.
    """

    weights: Tensor
    bias: Tensor

    def on(self, U: Matrices) -> Tensor:
        """U W."""
        return U.times(self.weights).add_(self.bias)

    def update(self, U: Matrices, D: Tensor, keep: float) -> None:
        """W ← keep · W − Uᵀ D."""
        U.update(self.weights, D, keep)
        self.bias.mul_(keep).sub_(D.sum(dim=1, keepdim=True))


def gram(left: Matrices, right: Matrices) -> Tensor:
    """left · rightᵀ, both with their column of ones."""
    return left.times(right.transposed).add_(1)


class Deferred:
    """Uₜ W while W goes through the steps W ← ρₜ W − Uₜᵀ Dₜ of one block, in either direction.

    With the steps s that are done, and leaving out the factors ρ,

        Uₜ W = Uₜ W₀ − Σₛ (Uₜ Uₛᵀ) Dₛ,

    so W itself is not needed. The layer goes forward like this and its adjoint backward.
    """

    def __init__(self, products: Tensor, gram: Tensor | None, size: int, backward: bool) -> None:
        """`products` is U W₀ and `gram` is U Uᵀ, which a block of one step does without."""
        self.products, self.gram, self.size, self.backward = products, gram, size, backward
        self.D, self.keep = torch.empty_like(products), 1.0

    def read(self, t: int) -> Tensor:
        now, done = self._rows(t)
        if self.gram is None or done.start == done.stop:
            return self.products[:, now]
        overlap, D = self.gram[:, now, done], self.D[:, done]
        return torch.baddbmm(self.products[:, now], overlap, D, beta=self.keep, alpha=-1)

    def step(self, t: int, D: Tensor, rho: float) -> None:
        now, done = self._rows(t)
        if rho != 1:
            self.keep *= rho
            self.D[:, done] *= rho
        self.D[:, now] = D

    def _rows(self, t: int) -> tuple[slice, slice]:
        now = slice(t * self.size, (t + 1) * self.size)
        return now, slice(now.stop, self.D.shape[1]) if self.backward else slice(0, now.start)
