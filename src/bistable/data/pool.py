"""The inputs that all replicas share, held once."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bistable.data.cuda import make_exact
from bistable.data.items import Items
from bistable.kernels.arguments import Inputs, as_inputs

# Below this share of non-zeros it pays to skip the zeros. MNIST has 19%.
SPARSE_BELOW = 0.3
# The numbers that a pass over all inputs holds at a time.
PIECE = 2**22


def as_floats(inputs: Tensor, dtype: torch.dtype) -> Tensor:
    """Pixels divided by 255; anything else as it is."""
    return inputs.to(dtype).div_(255) if inputs.dtype == torch.uint8 else inputs.to(dtype)


def bound_norm(inputs: Tensor, max_norm: float | None, dtype: torch.dtype) -> Tensor:
    """Shrink each sample that is longer than `max_norm` to that length."""
    return inputs if max_norm is None else as_floats(inputs, dtype).renorm(2, 0, max_norm)


def is_in_memory(inputs: Any) -> bool:
    return isinstance(inputs, np.ndarray) and not isinstance(inputs, np.memmap)


def pieces(inputs: Any) -> Iterator[np.ndarray]:
    """All rows in order, a few at a time."""
    size = max(1, PIECE // max(1, math.prod(inputs.shape[1:])))
    return (np.asarray(inputs[start : start + size]) for start in range(0, len(inputs), size))


class Pool:
    """An array in memory goes to the device. Any other inputs are read by the batch."""

    def __init__(
        self, inputs: Any, dtype: torch.dtype, device: torch.device, max_norm: float | None
    ) -> None:
        self.dtype, self.device, self.max_norm = dtype, device, max_norm
        self.on_cpu = device.type == "cpu"
        if device.type == "cuda":
            make_exact()
        #: Whether the compiled kernels can work on these samples.
        self.suits_kernels = self.on_cpu and dtype in (torch.float32, torch.float64)
        #: Whether an input may depend on a seed.
        self.transforms = isinstance(inputs, Items)
        self.inputs = self._placed(inputs) if is_in_memory(inputs) else inputs

    def _placed(self, inputs: np.ndarray) -> Tensor:
        stored = torch.from_numpy(np.require(inputs, requirements=["C", "W"]))
        return bound_norm(stored, self.max_norm, self.dtype).to(self.device)

    def gather(self, rows: np.ndarray, seeds: np.ndarray | None = None) -> Tensor:
        """`seeds`, in the shape of `rows`, are for a pool that `transforms`."""
        if isinstance(self.inputs, Tensor):
            found = self.inputs.index_select(0, torch.from_numpy(rows.ravel()).to(self.device))
        elif seeds is not None:
            found = self._placed(self.inputs.read(rows.ravel(), seeds.ravel()))
        else:
            distinct, place = np.unique(rows.ravel(), return_inverse=True)
            found = self._placed(np.asarray(self.inputs[distinct])[place])
        return as_floats(found, self.dtype).unflatten(0, rows.shape)

    @cached_property
    def sparse(self) -> bool:
        """Whether the inputs are mostly zeros, judging by the first hundred."""
        first = self.gather(np.arange(min(len(self.inputs), 100)))
        return bool(first.ne(0).double().mean() < SPARSE_BELOW)

    @cached_property
    def in_place(self) -> Inputs | None:
        """The inputs as the kernels read them, unless that would take a copy."""
        usable = isinstance(self.inputs, Tensor) and self.inputs.dtype in (torch.uint8, self.dtype)
        return as_inputs(self.inputs.flatten(1), self.dtype) if usable else None

    @cached_property
    def largest_norm(self) -> float:
        held = isinstance(self.inputs, Tensor)
        parts = self.inputs.split(4096) if held else map(self._placed, pieces(self.inputs))
        return max(as_floats(p.flatten(1), torch.float64).norm(dim=1).max().item() for p in parts)
