"""The kernel for the derivatives of softmax regression's weighted loss on a batch.

Matrices have one row for each sample. (W, b) is the model y, with W stored as `nn.Linear` stores
it, and (V, c) is a direction v. U holds the inputs, O the logits, P their softmax, a each sample's
factor in the loss, and E the derivative of the loss for O. A dot, as in `O_dot`, marks the
derivative along v.
"""

import math

import numpy as np
from numpy import ndarray

from bistable.plugins.fastpath.kernels.arguments import (
    Block,
    Inputs,
    Layer,
    Standardisation,
    WeightedBatch,
)
from bistable.plugins.fastpath.kernels.jit import jit
from bistable.plugins.fastpath.kernels.products import add_column_sums, clear, copy
from bistable.plugins.fastpath.kernels.simd import prefetch
from bistable.plugins.fastpath.kernels.softmax import errors, errors_dot, row_dot
from bistable.plugins.fastpath.kernels.thin import outputs, slopes

# Random rows come from main memory, so each is prefetched this many rows before it is read.
AHEAD = 6


def derivatives(
    for_x: ndarray,
    slope: Layer,
    Hv: Layer,
    x: ndarray,
    y: Layer,
    v: Layer,
    decay: float,
    batch: WeightedBatch,
    standard: Standardisation,
    part: int,
    parts: int,
    block: Block,
) -> None:
    """Compute the derivatives of the loss for one thread's range of the replicas.

    The loss is the mean over the batch of weight · σ(xᵢ) · cross-entropy, where σ is the sigmoid.
    All layers are stacked by replica, and may have no bias.

    Args:
        for_x: Receives the gradient for x or, if there is a v, the mixed second derivative Jv.
        slope: Receives the gradient for y.
        Hv: Receives the product of the Hessian for y with v, if there is a v.
        x: The logits of the sample weights. If it has no columns, σ(xᵢ) is left out.
        y: The model.
        v: The direction. If its weights are empty, only the gradients are computed.
        decay: The weight decay. It adds decay · y to the gradient, and decay · v to Hv.
        batch: Every replica's batch.
        standard: The standardisation of the inputs.
        part: Which of the `parts` ranges of replicas to compute.
        parts: The number of ranges that the replicas are divided into.
        block: The thread's workspace.
    """
    replicas, B = batch.labels.shape
    has_v = len(v.weights) > 0
    pixels = batch.inputs.pixels
    sigma, a, losses = np.ones(len(block.U)), np.empty(len(block.U)), np.empty(len(block.U))
    for r in range(part * replicas // parts, (part + 1) * replicas // parts):
        rows = batch.rows[r * len(batch.rows) // replicas]
        group = r * len(standard.mean) // replicas
        next_rows = batch.rows[min(r + 1, replicas - 1) * len(batch.rows) // replicas]
        clear(for_x[r : r + 1])

        for start in range(0, B, len(block.U)):
            n = min(len(block.U), B - start)
            U, P, E, drawn = block.U[:n], block.P[:n], block.E[:n], slice(start, start + n)
            positions = batch.positions[r, drawn][: n if x.shape[1] else 0]
            for i, at in enumerate(positions):
                if not 0 <= at < x.shape[1]:
                    raise IndexError("a batch names a position that x does not have")
                a[i] = x[r, at]  # a separate loop lets these random reads overlap in time
            for i in range(n):
                sigma[i] = 1 / (1 + math.exp(-a[i])) if len(positions) else 1
                a[i] = sigma[i] / B * (batch.weights[r, start + i] if len(batch.weights) else 1)

            _gather(U, batch.inputs, rows[drawn], standard.mean[group], standard.scale[group])
            _apply(P, U, y, r)  # O = U Wᵀ + b
            errors(E, P, a, batch.labels[r, drawn], losses[: 0 if has_v else len(positions)])
            _add(slope, decay, y, start == 0, E, U, r, pixels, next_rows[drawn])
            if has_v:
                O_dot, E_dot = block.O_dot[:n], block.E_dot[:n]
                _apply(O_dot, U, v, r)  # Ȯ = U Vᵀ + c
                errors_dot(E_dot, P, a, O_dot)
                _add(Hv, decay, v, start == 0, E_dot, U, r, pixels, next_rows[drawn])
            for i, at in enumerate(positions):
                term = row_dot(E, block.O_dot, i) if has_v else a[i] * losses[i]
                for_x[r, at] += (1 - sigma[i]) * term


@jit
def _gather(U: ndarray, inputs: Inputs, rows: ndarray, mean: ndarray, scale: ndarray) -> None:
    """Copy these rows of `inputs` into U, standardised as (u − mean) ⊙ scale."""
    floats, pixels, unit = inputs.floats, inputs.pixels, U.dtype.type(1 / 255)
    for i, row in enumerate(rows):
        if not 0 <= row < len(floats) + len(pixels):
            raise IndexError("a batch names a row that the pool does not have")
        u, row_ahead = U[i], rows[min(i + AHEAD, len(rows) - 1)]
        if len(pixels):
            for f in range(0, len(u), 64):
                prefetch(pixels, row_ahead, f)
            for f in range(len(u)):
                u[f] = (U.dtype.type(pixels[row, f]) * unit - mean[f]) * scale[f]
        else:
            for f in range(0, len(u), 64 // floats.itemsize):
                prefetch(floats, row_ahead, f)
            for f in range(len(u)):
                u[f] = (floats[row, f] - mean[f]) * scale[f]


@jit
def _apply(Z: ndarray, U: ndarray, layer: Layer, r: int) -> None:
    """Compute Z = U Wᵀ + b with the layer of replica r."""
    outputs(Z, U, layer.weights[r])
    for i in range(len(Z)):
        for k in range(layer.bias.shape[1]):
            Z[i, k] += layer.bias[r, k]


@jit
def _add(
    result: Layer,
    decay: float,
    decayed: Layer,
    first: bool,
    E: ndarray,
    U: ndarray,
    r: int,
    pixels: ndarray,
    next_rows: ndarray,
) -> None:
    """Add a block's terms to replica r of `result`: W += Eᵀ U and b += 1ᵀ E.

    For the `first` block, the sums start from decay · `decayed`. The `next_rows` of `pixels` are
    prefetched meanwhile.
    """
    factor, start = (decay, decayed) if first else (1.0, result)
    slopes(result.weights[r], factor, start.weights[r], E, U, pixels, next_rows)
    copy(result.bias[r : r + 1], factor, start.bias[r : r + 1])
    add_column_sums(result.bias[r : r + 1], 1.0, E)
