"""The adjoint of the first layer, A = Σₛ Uₛᵀ Dₛ over the batches that the sweep has passed.

A long loop forms it, and treats it as the layer itself is treated. A short one keeps the factors
and reads U A = Σₛ (U Uₛᵀ) Dₛ. Its `layer` then holds the Uₛᵀ side by side, above a bias of ones,
and `terms` counts their columns.
"""

import numpy as np
from numpy import ndarray

from bistable.kernels import first_layer
from bistable.kernels.arguments import GROUP, Adjoint, Gathered
from bistable.kernels.jit import jit
from bistable.kernels.products import add_product, clear, copy, scale


@jit
def start(A: Adjoint) -> None:
    clear(A.layer.weights)
    for j in range(A.layer.bias.shape[1]):
        A.layer.bias[0, j] = 1 if len(A.D) else 0


@jit
def apply(Z: ndarray, U: Gathered, A: Adjoint, terms: int, factor: float) -> None:
    """Z = U A, with the `factor` of `first_layer.apply`."""
    if not len(A.D):
        first_layer.apply(Z, U, A.layer, factor)
        return
    gram = A.gram.reshape(-1)[: len(Z) * terms].reshape(len(Z), terms)
    first_layer.apply(gram, U, A.layer, factor)
    clear(Z)
    add_product(Z, 1.0, gram, A.D, U.every[: len(Z)], U.every[:terms])


@jit
def add(A: Adjoint, terms: int, sign: float, U: Gathered, D: ndarray, factor: float) -> None:
    """A += sign · Uᵀ D, with the `factor` of `first_layer.add`."""
    if not len(A.D):
        first_layer.add(A.layer, sign, U, D, factor)
        return
    copy(A.D[terms : terms + len(D)], sign, D)
    Ut, unit = A.layer.weights, D.dtype.type(factor)
    for g in range(-(-len(D) // GROUP)):
        for f in U.used[g][: U.ends[g, 2]]:
            for i in U.every[g * GROUP : min((g + 1) * GROUP, len(D))]:
                Ut[f, np.uint64(terms) + i] = unit * U.values[i, f]


@jit
def decay(A: Adjoint, terms: int, owed: float, rho: float) -> float:
    """A ← ρ A, as in `first_layer.decay`."""
    if not len(A.D):
        return first_layer.decay(A.layer, owed, rho)
    scale(A.D[:terms], rho)
    return owed
