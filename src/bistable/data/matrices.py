"""A batch's inputs as a stack of matrices U, (lists, samples, features), dense or sparse.

Consecutive replicas that hold the same samples share one matrix. Both classes pair a stack of
matrices with a longer or shorter stack of operands by repeating the entries of the shorter one.
Neither is for autograd.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


def stretch(stack: Tensor, length: int) -> Tensor:
    """Repeat each entry of the leading axis, so that it has at least `length` entries."""
    return stack if len(stack) >= length else stack.repeat_interleave(length // len(stack), dim=0)


class Dense:
    def __init__(self, U: Tensor) -> None:
        self.U, self.transposed = U, U.mT

    def times(self, M: Tensor) -> Tensor:
        """U M."""
        lists, samples, _ = self.U.shape
        if len(M) > lists and samples > M.shape[2]:  # moving M costs less than copying U
            return torch.einsum("lsf,lcfw->lcsw", self.U, M.unflatten(0, (lists, -1))).flatten(0, 1)
        return torch.bmm(stretch(self.U, len(M)), stretch(M, lists))

    def update(self, W: Tensor, D: Tensor, keep: float) -> None:
        """W ← keep · W − Uᵀ D, in place."""
        W.baddbmm_(stretch(self.U, len(W)).mT, D, beta=keep, alpha=-1)


class Sparse:
    """The same products over the non-zeros alone.

    A row of a sparse product is a weighted sum of the operand's rows. `embedding_bag` computes
    just that, about twice as fast as PyTorch's sparse tensors do.
    """

    def __init__(self, rows: scipy.sparse.csr_array, lists: int) -> None:
        self.rows, self.lists = rows, lists
        self.samples, self.features = rows.shape[0] // lists, rows.shape[1]
        self._by_sample = _bags(rows, lists)

    def times(self, M: Tensor) -> Tensor:
        count, M = max(self.lists, len(M)), M.contiguous()
        bags = self._by_sample
        return torch.stack(
            [_product(bags[i * len(bags) // count], M[i * len(M) // count]) for i in range(count)]
        )

    def update(self, W: Tensor, D: Tensor, keep: float) -> None:
        if keep != 1:
            W.mul_(keep)
        bags = self._by_feature
        for i, (w, d) in enumerate(zip(W, D, strict=True)):
            w.sub_(_product(bags[i * len(bags) // len(W)], d))

    @cached_property
    def transposed(self) -> Tensor:
        dense = torch.from_numpy(self._transposes.toarray())
        return dense.view(self.lists, self.features, self.samples)

    @cached_property
    def _transposes(self) -> scipy.sparse.csr_array:
        """Every Uᵀ, one below the other: the transpose of the block-diagonal matrix of all U."""
        rows = self.rows
        shifts = np.arange(self.lists, dtype=rows.indices.dtype) * self.features
        columns = rows.indices + shifts.repeat(np.diff(rows.indptr[:: self.samples]))
        shape = rows.shape[0], self.lists * self.features
        blocks = scipy.sparse.csr_array((rows.data, columns, rows.indptr), shape).tocsc()
        parts = blocks.data, blocks.indices % self.samples, blocks.indptr
        return scipy.sparse.csr_array(parts, (shape[1], self.samples))

    @cached_property
    def _by_feature(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        return _bags(self._transposes, self.lists)


def _bags(stacked: scipy.sparse.csr_array, count: int) -> list[tuple[Tensor, Tensor, Tensor]]:
    """The columns, row starts and values of each of `count` matrices stacked in one."""
    starts = stacked.indptr[:-1].reshape(count, -1)
    edges = pairwise(stacked.indptr[:: starts.shape[1]].tolist())
    columns, values = torch.from_numpy(stacked.indices), torch.from_numpy(stacked.data)
    offsets = torch.from_numpy(starts - starts[:, :1])
    return [(columns[a:b], o, values[a:b]) for (a, b), o in zip(edges, offsets, strict=True)]


def _product(bag: tuple[Tensor, Tensor, Tensor], M: Tensor) -> Tensor:
    columns, offsets, values = bag
    return embedding_bag(columns, M, offsets, mode="sum", per_sample_weights=values)


Matrices = Dense | Sparse
