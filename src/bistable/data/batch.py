"""Samples for every replica, held as indices until their inputs are asked for."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bistable.data.matrices import Matrices, stretch
from bistable.data.pool import Pool
from bistable.kernels.arguments import Inputs, as_inputs


@dataclass(frozen=True, eq=False)
class Batch:
    """A problem reads `inputs`, `targets` and `positions`, each shaped (replicas, samples, ...).

    Attributes:
        rows: Rows of the pool, (lists, samples). Consecutive replicas may share a list.
        targets: The labels as given, planted noise included.
        positions: Each sample's place in its set, by which x can hold one entry per sample.
        seeds: One per replica, for dropout and augmentation; equal within a repeat.
        fresh: Whether a `Dataset`'s random transforms follow the seeds, as in training. Otherwise
            each sample looks the same every time.
    """

    pool: Pool
    rows: np.ndarray
    targets: Tensor
    positions: Tensor
    seeds: np.ndarray
    fresh: bool = field(default=False, kw_only=True)

    @classmethod
    def of_rows(
        cls, pool: Pool, rows: np.ndarray, seeds: np.ndarray, fresh: bool = False
    ) -> "Batch":
        """Inputs for a model, without targets or positions."""
        unused = torch.zeros(rows.shape, dtype=torch.int64)
        return cls(pool, rows, unused, unused, seeds, fresh=fresh)

    def __len__(self) -> int:
        return self.rows.shape[1]

    def __getitem__(self, samples: slice) -> "Batch":
        columns = slice(None), samples
        seeds = self.seeds + samples.indices(len(self))[0]
        parts = self.rows[columns], self.targets[columns], self.positions[columns]
        return Batch(self.pool, *parts, seeds, fresh=self.fresh)

    def split(self, size: int) -> Iterator["Batch"]:
        return (self[start : start + size] for start in range(0, len(self), size))

    @cached_property
    def inputs(self) -> Tensor:
        return stretch(self.shared_inputs, len(self.targets))

    @cached_property
    def shared_inputs(self) -> Tensor:
        if not (self.fresh and self.pool.transforms):
            return self.pool.gather(self.rows)
        first = self.seeds[:: len(self.seeds) // len(self.rows)]
        return self.pool.gather(self.rows, first[:, None] + np.arange(len(self)))

    def random(self, draw: Callable[[np.ndarray], list[Tensor]]) -> list[Tensor]:
        """What `draw` makes of the seeds. Compiled code gets it as an input, for each batch."""
        return draw(self.seeds)

    @property
    def matrices(self) -> Matrices:
        return Matrices(self.shared_inputs.flatten(2))

    def in_place(self, features: int) -> tuple[Inputs, np.ndarray]:
        """The inputs as the kernels read them, and which of them each list holds."""
        if math.prod(self.pool.inputs.shape[1:]) != features:
            raise ValueError(f"these samples do not have the model's {features} features")
        if self.pool.in_place is not None:
            return self.pool.in_place, np.ascontiguousarray(self.rows, np.int64)
        inputs = as_inputs(self.shared_inputs.flatten(2).flatten(0, 1), self.pool.dtype)
        return inputs, np.arange(self.rows.size, dtype=np.int64).reshape(self.rows.shape)
