"""The adjoint A of the first layer's weights, in the backward sweep of `lowrank.hypergradient`.

A = Σₛ Uₛᵀ Dₛ, summed over the batches s that the sweep has passed. Uₛ holds a batch's inputs, and
Dₛ the derivatives for its pre-activations. A is kept in one of two forms:

- Dense, for a long inner loop: A is a matrix, and is updated like the first layer itself.
- Factored, for a short one: only the Dₛ are kept, and Uₜ A = Σₛ (Uₛ Uₜᵀ)ᵀ Dₛ.

The form is factored if `A.D` has rows. Samples are numbered in the order of the forward sweep, with
the validation batch last.
"""

import numpy as np
from numpy import ndarray

from bistable.plugins.fastpath.kernels import first_layer
from bistable.plugins.fastpath.kernels.arguments import GROUP, Adjoint, Batches, Gathered
from bistable.plugins.fastpath.kernels.jit import jit
from bistable.plugins.fastpath.kernels.products import add_product, clear, copy, scale


@jit
def start(A: Adjoint, U: Gathered, train: Batches, val: Batches, B: int) -> None:
    """Set A = 0. In the factored form, compute each batch's Gram matrix with the earlier ones.

    U holds the validation batch, on entry and on return. B is the size of a training batch.
    """
    Ut, end = A.layer.weights, len(train.rows)
    for j in range(Ut.shape[1]):
        A.layer.bias[0, j] = 1 if len(A.D) else 0
    if not len(A.D):
        clear(Ut)
        return
    # The replicas of a repeat are consecutive and share their training batches. If the previous
    # replica had these, only the validation batch's rows of the Gram matrix are computed anew.
    first = end if A.holds[0] == train.key else 0
    if first == 0:
        A.holds[0] = -1
        clear(Ut)
    for offset in range(first, end + 1, B):
        inputs, rows = (
            (train.inputs, train.rows[offset : offset + B])
            if offset < end
            else (val.inputs, val.rows)
        )
        unit = first_layer.gather(U, inputs, rows)
        block = A.block.reshape(-1)[: len(rows) * offset].reshape(len(rows), offset)
        first_layer.apply(block, U, A.layer, unit)
        copy(A.gram[offset : offset + len(rows)], 1.0, block)
        # Append a training batch to Uᵀ as new columns. The validation batch is not appended.
        for g in range(-(-B // GROUP) if offset < end else 0):
            group, factor = U.every[g * GROUP : min((g + 1) * GROUP, B)], Ut.dtype.type(unit)
            for f in U.used[g][: U.ends[g, 2]]:
                for i in group:
                    Ut[f, np.uint64(offset) + i] = factor * U.values[i, f]
    A.holds[0] = train.key


@jit
def apply(
    Z: ndarray, U: Gathered, A: Adjoint, train: Batches, offset: int, pending_scale: float
) -> float:
    """Compute Z = Uₜ A for the training batch that starts at sample `offset`.

    The dense form gathers that batch into U, and returns its unit (see `first_layer.gather`). The
    factored form does not need U, and returns 1. `pending_scale` is as in `first_layer.decay`.
    """
    stop = offset + len(Z)
    if not len(A.D):
        unit = first_layer.gather(U, train.inputs, train.rows[offset:stop])
        first_layer.apply(Z, U, A.layer, unit * pending_scale)
        return unit
    clear(A.D[offset:stop])
    add_product(A.D, 1.0, A.gram.T, A.D, U.every[offset:stop], U.every[stop : len(A.D)])
    copy(Z, 1.0, A.D[offset:stop])
    return 1.0


@jit
def add(A: Adjoint, offset: int, sign: float, U: Gathered, D: ndarray, factor: float) -> None:
    """Add sign · Uₜᵀ D to A, for the batch that starts at sample `offset`.

    Only the dense form uses U and `factor`, which it passes to `first_layer.add`.
    """
    if len(A.D):
        copy(A.D[offset : offset + len(D)], sign, D)
    else:
        first_layer.add(A.layer, sign, U, D, factor)


@jit
def decay(A: Adjoint, passed: int, pending_scale: float, rho: float) -> float:
    """Apply weight decay, A ← ρ A, and return the new `pending_scale` (see `first_layer.decay`).

    The backward sweep has so far passed the samples from number `passed` on.
    """
    if not len(A.D):
        return first_layer.decay(A.layer, pending_scale, rho)
    scale(A.D[passed:], rho)
    return pending_scale
