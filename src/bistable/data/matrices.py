"""A batch's inputs as a stack of matrices U, (lists, samples, features).

Consecutive replicas that hold the same samples share one matrix. A stack of matrices is paired
with a longer or shorter stack of operands by repeating the entries of the shorter one.
"""

import torch
from torch import Tensor


def stretch(stack: Tensor, length: int) -> Tensor:
    """Repeat each entry of the leading axis, so that it has at least `length` entries."""
    return stack if len(stack) >= length else stack.repeat_interleave(length // len(stack), dim=0)


class Matrices:
    """The stack U of input matrices, and its products with a stack of weights."""

    def __init__(self, U: Tensor) -> None:
        self.U, self.transposed = U, U.mT

    def times(self, M: Tensor) -> Tensor:
        """Return the product U M, for M shaped (replicas or lists, features, width)."""
        lists, samples, _ = self.U.shape
        if len(M) > lists and samples > M.shape[2]:  # moving M costs less than copying U
            return torch.einsum("lsf,lcfw->lcsw", self.U, M.unflatten(0, (lists, -1))).flatten(0, 1)
        return torch.bmm(stretch(self.U, len(M)), stretch(M, lists))

    def update(self, W: Tensor, D: Tensor, keep: float) -> None:
        """Set W ← keep · W − Uᵀ D, in place."""
        W.baddbmm_(stretch(self.U, len(W)).mT, D, beta=keep, alpha=-1)
