"""The two matrix products of a linear model, tuned for a small number of classes.

The classes are taken five at a time. If fewer are left, the last class is repeated.
"""

from numpy import ndarray

from bistable.plugins.fastpath.kernels.jit import jit, jit_summing
from bistable.plugins.fastpath.kernels.simd import count, fma, load, prefetch, store, zeros


@jit_summing
def outputs(Z: ndarray, U: ndarray, W: ndarray) -> None:
    """Compute the logits without the bias, Z = U Wᵀ, for two samples at a time."""
    for k0 in range(0, len(W), 5):
        k1, k2, k3, k4 = _next_four(k0, len(W) - 1)
        w0, w1, w2, w3, w4 = W[k0], W[k1], W[k2], W[k3], W[k4]
        for i in range(0, len(U), 2):
            j = min(i + 1, len(U) - 1)
            u, v = U[i], U[j]
            s0 = s1 = s2 = s3 = s4 = t0 = t1 = t2 = t3 = t4 = Z.dtype.type(0)
            for f in range(len(u)):
                s0, t0 = s0 + u[f] * w0[f], t0 + v[f] * w0[f]
                s1, t1 = s1 + u[f] * w1[f], t1 + v[f] * w1[f]
                s2, t2 = s2 + u[f] * w2[f], t2 + v[f] * w2[f]
                s3, t3 = s3 + u[f] * w3[f], t3 + v[f] * w3[f]
                s4, t4 = s4 + u[f] * w4[f], t4 + v[f] * w4[f]
            Z[i, k0], Z[i, k1], Z[i, k2], Z[i, k3], Z[i, k4] = s0, s1, s2, s3, s4
            Z[j, k0], Z[j, k1], Z[j, k2], Z[j, k3], Z[j, k4] = t0, t1, t2, t3, t4


@jit
def slopes(
    G: ndarray,
    factor: float,
    W: ndarray,
    E: ndarray,
    U: ndarray,
    pixels: ndarray,
    next_rows: ndarray,
) -> None:
    """Compute the gradient of the weights, G = factor · W + Eᵀ U, where G may be W.

    Meanwhile, prefetch the `next_rows` of `pixels` from main memory.
    """
    zero = zeros(G)
    for f in range(0, G.shape[1], count(G)):
        for k0 in range(0, len(G), 5):
            k1, k2, k3, k4 = _next_four(k0, len(G) - 1)
            s0 = s1 = s2 = s3 = s4 = zero
            for i in range(len(U)):
                prefetch(pixels, next_rows[i], f)
                u = load(U, i, f)
                s0, s1, s2 = fma(E[i, k0], u, s0), fma(E[i, k1], u, s1), fma(E[i, k2], u, s2)
                s3, s4 = fma(E[i, k3], u, s3), fma(E[i, k4], u, s4)
            # Store a repeated class only once, since G may be W.
            last = k0
            for k, sums in (k0, s0), (k1, s1), (k2, s2), (k3, s3), (k4, s4):
                if k == k0 or k > last:
                    store(G, k, f, fma(factor, load(W, k, f), sums) if factor else sums)
                last = k


@jit
def _next_four(k: int, last: int) -> tuple[int, int, int, int]:
    """Return the four classes after k, none of them beyond `last`."""
    return min(k + 1, last), min(k + 2, last), min(k + 3, last), min(k + 4, last)
