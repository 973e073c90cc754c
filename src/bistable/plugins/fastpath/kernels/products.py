"""SIMD products and sums of small matrices. A vector is passed as a matrix of one row.

The products take four rows at a time. If fewer are left, the last row is repeated, which is
harmless because each repeat writes the same result.
"""

from numpy import ndarray

from bistable.plugins.fastpath.kernels.jit import jit
from bistable.plugins.fastpath.kernels.simd import count, fma, load, store, total, zeros


@jit
def add_product(
    C: ndarray, factor: float, A: ndarray, B: ndarray, rows: ndarray, terms: ndarray
) -> None:
    """Add a product over lists of indices: C[rows] += factor · A[rows, terms] B[terms]."""
    last = len(rows) - 1
    for n in range(0, last + 1, 4):
        i0, i1 = rows[n], rows[min(n + 1, last)]
        i2, i3 = rows[min(n + 2, last)], rows[min(n + 3, last)]
        for j in range(0, C.shape[1], count(C)):
            s0 = s1 = s2 = s3 = zeros(C)
            for k in terms:
                b = load(B, k, j)
                s0, s1 = fma(A[i0, k], b, s0), fma(A[i1, k], b, s1)
                s2, s3 = fma(A[i2, k], b, s2), fma(A[i3, k], b, s3)
            s0, s1 = fma(factor, s0, load(C, i0, j)), fma(factor, s1, load(C, i1, j))
            s2, s3 = fma(factor, s2, load(C, i2, j)), fma(factor, s3, load(C, i3, j))
            store(C, i0, j, s0)
            store(C, i1, j, s1)
            store(C, i2, j, s2)
            store(C, i3, j, s3)


@jit
def add_dots(C: ndarray, A: ndarray, B: ndarray) -> None:
    """Add the dot products of the rows of A and B: C += A Bᵀ."""
    last = len(A) - 1
    for i0 in range(0, last + 1, 4):
        i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
        for k in range(len(B)):
            s0 = s1 = s2 = s3 = zeros(C)
            for j in range(0, A.shape[1], count(C)):
                b = load(B, k, j)
                s0, s1 = fma(load(A, i0, j), b, s0), fma(load(A, i1, j), b, s1)
                s2, s3 = fma(load(A, i2, j), b, s2), fma(load(A, i3, j), b, s3)
            c0, c1 = C[i0, k] + total(s0), C[i1, k] + total(s1)
            c2, c3 = C[i2, k] + total(s2), C[i3, k] + total(s3)
            C[i0, k], C[i1, k], C[i2, k], C[i3, k] = c0, c1, c2, c3


@jit
def add_column_sums(c: ndarray, factor: float, A: ndarray) -> None:
    """Add the column sums of A to the row c: c += factor · 1ᵀ A."""
    for j in range(0, c.shape[1], count(A)):
        s = zeros(A)
        for i in range(len(A)):
            s = fma(factor, load(A, i, j), s)
        store(c, 0, j, fma(1, s, load(c, 0, j)))


@jit
def fill(C: ndarray, c: ndarray) -> None:
    """Set every row of C to the row c."""
    for i in range(len(C)):
        for j in range(0, C.shape[1], count(C)):
            store(C, i, j, load(c, 0, j))


@jit
def clear(C: ndarray) -> None:
    """Set C to zero."""
    for i in range(len(C)):
        for j in range(0, C.shape[1], count(C)):
            store(C, i, j, zeros(C))


@jit
def copy(C: ndarray, factor: float, A: ndarray) -> None:
    """Set C = factor · A, where C may be A. If A is narrower than C, it is padded with zeros."""
    for i in range(len(C)):
        for j in range(0, C.shape[1], count(C)):
            store(C, i, j, fma(factor, load(A, i, j), zeros(C)))


@jit
def scale(C: ndarray, factor: float) -> None:
    """Multiply C by `factor` in place."""
    if factor != 1:
        copy(C, factor, C)
