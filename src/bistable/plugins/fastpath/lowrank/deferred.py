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
        self.D, self.keep = torch.empty_like(products), 1.0
        self.size, self.backward = size, backward
        self._products, self._slots = products.split(size, dim=1), self.D.split(size, dim=1)
        self._gram = () if gram is None else gram.split(size, dim=1)

    def read(self, t: int) -> Tensor:
        start, count = self._done(t)
        if count == 0:
            return self._products[t]
        overlap, D = self._gram[t].narrow(2, start, count), self.D.narrow(1, start, count)
        return torch.baddbmm(self._products[t], overlap, D, beta=self.keep, alpha=-1)

    def step(self, t: int, D: Tensor, rho: float) -> None:
        if rho != 1:
            self.keep *= rho
            self.D.narrow(1, *self._done(t)).mul_(rho)
        self._slots[t].copy_(D)

    def _done(self, t: int) -> tuple[int, int]:
        """The first row and the number of rows of the steps that come before step t."""
        if self.backward:
            return (t + 1) * self.size, (len(self._slots) - t - 1) * self.size
        return 0, t * self.size
