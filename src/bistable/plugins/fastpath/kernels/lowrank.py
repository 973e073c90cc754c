"""The kernel for one replica's hypergradient of sample reweighting, by unrolling T SGD steps.

docs/methods.md has the equations. Matrices have one row for each sample. The letters are:

- U: a batch's inputs. Y: its one-hot labels. B: its size.
- (W, b): the first layer. (V, c): the second, with V stored as `nn.Linear` stores it.
- Z: the pre-activations. H = φ(Z): the hidden units. O: the logits. P: their softmax.
- a: each sample's factor in a step. ρ: the factor by which weight decay shrinks the model.
- E, G and D: the derivatives of the weighted loss for O, H and Z.
- A and (M, m): the adjoints of the first and the second layer.

A dot, as in `Z_dot`, marks the derivative along the adjoint. In a linear model Z holds the logits,
and so D is E.
"""

import math

import numpy as np
from numpy import ndarray

from bistable.plugins.fastpath.kernels import adjoint
from bistable.plugins.fastpath.kernels.activations import activate, times_bend, times_slope
from bistable.plugins.fastpath.kernels.arguments import (
    NONE,
    Adjoint,
    Batches,
    Gathered,
    LowRankWorkspace,
    Model,
)
from bistable.plugins.fastpath.kernels.first_layer import add, apply, decay, gather
from bistable.plugins.fastpath.kernels.jit import jit
from bistable.plugins.fastpath.kernels.products import (
    add_column_sums,
    add_dots,
    add_product,
    clear,
    copy,
    fill,
    scale,
)
from bistable.plugins.fastpath.kernels.softmax import errors, errors_dot, row_dot


def hypergradient(
    gradient: ndarray,
    x: ndarray,
    model: Model,
    lrs: ndarray,
    weight_decay: float,
    train: Batches,
    val: Batches,
    U: Gathered,
    A: Adjoint,
    work: LowRankWorkspace,
) -> None:
    """Take the inner steps on `model` in place, and add the hypergradient ∂f/∂x to `gradient`.

    Args:
        gradient: The array to add to, shaped like x.
        x: The logits of the training samples' weights σ(xᵢ).
        model: The model before the inner steps.
        lrs: The step size of each of the T steps.
        weight_decay: The weight decay of the inner steps.
        train: The T training batches.
        val: The validation batch, on which the outer loss f is taken.
        U: The workspace for a batch.
        A: The workspace for the first layer's adjoint.
        work: The workspace for everything else.
    """
    T, B = len(lrs), len(train.rows) // len(lrs)
    first, (V, c), activation = model
    hidden = activation != NONE
    classes = U.every[: len(V)]
    M, m = work.M, work.m
    sigma, a = _sample_weights(x, train.positions, lrs, len(val.rows))

    # Forward sweep. The validation batch is step T, and its gradient initialises the adjoints.
    # Weight decay of the first layer is applied lazily: see `first_layer.decay`.
    pending_scale = 1.0
    for t in range(T + 1):
        draw, start, n = (train, t * B, B) if t < T else (val, 0, len(val.rows))
        drawn = slice(start, start + n)  # the batch's place in `draw`
        on_tape = slice(t * B, t * B + n)  # its place in the arrays kept for the backward sweep
        samples = U.every[:n]
        H, P, E = work.H[on_tape], work.P[on_tape], work.E[on_tape]
        D, G = work.D[:n] if hidden else E, work.G[:n]

        unit = gather(U, draw.inputs, draw.rows[drawn])
        apply(H if hidden else P, U, first, unit * pending_scale)  # Z = U W + b
        if hidden:
            activate(H, activation)  # H = φ(Z)
            fill(P, c)
            add_dots(P, H, V)  # O = H Vᵀ + c
        errors(E, P, a[on_tape], draw.labels[drawn], a[:0])  # P = softmax(O), E = a ⊙ (P − Y)
        if hidden:
            clear(G)
            add_product(G, 1.0, E, V, samples, classes)
            times_slope(D, G, H, activation)  # D = (E V) ⊙ φ′(Z)

        if t < T:
            rho = 1 - lrs[t] * weight_decay
            pending_scale = decay(first, pending_scale, rho)
            add(first, -1.0, U, D, unit / pending_scale)  # W ← ρ W − Uᵀ D
            if hidden:
                copy(work.V[t * len(V) : (t + 1) * len(V)], 1.0, V)
                scale(V, rho)
                scale(c, rho)
                add_product(V, -1.0, E.T, H, classes, samples)  # V ← ρ V − Eᵀ H
                add_column_sums(c, -1.0, E)
        else:
            scale(first.weights, pending_scale)
            adjoint.start(A, U, train, val, B)
            adjoint.add(A, T * B, 1.0, U, D, unit)  # A = Uᵀ D
            if hidden:
                clear(M)
                clear(m)
                add_product(M, 1.0, E.T, H, classes, samples)  # M = Eᵀ H
                add_column_sums(m, 1.0, E)

    # Backward sweep.
    E_dot, O_dot, H_dot, G, samples = work.E_dot, work.O_dot, work.H_dot, work.G[:B], U.every[:B]
    Z_dot, D_dot = (work.Z_dot, work.D[:B]) if hidden else (O_dot, E_dot)
    pending_scale = 1.0
    for t in range(T - 1, -1, -1):
        on_tape = slice(t * B, (t + 1) * B)
        H, P, E = work.H[on_tape], work.P[on_tape], work.E[on_tape]
        V, rho = work.V[t * len(M) : (t + 1) * len(M)], 1 - lrs[t] * weight_decay

        unit = adjoint.apply(Z_dot, U, A, train, t * B, pending_scale)  # Ż = U A
        if hidden:
            times_slope(H_dot, Z_dot, H, activation)  # Ḣ = φ′(Z) ⊙ Ż
            fill(O_dot, m)
            add_dots(O_dot, H_dot, V)
            add_dots(O_dot, H, M)  # Ȯ = Ḣ Vᵀ + H Mᵀ + m
        for i in range(B):  # ∂f/∂xᵢ += (σ(xᵢ) − 1) ⟨Eᵢ, Ȯᵢ⟩
            gradient[train.positions[t * B + i]] += (sigma[t * B + i] - 1) * row_dot(E, O_dot, i)
        if t == 0:
            break

        errors_dot(E_dot, P, a[on_tape], O_dot)  # Ė = a ⊙ P ⊙ (Ȯ − rowsum(P ⊙ Ȯ))
        if hidden:
            clear(G)
            add_product(G, 1.0, E, V, samples, classes)
            times_bend(G, Z_dot, H, activation)
            add_product(G, 1.0, E_dot, V, samples, classes)
            add_product(G, 1.0, E, M, samples, classes)
            times_slope(D_dot, G, H, activation)  # Ḋ = (E V) ⊙ φ″(Z) ⊙ Ż + (Ė V + E M) ⊙ φ′(Z)
            scale(M, rho)
            scale(m, rho)
            add_product(M, -1.0, E_dot.T, H, classes, samples)
            add_product(M, -1.0, E.T, H_dot, classes, samples)  # M ← ρ M − Ėᵀ H − Eᵀ Ḣ
            add_column_sums(m, -1.0, E_dot)
        pending_scale = adjoint.decay(A, (t + 1) * B, pending_scale, rho)
        adjoint.add(A, t * B, -1.0, U, D_dot, unit / pending_scale)  # A ← ρ A − Uᵀ Ḋ


@jit
def _sample_weights(
    x: ndarray, positions: ndarray, lrs: ndarray, B_val: int
) -> tuple[ndarray, ndarray]:
    """Return σ(xᵢ) for each training sample, and the factor a for every sample.

    For a training sample, a = η σ(xᵢ)/B with its step's size η. The validation samples follow, with
    a = 1/B_val.
    """
    sigma = np.empty(len(positions))
    a = np.empty(len(positions) + B_val)
    B = len(positions) // len(lrs)
    for i in range(len(positions)):
        if not 0 <= positions[i] < len(x):
            raise IndexError("a batch names a position that x does not have")
        sigma[i] = 1 / (1 + math.exp(-np.float64(x[positions[i]])))
        a[i] = lrs[i // B] * sigma[i] / B
    for i in range(len(positions), len(a)):
        a[i] = 1 / B_val
    return sigma, a
