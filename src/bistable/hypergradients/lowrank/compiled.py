"""The low-rank hypergradient by the compiled kernel, one replica at a time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bistable.data.batch import Batch
from bistable.hypergradients.base import InnerSteps
from bistable.kernels.arguments import (
    ACTIVATIONS,
    NONE,
    Adjoint,
    Draw,
    Gathered,
    Layer,
    Model,
    Work,
    room,
    room_to_gather,
)
from bistable.kernels.threads import for_replicas
from bistable.models.params import Params
from bistable.models.stacked import StackedMLP

Room = tuple[Gathered, Adjoint, Work]


def hypergradient(
    network: StackedMLP, logits: Tensor, y: Params, inner: InnerSteps, outer: Batch
) -> tuple[Params, Tensor]:
    """The last inner iterate, written over y, and the gradient for the logits."""
    y, dtype = network.laid_out(y, inner.batch), inner.batch.pool.dtype
    W, b, *second = (y[name].numpy() for layer in network.layers for name in layer)
    W, b = W.transpose(0, 2, 1), b[:, None]
    V, c = (second[0], second[1][:, None]) if second else (W[:, :0], b)
    activation = ACTIVATIONS[network.activation] if second else NONE
    x, lrs = np.ascontiguousarray(logits.numpy()), np.array(inner.lrs, np.float64)
    gradient, decay = np.zeros(x.shape, x.dtype), float(inner.weight_decay)
    train, val = _draws(inner.batch, W.shape[1]), _draws(outer, W.shape[1])
    if not len(train) == len(val) == len(x) or len(inner.batch) != len(lrs) * inner.batch_size:
        raise ValueError("x, the step sizes and the batches do not fit each other")

    def arguments(r: int, space: Room) -> tuple[Any, ...]:
        model = Model(Layer(W[r], b[r]), Layer(V[r], c[r]), activation)
        return gradient[r], x[r], model, lrs, decay, train[r], val[r], *space

    def make_room() -> Room:
        return _room(network.widths, len(lrs), inner.batch_size, len(outer), dtype)

    for_replicas("lowrank.hypergradient", len(x), arguments, make_room)
    return y, torch.from_numpy(gradient)


def _draws(batch: Batch, features: int) -> list[Draw]:
    """One for each replica."""
    inputs, rows = batch.in_place()
    inputs.require(features)
    labels = np.ascontiguousarray(batch.targets.numpy())
    positions, count = np.ascontiguousarray(batch.positions.numpy()), len(labels)
    return [
        Draw(inputs, rows[r * len(rows) // count], labels[r], positions[r]) for r in range(count)
    ]


def factored(rows: int, features: int, width: int) -> bool:
    """Whether the adjoint of this many samples is faster to read through their Gram matrix."""
    return rows * (features + width) <= 2 * features * width


def _room(widths: list[int], T: int, B: int, B_val: int, dtype: torch.dtype) -> Room:
    features, width, classes = widths[0], widths[1], widths[-1]
    hidden, rows, most = width if len(widths) > 2 else 0, T * B + B_val, max(B, B_val)
    # Nothing reads the adjoint after step 0, so the factors do without that step.
    terms = rows - B if factored(rows - B, features, width) else 0
    columns = -(-terms // 16) * 16 or width
    A, A_bias, D, gram, *work = room(
        dtype,
        *[(features, columns), (1, columns), (terms, width), (B, terms)],
        *[(rows, hidden), (rows, classes), (rows, classes), (T * classes, hidden)],
        *[(classes if hidden else 0, width), (1, classes)],
        *[(most, hidden), (most, hidden), (B, hidden), (B, hidden), (B, classes), (B, classes)],
    )
    U = room_to_gather(most, features, max(classes, terms), dtype)
    return U, Adjoint(Layer(A, A_bias), D, gram), Work(*work)
