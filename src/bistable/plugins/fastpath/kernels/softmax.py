"""The derivatives of a weighted cross-entropy with respect to the logits O.

Matrices have one row for each sample. P is the softmax of O, Y holds the one-hot labels, and `a`
holds each sample's weight.
"""

import math

from numpy import ndarray

from bistable.plugins.fastpath.kernels.jit import jit


@jit
def errors(E: ndarray, P: ndarray, a: ndarray, labels: ndarray, losses: ndarray) -> None:
    """Turn the logits in P into their softmax, and compute the gradient E = a ⊙ (P − Y).

    `losses` receives the unweighted cross-entropies, unless it is empty.
    """
    classes = P.shape[1]
    for i in range(len(P)):
        if not 0 <= labels[i] < classes:
            raise IndexError("a label is not one of the model's classes")
        largest, label_logit, total = P[i, 0], P[i, labels[i]], 0.0
        for k in range(classes):
            largest = P[i, k] if P[i, k] > largest else largest
        for k in range(classes):
            P[i, k] = math.exp(P[i, k] - largest)
            total += P[i, k]
        for k in range(classes):
            P[i, k] *= 1 / total
            E[i, k] = a[i] * (P[i, k] - (k == labels[i]))
        if len(losses):
            losses[i] = largest - label_logit + math.log(total)


@jit
def errors_dot(E_dot: ndarray, P: ndarray, a: ndarray, O_dot: ndarray) -> None:
    """Compute the derivative of E along the direction Ȯ: Ė = a ⊙ P ⊙ (Ȯ − rowsum(P ⊙ Ȯ))."""
    for i in range(len(P)):
        mean = row_dot(P, O_dot, i)
        for k in range(P.shape[1]):
            E_dot[i, k] = a[i] * P[i, k] * (O_dot[i, k] - mean)


@jit
def row_dot(A: ndarray, B: ndarray, i: int) -> float:
    """Return the dot product of row i of A and row i of B."""
    result = 0.0
    for k in range(A.shape[1]):
        result += A[i, k] * B[i, k]
    return result
