"""The hypergradient of reweighting for one replica. docs/hypergradients.md has the equations.

Rows are samples. (W, b) is the first layer and (V, c) the second, with V stored as `nn.Linear`
stores it. Their adjoints are A and (M, m). A dot, as in `Z_dot`, marks the derivative along the
adjoint. In the linear model Z is the logits, and so D is E.
"""

import math

import numpy as np
from numpy import ndarray

from bistable.kernels.activations import activate, times_bend, times_slope
from bistable.kernels.arguments import NONE, Draw, Gathered, Inputs, Layer, Work
from bistable.kernels.first_layer import add, apply, decay, gather
from bistable.kernels.jit import jit
from bistable.kernels.products import add_column_sums, add_dots, add_product, clear, fill, scale


def hypergradient(
    gradient: ndarray,
    x: ndarray,
    first: Layer,
    second: Layer,
    activation: int,
    lrs: ndarray,
    weight_decay: float,
    train_inputs: Inputs,
    train: Draw,
    positions: ndarray,
    val_inputs: Inputs,
    val: Draw,
    U: Gathered,
    work: Work,
) -> None:
    """The kernel: takes the inner steps on both layers in place, and adds ∂f/∂x to `gradient`."""
    T, B, hidden = len(lrs), len(train.rows) // len(lrs), activation != NONE
    (V, c), A, M, m = second, Layer(work.A, work.A_bias), work.M, work.m
    classes = U.every[: len(V)]
    weights = np.empty(max(B, len(val.rows)))

    # Forward. The validation batch is step T, and its gradient starts the adjoints.
    owed = 1.0
    for t in range(T + 1):
        inputs, draw, start, n = (
            (train_inputs, train, t * B, B) if t < T else (val_inputs, val, 0, len(val.rows))
        )
        H, P = work.H[t * B : t * B + n], work.P[t * B : t * B + n]
        E, D, a, samples = work.E[:n], work.D[:n], weights[:n], U.every[:n]
        for i in range(n):
            a[i] = lrs[t] * _sigmoid(x, positions[start + i]) / n if t < T else 1 / n

        unit = gather(U, inputs, draw.rows[start : start + n])
        apply(H if hidden else P, U, first, unit * owed)  # Z = U W + b
        if hidden:
            activate(H, activation)  # H = φ(Z)
            fill(P, c)
            add_dots(P, H, V)  # O = H Vᵀ + c
        _softmax(P)
        _errors(E, a, P, draw.labels[start : start + n])  # E = a ⊙ (P − Y)
        if hidden:
            EV = work.EV[:n]
            clear(EV)
            add_product(EV, 1.0, E, V, samples, classes)
            times_slope(D, EV, H, activation)  # D = (E V) ⊙ φ′(Z)

        if t < T:
            rho = 1 - lrs[t] * weight_decay
            owed = decay(first, owed, rho)
            add(first, -1.0, U, D if hidden else E, unit / owed)  # W ← ρ W − Uᵀ D
            if hidden:
                scale(work.V[t * len(V) : (t + 1) * len(V)], 1.0, V)
                scale(V, rho, V)
                scale(c, rho, c)
                add_product(V, -1.0, E.T, H, classes, samples)  # V ← ρ V − Eᵀ H
                add_column_sums(c, -1.0, E)
        else:
            if owed != 1:
                scale(first.weights, owed, first.weights)
            for adjoint in (A.weights, A.bias, M, m):
                clear(adjoint)
            add(A, 1.0, U, D if hidden else E, unit)  # A = Uᵀ D
            if hidden:
                add_product(M, 1.0, E.T, H, classes, samples)  # M = Eᵀ H
                add_column_sums(m, 1.0, E)

    # Backward.
    Z_dot, H_dot, D_dot = work.Z_dot[:B], work.H_dot[:B], work.D[:B]
    E, E_dot, O_dot, a, samples = (
        work.E[:B],
        work.E_dot[:B],
        work.O_dot[:B],
        weights[:B],
        U.every[:B],
    )
    owed = 1.0
    for t in range(T - 1, -1, -1):
        start, stop, rho = t * B, (t + 1) * B, 1 - lrs[t] * weight_decay
        H, P, V = work.H[start:stop], work.P[start:stop], work.V[t * len(M) : (t + 1) * len(M)]
        for i in range(B):
            a[i] = lrs[t] * _sigmoid(x, positions[start + i]) / B
        _errors(E, a, P, train.labels[start:stop])

        unit = gather(U, train_inputs, train.rows[start:stop])
        apply(Z_dot if hidden else O_dot, U, A, unit * owed)  # Ż = U A
        if hidden:
            times_slope(H_dot, Z_dot, H, activation)  # Ḣ = φ′(Z) ⊙ Ż
            fill(O_dot, m)
            add_dots(O_dot, H_dot, V)
            add_dots(O_dot, H, M)  # Ȯ = Ḣ Vᵀ + H Mᵀ + m
        for i in range(B):
            at = positions[start + i]
            gradient[at] += (_sigmoid(x, at) - 1) * _dot(E, O_dot, i)  # (σ(xᵢ) − 1) ⟨Eᵢ, Ȯᵢ⟩
            mean = _dot(P, O_dot, i)
            for k in range(P.shape[1]):
                E_dot[i, k] = a[i] * P[i, k] * (O_dot[i, k] - mean)  # a ⊙ P ⊙ (Ȯ − rowsum(P ⊙ Ȯ))
        if t == 0:
            break

        if hidden:  # Ḋ = ((E V) ⊙ Ż ⊙ φ″(Z)/φ′(Z) + Ė V + E M) ⊙ φ′(Z)
            G = work.EV[:B]
            clear(G)
            add_product(G, 1.0, E, V, samples, classes)
            times_bend(G, Z_dot, H, activation)
            add_product(G, 1.0, E_dot, V, samples, classes)
            add_product(G, 1.0, E, M, samples, classes)
            times_slope(D_dot, G, H, activation)
            scale(M, rho, M)
            scale(m, rho, m)
            add_product(M, -1.0, E_dot.T, H, classes, samples)
            add_product(M, -1.0, E.T, H_dot, classes, samples)  # M ← ρ M − Ėᵀ H − Eᵀ Ḣ
            add_column_sums(m, -1.0, E_dot)
        owed = decay(A, owed, rho)
        add(A, -1.0, U, D_dot if hidden else E_dot, unit / owed)  # A ← ρ A − Uᵀ Ḋ


@jit
def _sigmoid(x: ndarray, position: int) -> float:
    if not 0 <= position < len(x):
        raise IndexError("a batch names a position that x does not have")
    return 1 / (1 + math.exp(-np.float64(x[position])))


@jit
def _dot(A: ndarray, B: ndarray, i: int) -> float:
    result = 0.0
    for k in range(A.shape[1]):
        result += A[i, k] * B[i, k]
    return result


@jit
def _softmax(P: ndarray) -> None:
    for i in range(len(P)):
        largest, total = P[i, 0], 0.0
        for k in range(P.shape[1]):
            largest = P[i, k] if P[i, k] > largest else largest
        for k in range(P.shape[1]):
            P[i, k] = math.exp(P[i, k] - largest)
            total += P[i, k]
        for k in range(P.shape[1]):
            P[i, k] *= 1 / total


@jit
def _errors(E: ndarray, a: ndarray, P: ndarray, labels: ndarray) -> None:
    for i in range(len(P)):
        if not 0 <= labels[i] < P.shape[1]:
            raise IndexError("a label is not one of the model's classes")
        for k in range(P.shape[1]):
            E[i, k] = a[i] * (P[i, k] - (k == labels[i]))
