"""A linear layer whose low-rank updates are collected, and applied once."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bistable.data.matrices import Matrices


@dataclass(frozen=True)
class Layer:
    """A linear layer's weights (replicas, features, width) and bias (replicas, 1, width).

    In the equations the two are one matrix W, and U has a column of ones.
    """

    weights: Tensor
    bias: Tensor

    def on(self, U: Matrices) -> Tensor:
        """Return the layer's output U W."""
        return U.times(self.weights).add_(self.bias)

    def update(self, U: Matrices, D: Tensor, keep: float) -> None:
        """Set W ← keep · W − Uᵀ D, in place."""
        U.update(self.weights, D, keep)
        self.bias.mul_(keep).sub_(D.sum(dim=1, keepdim=True))


def gram(left: Matrices, right: Matrices) -> Tensor:
    """Return left · rightᵀ, both with their column of ones."""
    return left.times(right.transposed).add_(1)


class Deferred:
    """The products Uₜ W, while W takes the steps W ← ρₜ W − Uₜᵀ Dₜ of one block.

    Summing over the steps s that are done, and leaving out the factors ρ,

        Uₜ W = Uₜ W₀ − Σₛ (Uₜ Uₛᵀ) Dₛ,

    so W itself is not needed. After the block, W = `keep` · W₀ − Uᵀ `D`.

    Args:
        products: U W₀, for the samples of all steps.
        gram: U Uᵀ, or None if there is only one step.
        size: The number of samples in a step.
        backward: Whether the steps come in reverse order, as they do for the layer's adjoint.
    """

    def __init__(self, products: Tensor, gram: Tensor | None, size: int, backward: bool) -> None:
        self.D, self.keep = torch.empty_like(products), 1.0
        self.size, self.backward = size, backward
        self._products, self._slots = products.split(size, dim=1), self.D.split(size, dim=1)
        self._gram = () if gram is None else gram.split(size, dim=1)

    def read(self, t: int) -> Tensor:
        """Return Uₜ W, for the W that the steps before step t have left."""
        start, count = self._done(t)
        if count == 0:
            return self._products[t]
        overlap, D = self._gram[t].narrow(2, start, count), self.D.narrow(1, start, count)
        return torch.baddbmm(self._products[t], overlap, D, beta=self.keep, alpha=-1)

    def step(self, t: int, D: Tensor, rho: float) -> None:
        """Record step t, which is W ← ρ W − Uₜᵀ D."""
        if rho != 1:
            self.keep *= rho
            self.D.narrow(1, *self._done(t)).mul_(rho)
        self._slots[t].copy_(D)

    def _done(self, t: int) -> tuple[int, int]:
        """Return the first row and the number of rows of the steps that are done before step t."""
        if self.backward:
            return (t + 1) * self.size, (len(self._slots) - t - 1) * self.size
        return 0, t * self.size
