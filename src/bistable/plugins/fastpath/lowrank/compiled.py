"""The low-rank hypergradient by the compiled kernel, one replica at a time."""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bistable.core.params import Params
from bistable.data.batch import Batch, Drawn
from bistable.hypergradients.base import InnerSteps
from bistable.models.runners.stacked import StackedMLP
from bistable.plugins.fastpath.arrays import batch_arrays, model_arrays
from bistable.plugins.fastpath.kernels.arguments import (
    Adjoint,
    Batches,
    Gathered,
    Layer,
    LowRankWorkspace,
    allocate_gathered,
    allocate_matrices,
)
from bistable.plugins.fastpath.kernels.threads import for_replicas

Workspace = tuple[Gathered, Adjoint, LowRankWorkspace]
# The source of `Batches.key`.
_keys = itertools.count()


def hypergradient(
    network: StackedMLP, logits: Tensor, y: Params, inner: InnerSteps, outer: Batch
) -> tuple[Params, Tensor]:
    """Return the last inner iterate, written over y, and the gradient for the logits x."""
    assert isinstance(inner.batch, Drawn) and isinstance(outer, Drawn)
    y, dtype, features = dict(y), outer.pool.dtype, network.widths[0]
    models = model_arrays(network, y, dtype, len(network.layers))
    train, val = _by_replica(inner.batch, features), _by_replica(outer, features)
    x, lrs = np.ascontiguousarray(logits.numpy()), np.array(inner.lrs, np.float64)
    if not (
        len(x) == len(models) == len(train) == len(val)
        and len(inner.batch) == len(lrs) * inner.batch_size
        and logits.dtype == inner.batch.pool.dtype == dtype
    ):
        raise ValueError("x, y, the step sizes and the batches do not fit each other")
    gradient, decay = np.zeros(x.shape, x.dtype), float(inner.weight_decay)

    def arguments(r: int, workspace: Workspace) -> tuple[Any, ...]:
        return gradient[r], x[r], models[r], lrs, decay, train[r], val[r], *workspace

    shapes = network.widths, len(lrs), inner.batch_size, len(outer), dtype
    for_replicas("lowrank.hypergradient", len(x), arguments, _workspace, shapes)
    return y, torch.from_numpy(gradient)


def _by_replica(batch: Drawn, features: int) -> list[Batches]:
    """Return each replica's part of the batch. Replicas with the same rows get the same key."""
    inputs, lists = batch_arrays(batch, features)
    labels = np.ascontiguousarray(batch.targets.numpy(), np.int64)
    positions = np.ascontiguousarray(batch.positions.numpy(), np.int64)
    replicas = len(labels)
    if not labels.shape == positions.shape == (replicas, len(batch)):
        raise ValueError("a batch needs a label and a position for each sample")
    keyed = [(rows, next(_keys)) for rows in lists]
    of_replicas = [keyed[r * len(keyed) // replicas] for r in range(replicas)]
    return [
        Batches(inputs, rows, labels[r], positions[r], key)
        for r, (rows, key) in enumerate(of_replicas)
    ]


def _factored(rows: int, features: int, width: int) -> bool:
    """Return whether the adjoint of this many samples is faster to read by their Gram matrix."""
    return rows * (features + width) <= 2 * features * width


def _workspace(
    widths: tuple[int, ...], T: int, B: int, B_val: int, dtype: torch.dtype
) -> Workspace:
    """Allocate one thread's workspace, for T batches of B samples and B_val validation samples."""
    features, width, classes = widths[0], widths[1], widths[-1]
    hidden = width if len(widths) > 2 else 0
    rows = T * B + B_val
    largest_batch = max(B, B_val)
    if _factored(rows, features, width):
        factor_rows, gram_columns = rows, T * B
        columns = -(-gram_columns // 16) * 16  # rounded up to a multiple of 16
    else:
        factor_rows, gram_columns = 0, 0
        columns = width
    A, A_bias, D, gram, block, *matrices = allocate_matrices(
        dtype,
        # The `Adjoint`.
        (features, columns),
        (1, columns),
        (factor_rows, width),
        (factor_rows, gram_columns),
        (largest_batch, gram_columns),
        # The `LowRankWorkspace`.
        (rows, hidden),  # H
        (rows, classes),  # P
        (rows, classes),  # E
        (T * classes, hidden),  # V
        (classes if hidden else 0, width),  # M
        (1, classes),  # m
        (largest_batch, hidden),  # D
        (largest_batch, hidden),  # G
        (B, hidden),  # Z_dot
        (B, hidden),  # H_dot
        (B, classes),  # E_dot
        (B, classes),  # O_dot
    )
    gathered = allocate_gathered(largest_batch, features, max(classes, factor_rows), dtype)
    adjoint = Adjoint(Layer(A, A_bias), D, gram, block, holds=np.full(1, -1, np.int64))
    return gathered, adjoint, LowRankWorkspace(*matrices)
