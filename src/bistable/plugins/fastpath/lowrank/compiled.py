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
from bistable.plugins.fastpath.kernels.arguments import (
    Adjoint,
    Batches,
    Gathered,
    Layer,
    LowRankWorkspace,
    allocate_gathered,
    room,
)
from bistable.plugins.fastpath.kernels.threads import for_replicas

Room = tuple[Gathered, Adjoint, LowRankWorkspace]
_keys = itertools.count()


def hypergradient(
    network: StackedMLP, logits: Tensor, y: Params, inner: InnerSteps, outer: Batch
) -> tuple[Params, Tensor]:
    """The last inner iterate, written over y, and the gradient for the logits."""
    assert isinstance(inner.batch, Drawn) and isinstance(outer, Drawn)
    y, dtype, features = dict(y), outer.pool.dtype, network.widths[0]
    models = network.in_place(y, dtype, len(network.layers))
    train, val = _draws(inner.batch, features), _draws(outer, features)
    x, lrs = np.ascontiguousarray(logits.numpy()), np.array(inner.lrs, np.float64)
    if not (
        len(x) == len(models) == len(train) == len(val)
        and len(inner.batch) == len(lrs) * inner.batch_size
        and logits.dtype == inner.batch.pool.dtype == dtype
    ):
        raise ValueError("x, y, the step sizes and the batches do not fit each other")
    gradient, decay = np.zeros(x.shape, x.dtype), float(inner.weight_decay)

    def arguments(r: int, space: Room) -> tuple[Any, ...]:
        return gradient[r], x[r], models[r], lrs, decay, train[r], val[r], *space

    shapes = network.widths, len(lrs), inner.batch_size, len(outer), dtype
    for_replicas("lowrank.hypergradient", len(x), arguments, _room, shapes)
    return y, torch.from_numpy(gradient)


def _draws(batch: Drawn, features: int) -> list[Batches]:
    """One for each replica."""
    inputs, rows = batch.in_place(features)
    labels = np.ascontiguousarray(batch.targets.numpy(), np.int64)
    positions, count = np.ascontiguousarray(batch.positions.numpy(), np.int64), len(labels)
    if not labels.shape == positions.shape == (count, len(batch)):
        raise ValueError("a batch needs a label and a position for each sample")
    lists = [(listed, next(_keys)) for listed in rows]
    shared = (lists[r * len(lists) // count] for r in range(count))
    return [
        Batches(inputs, listed, labels[r], positions[r], key)
        for r, (listed, key) in enumerate(shared)
    ]


def _factored(rows: int, features: int, width: int) -> bool:
    """Whether the adjoint of this many samples is faster to read through their Gram matrix."""
    return rows * (features + width) <= 2 * features * width


def _room(widths: tuple[int, ...], T: int, B: int, B_val: int, dtype: torch.dtype) -> Room:
    features, width, classes = widths[0], widths[1], widths[-1]
    hidden, rows, most = width if len(widths) > 2 else 0, T * B + B_val, max(B, B_val)
    terms, overlaps = (rows, T * B) if _factored(rows, features, width) else (0, 0)
    columns = -(-overlaps // 16) * 16 or width
    A, A_bias, D, gram, block, *work = room(
        dtype,
        *[(features, columns), (1, columns), (terms, width), (terms, overlaps), (most, overlaps)],
        *[(rows, hidden), (rows, classes), (rows, classes), (T * classes, hidden)],
        *[(classes if hidden else 0, width), (1, classes)],
        *[(most, hidden), (most, hidden), (B, hidden), (B, hidden), (B, classes), (B, classes)],
    )
    U = allocate_gathered(most, features, max(classes, terms), dtype)
    return (
        U,
        Adjoint(Layer(A, A_bias), D, gram, block, np.full(1, -1, np.int64)),
        LowRankWorkspace(*work),
    )
