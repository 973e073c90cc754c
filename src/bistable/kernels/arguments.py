"""What the kernels take. All arrays are contiguous, and belong to one replica."""

from typing import NamedTuple

import numpy as np
import torch

# Samples that skip their zeros together: a feature is left out if it is zero in all of them.
GROUP = 8
# The activation. The linear model has none.
NONE, ELU, RELU, TANH = range(4)
ACTIVATIONS = {"elu": ELU, "relu": RELU, "tanh": TANH}


class Inputs(NamedTuple):
    """Samples as rows. One of the two arrays has no rows; pixels stand for their value / 255."""

    floats: np.ndarray
    pixels: np.ndarray

    def require(self, features: int) -> None:
        """The kernels trust shapes, so their callers check them."""
        if self.floats.shape[1] != features:
            raise ValueError(f"the model takes {features} features, not {self.floats.shape[1]}")


class Draw(NamedTuple):
    """Batches end to end: rows of the `Inputs`, and their labels."""

    rows: np.ndarray
    labels: np.ndarray


class Layer(NamedTuple):
    """Weights of (features, width) or, in the second layer, (classes, width). The bias is a row."""

    weights: np.ndarray
    bias: np.ndarray


class Gathered(NamedTuple):
    """Room for a batch U. Its group g is zero outside the columns `used[g, : counts[g]]`.

    `every` is 0, 1, 2, …, at least as far as the samples and the classes go.
    """

    values: np.ndarray
    used: np.ndarray
    counts: np.ndarray
    every: np.ndarray


class Work(NamedTuple):
    """One thread's room for the low-rank hypergradient."""

    # Kept from the forward sweep: H and P of every sample, and V before every step.
    H: np.ndarray
    P: np.ndarray
    V: np.ndarray
    # The adjoints of the two layers.
    A: np.ndarray
    A_bias: np.ndarray
    M: np.ndarray
    m: np.ndarray
    # For one batch.
    D: np.ndarray
    EV: np.ndarray
    Z_dot: np.ndarray
    H_dot: np.ndarray
    E: np.ndarray
    E_dot: np.ndarray
    O_dot: np.ndarray


def usable(device: torch.device, dtype: torch.dtype) -> bool:
    return device.type == "cpu" and dtype in (torch.float32, torch.float64)


def as_inputs(samples: torch.Tensor, dtype: torch.dtype) -> Inputs:
    """From rows that are pixels, or of this dtype."""
    if samples.dtype == torch.uint8:
        return Inputs(samples[:0].to(dtype).numpy(), samples.numpy())
    return Inputs(samples.numpy(), samples[:0].to(torch.uint8).numpy())


def room(dtype: torch.dtype, *shapes: tuple[int, int]) -> list[np.ndarray]:
    """Uninitialised matrices that each start on a cache line.

    PyTorch allocates them, so that they count wherever the memory of tensors is counted.
    """
    starts = [0]
    for rows, columns in shapes:
        starts.append(starts[-1] + -(-rows * columns // 16) * 16)
    flat = torch.empty(starts[-1], dtype=dtype, device="cpu").numpy()
    return [flat[at : at + m * n].reshape(m, n) for at, (m, n) in zip(starts, shapes, strict=False)]


def room_to_gather(samples: int, features: int, classes: int, dtype: torch.dtype) -> Gathered:
    groups = -(-samples // GROUP)
    return Gathered(
        torch.empty((samples, features), dtype=dtype, device="cpu").numpy(),
        torch.empty((groups, features), dtype=torch.uint32, device="cpu").numpy(),
        np.empty(groups, np.int64),
        np.arange(max(samples, classes), dtype=np.uint32),
    )
