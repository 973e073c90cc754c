"""Inputs that stay in their files, and are read by the batch."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


class Mapped:
    """Reads like `np.concatenate([prepare(a) for a in arrays])[order]`, and holds none of it."""

    def __init__(
        self,
        arrays: Sequence[np.ndarray],
        order: np.ndarray,
        prepare: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self._arrays, self._order, self._prepare = arrays, order, prepare
        self._starts = np.cumsum([0, *map(len, arrays)])
        self.dtype = prepare(np.asarray(arrays[0][:1])).dtype
        self.shape = (len(order), *arrays[0].shape[1:])
        self.ndim, self.nbytes = len(self.shape), math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, index: int | slice | np.ndarray) -> np.ndarray:
        rows = np.asarray(self._order[index])
        found = np.empty((*rows.shape, *self.shape[1:]), self.dtype)
        for array, start in zip(self._arrays, self._starts, strict=False):
            here = (start <= rows) & (rows < start + len(array))
            found[here] = self._prepare(np.asarray(array[rows[here] - start]))
        return found

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)
