"""Samples for every replica, held as indices until their inputs are asked for."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from bistable.data.matrices import Dense, Matrices, Sparse, stretch
from bistable.data.pool import Pool

# A sparse product pays for its set-up when the operand has at least this many columns.
SPARSE_FROM_WIDTH = 32


@dataclass(frozen=True, eq=False)
class Batch:
    """A problem reads `inputs`, `targets` and `positions`, each shaped (replicas, samples, ...).

    Attributes:
        rows: Rows of the pool, (lists, samples). Consecutive replicas may share a list.
        targets: The labels as given, planted noise included.
        positions: Each sample's place in its set, by which x can hold one entry per sample.
        seeds: One per replica, for dropout and augmentation; equal within a repeat.
    """

    pool: Pool
    rows: np.ndarray
    targets: Tensor
    positions: Tensor
    seeds: np.ndarray

    def __len__(self) -> int:
        return self.rows.shape[1]

    def __getitem__(self, samples: slice) -> "Batch":
        columns = slice(None), samples
        seeds = self.seeds + samples.indices(len(self))[0]
        return Batch(
            self.pool, self.rows[columns], self.targets[columns], self.positions[columns], seeds
        )

    def split(self, size: int) -> Iterator["Batch"]:
        return (self[start : start + size] for start in range(0, len(self), size))

    @cached_property
    def inputs(self) -> Tensor:
        return stretch(self.shared_inputs, len(self.targets))

    @cached_property
    def shared_inputs(self) -> Tensor:
        return self.pool.gather(self.rows)

    def matrices(self, width: int) -> Matrices:
        """The flattened inputs, in the form that is fastest for operands of `width` columns."""
        if width < SPARSE_FROM_WIDTH or self.pool.sparse is None:
            return Dense(self.shared_inputs.flatten(2))
        return Sparse(self.pool.sparse[self.rows.ravel()], len(self.rows))
