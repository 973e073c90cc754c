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
    Draw,
    Gathered,
    Layer,
    Work,
    room,
    room_to_gather,
)
from bistable.kernels.threads import for_replicas
from bistable.models.params import Params
from bistable.models.stacked import StackedMLP


def hypergradient(
    network: StackedMLP, logits: Tensor, y: Params, inner: InnerSteps, outer: Batch
) -> tuple[Params, Tensor]:
    """The last inner iterate, written over y, and the gradient for the logits."""
    y, replicas, dtype = network.laid_out(y, inner.batch), len(logits), inner.batch.pool.dtype
    W, b, *second = (y[name].numpy() for layer in network.layers for name in layer)
    W, b = W.transpose(0, 2, 1), b[:, None]
    activation = ACTIVATIONS[network.activation] if second else NONE
    V, c = (second[0], second[1][:, None]) if second else (W[:, :0], b)
    (features, width), classes = W.shape[1:], c.shape[2]

    x, lrs = np.ascontiguousarray(logits.numpy()), np.array(inner.lrs, np.float64)
    gradient = np.zeros_like(x)
    (train_inputs, train_rows), (val_inputs, val_rows) = inner.batch.in_place(), outer.in_place()
    train_labels, val_labels, positions = (
        np.ascontiguousarray(values.numpy())
        for values in (inner.batch.targets, outer.targets, inner.batch.positions)
    )
    train_inputs.require(features)
    val_inputs.require(features)
    if not len(W) == len(train_labels) == len(val_labels) == replicas:
        raise ValueError("x, y and the batches must have the same number of replicas")

    def make_room() -> tuple[Gathered, Work]:
        B, hidden = inner.batch_size, width if second else 0
        taped, most = len(inner.batch) + len(outer), max(B, len(outer))
        tape = (taped, hidden), (taped, classes), (len(lrs) * classes, hidden)
        adjoints = (features, width), (1, width), V.shape[1:], (1, classes)
        wide = (most, hidden), (most, hidden), (B, hidden), (B, hidden)
        narrow = (most, classes), (B, classes), (B, classes)
        work = Work(*room(dtype, *tape, *adjoints, *wide, *narrow))
        return room_to_gather(most, features, classes, dtype), work

    def arguments(r: int, space: tuple[Gathered, Work]) -> tuple[Any, ...]:
        train = Draw(train_rows[r * len(train_rows) // replicas], train_labels[r])
        val = Draw(val_rows[r * len(val_rows) // replicas], val_labels[r])
        model = Layer(W[r], b[r]), Layer(V[r], c[r]), activation
        steps = lrs, float(inner.weight_decay), train_inputs, train, positions[r]
        return gradient[r], x[r], *model, *steps, val_inputs, val, *space

    for_replicas("lowrank.hypergradient", replicas, arguments, make_room)
    return y, torch.from_numpy(gradient)
