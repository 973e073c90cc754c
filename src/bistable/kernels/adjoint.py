"""The adjoint of the first layer, A = Σₛ Uₛᵀ Dₛ over the batches that the way back has passed.

A long loop forms it, and treats it as the layer itself is treated. A short one keeps the Dₛ and
reads Uₜ A = Σₛ (Uₛ Uₜᵀ)ᵀ Dₛ. Samples are numbered as on the tape, with the validation batch last.
"""

import numpy as np
from numpy import ndarray

from bistable.kernels import first_layer
from bistable.kernels.arguments import GROUP, Adjoint, Draw, Gathered
from bistable.kernels.jit import jit
from bistable.kernels.products import add_product, clear, copy, scale


@jit
def start(A: Adjoint, U: Gathered, train: Draw, val: Draw, B: int) -> None:
    """A = 0, and the Gram matrix of each batch with those before it. U is the validation batch."""
    Ut, end = A.layer.weights, len(train.rows)
    for j in range(Ut.shape[1]):
        A.layer.bias[0, j] = 1 if len(A.D) else 0
    if not len(A.D):
        clear(Ut)
        return
    # The copies of a repeat have the same training batches, and follow each other.
    first = end if A.holds[0] == train.key else 0
    if first == 0:
        A.holds[0] = -1
        clear(Ut)
    for at in range(first, end + 1, B):
        inputs, rows = (
            (train.inputs, train.rows[at : at + B]) if at < end else (val.inputs, val.rows)
        )
        unit = first_layer.gather(U, inputs, rows)
        block = A.block.reshape(-1)[: len(rows) * at].reshape(len(rows), at)
        first_layer.apply(block, U, A.layer, unit)
        copy(A.gram[at : at + len(rows)], 1.0, block)
        for g in range(-(-B // GROUP) if at < end else 0):
            group, factor = U.every[g * GROUP : min((g + 1) * GROUP, B)], Ut.dtype.type(unit)
            for f in U.used[g][: U.ends[g, 2]]:
                for i in group:
                    Ut[f, np.uint64(at) + i] = factor * U.values[i, f]
    A.holds[0] = train.key


@jit
def apply(Z: ndarray, U: Gathered, A: Adjoint, train: Draw, at: int, owed: float) -> float:
    """Z = Uₜ A for the batch from sample `at` on. Returns the unit of U, if A needed U."""
    stop = at + len(Z)
    if not len(A.D):
        unit = first_layer.gather(U, train.inputs, train.rows[at:stop])
        first_layer.apply(Z, U, A.layer, unit * owed)
        return unit
    clear(A.D[at:stop])
    add_product(A.D, 1.0, A.gram.T, A.D, U.every[at:stop], U.every[stop : len(A.D)])
    copy(Z, 1.0, A.D[at:stop])
    return 1.0


@jit
def add(A: Adjoint, at: int, sign: float, U: Gathered, D: ndarray, factor: float) -> None:
    """A += sign · Uₜᵀ D, with the `factor` of `first_layer.add`."""
    if len(A.D):
        copy(A.D[at : at + len(D)], sign, D)
    else:
        first_layer.add(A.layer, sign, U, D, factor)


@jit
def decay(A: Adjoint, passed: int, owed: float, rho: float) -> float:
    """A ← ρ A, as in `first_layer.decay`. The sweep has passed the samples from `passed` on."""
    if not len(A.D):
        return first_layer.decay(A.layer, owed, rho)
    scale(A.D[passed:], rho)
    return owed
