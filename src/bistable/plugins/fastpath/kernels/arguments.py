"""The named tuples of arrays that the kernels take, and functions that allocate them.

All arrays are contiguous. They belong to one replica, unless they are stacked along a replica axis.
The kernels check the indices that they are given, but callers must check types and shapes.
"""

from typing import NamedTuple

import numpy as np
import torch

# Products skip zero inputs. A batch is cut into groups of 8 samples, and a group into two halves.
# Each half skips the features that are zero in all of its samples, and each group passes over the
# weights once.
GROUP, HALF = 8, 4
# The codes of the activation functions. A linear model has NONE.
NONE, ELU, RELU, TANH = range(4)
CODES = {"elu": ELU, "relu": RELU, "tanh": TANH}


class Inputs(NamedTuple):
    """The input samples, one in each row, either as floats or as bytes.

    The array that is not used has no rows. A byte of `pixels` stands for its value / 255.
    """

    floats: np.ndarray
    pixels: np.ndarray


class Batches(NamedTuple):
    """One replica's batches, concatenated.

    Attributes:
        inputs: The pool of samples that the batches come from.
        rows: Each sample's row in `inputs`.
        labels: Each sample's class.
        positions: Each sample's position in its set. For a training sample, that is its index in x.
        key: Identifies the batches. Draws with the same key have the same input samples.
    """

    inputs: Inputs
    rows: np.ndarray
    labels: np.ndarray
    positions: np.ndarray
    key: int


class Layer(NamedTuple):
    """A linear layer, whose bias is a matrix of one row.

    In a `Model`, the first layer's weights are (features, width), and the second's (classes,
    width). `linear.derivatives` takes layers stacked by replica, with weights of (replicas,
    classes, features).
    """

    weights: np.ndarray
    bias: np.ndarray


class Model(NamedTuple):
    """A network with at most one hidden layer. In a linear model, `second` has no weights."""

    first: Layer
    second: Layer
    activation: int


class Gathered(NamedTuple):
    """The workspace for a batch U, and for the features that are nonzero in each of its groups.

    Attributes:
        values: The batch, with one row for each sample.
        used: For each group, three lists end to end: the features that are nonzero only in its
            first half, in both halves, and only in its second half.
        ends: For each group, where those three lists end.
        marks: For each feature, a bit for each half of the latest group that uses it. Its length is
            padded to a multiple of 64.
        every: The indices 0, 1, 2, …, from which a kernel slices lists of consecutive rows.
    """

    values: np.ndarray
    used: np.ndarray
    ends: np.ndarray
    marks: np.ndarray
    every: np.ndarray


class Adjoint(NamedTuple):
    """The adjoint A of the first layer, in the dense or the factored form of `adjoint.py`.

    Attributes:
        layer: In the dense form, A itself. In the factored form, Uᵀ of the training batches, with a
            bias of ones.
        D: The factor in A = Uᵀ D. It has no rows in the dense form.
        gram: The Gram matrix U Uᵀ, in the factored form.
        block: The workspace for one batch's rows of `gram`.
        holds: The key of the `Batches` that `layer` and `gram` were computed for, or -1.
    """

    layer: Layer
    D: np.ndarray
    gram: np.ndarray
    block: np.ndarray
    holds: np.ndarray


class LowRankWorkspace(NamedTuple):
    """One thread's workspace for `lowrank.hypergradient`, whose module explains the letters."""

    # Kept from the forward sweep: H, P and E of every sample, and V before every step.
    H: np.ndarray
    P: np.ndarray
    E: np.ndarray
    V: np.ndarray
    # The adjoint of the second layer.
    M: np.ndarray
    m: np.ndarray
    # Intermediate results for one batch.
    D: np.ndarray
    G: np.ndarray
    Z_dot: np.ndarray
    H_dot: np.ndarray
    E_dot: np.ndarray
    O_dot: np.ndarray


class WeightedBatch(NamedTuple):
    """One batch for every replica, with the fields of `Batches` stacked, and sample weights.

    Consecutive replicas may share a row of `rows`. If `weights` is empty, all weights are 1.
    """

    inputs: Inputs
    rows: np.ndarray
    labels: np.ndarray
    positions: np.ndarray
    weights: np.ndarray


class Standardisation(NamedTuple):
    """The standardisation of the inputs: a sample u enters the model as (u − mean) ⊙ scale.

    Consecutive replicas may share a row of `mean` and `scale`.
    """

    mean: np.ndarray
    scale: np.ndarray


class Block(NamedTuple):
    """One thread's workspace for `linear.derivatives`, which takes a batch in blocks of samples."""

    U: np.ndarray
    P: np.ndarray
    E: np.ndarray
    O_dot: np.ndarray
    E_dot: np.ndarray


def as_inputs(samples: torch.Tensor, dtype: torch.dtype) -> Inputs:
    """Wrap a matrix of samples as `Inputs`, without a copy. It must hold bytes or have `dtype`."""
    if samples.dtype == torch.uint8:
        return Inputs(samples[:0].to(dtype).numpy(), samples.numpy())
    return Inputs(samples.numpy(), samples[:0].to(torch.uint8).numpy())


def allocate_matrices(dtype: torch.dtype, *shapes: tuple[int, int]) -> list[np.ndarray]:
    """Allocate uninitialised workspace matrices of these shapes, each aligned to a cache line.

    PyTorch allocates them, so that they count wherever the memory of tensors is measured.
    """
    starts = [0]
    for rows, columns in shapes:
        padded_size = -(-rows * columns // 16) * 16  # rounded up to a multiple of 16
        starts.append(starts[-1] + padded_size)
    flat = torch.empty(starts[-1], dtype=dtype, device="cpu").numpy()
    return [flat[at : at + m * n].reshape(m, n) for at, (m, n) in zip(starts, shapes, strict=False)]


def allocate_gathered(samples: int, features: int, listed: int, dtype: torch.dtype) -> Gathered:
    """Allocate a `Gathered` for batches of up to `samples` rows.

    `listed` is the length of the longest other list of indices that the kernel slices from `every`.
    """
    groups = -(-samples // GROUP)
    return Gathered(
        values=torch.empty((samples, features), dtype=dtype, device="cpu").numpy(),
        used=torch.empty((groups, features), dtype=torch.uint32, device="cpu").numpy(),
        ends=np.empty((groups, 3), np.int64),
        marks=np.empty(-(-features // 64) * 64, np.uint8),
        every=np.arange(max(samples, listed), dtype=np.uint32),
    )
