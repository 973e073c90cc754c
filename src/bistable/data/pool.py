"""The inputs that all replicas share, held once."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bistable.kernels.arguments import Inputs, as_inputs

# Below this share of non-zeros it pays to skip the zeros. MNIST has 19%.
SPARSE_BELOW = 0.3


def as_floats(inputs: Tensor, dtype: torch.dtype) -> Tensor:
    """Pixels divided by 255; anything else as it is."""
    return inputs.to(dtype).div_(255) if inputs.dtype == torch.uint8 else inputs.to(dtype)


def bound_norm(inputs: Tensor, max_norm: float | None, dtype: torch.dtype) -> Tensor:
    """Shrink each sample that is longer than `max_norm` to that length."""
    return inputs if max_norm is None else as_floats(inputs, dtype).renorm(2, 0, max_norm)


class Pool:
    def __init__(
        self, inputs: np.ndarray, dtype: torch.dtype, device: torch.device, max_norm: float | None
    ) -> None:
        self.dtype, self.device = dtype, device
        self.on_cpu = device.type == "cpu"
        #: Whether the compiled kernels can work on these samples.
        self.suits_kernels = self.on_cpu and dtype in (torch.float32, torch.float64)
        stored = torch.from_numpy(np.require(inputs, requirements=["C", "W"]))
        self.inputs = bound_norm(stored, max_norm, dtype).to(device)

    def gather(self, rows: np.ndarray) -> Tensor:
        index = torch.from_numpy(rows.ravel()).to(self.device)
        return as_floats(self.inputs.index_select(0, index), self.dtype).unflatten(0, rows.shape)

    @cached_property
    def sparse(self) -> bool:
        """Whether the inputs are mostly zeros, judging by the first hundred."""
        return bool(self.inputs[:100].ne(0).double().mean() < SPARSE_BELOW)

    @cached_property
    def in_place(self) -> Inputs | None:
        """The inputs as the kernels read them, unless that would take a copy."""
        usable = self.inputs.dtype in (torch.uint8, self.dtype)
        return as_inputs(self.inputs.flatten(1), self.dtype) if usable else None

    @cached_property
    def largest_norm(self) -> float:
        pieces = self.inputs.flatten(1).split(4096)
        return max(as_floats(piece, torch.float64).norm(dim=1).max().item() for piece in pieces)
