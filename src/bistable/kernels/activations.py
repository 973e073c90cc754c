"""φ and its two derivatives, in forms that the compiler vectorises. All of them pass NaN on."""

import math
from typing import Any

import numpy as np
from numba.extending import overload
from numpy import ndarray

from bistable.kernels.arguments import ELU, RELU
from bistable.kernels.jit import OPTIONS, jit


def expm1(z: Any) -> Any:
    """eᶻ − 1 for z ≤ 0. Compiled it is a polynomial, since a call would stop vectorisation."""
    return math.expm1(z)


@overload(expm1, jit_options=OPTIONS | {"forceinline": True})
def _expm1(z: Any) -> Any:
    """With z = n log 2 + r and |r| ≤ ½ log 2, it is 2ⁿ (eʳ − 1) + 2ⁿ − 1, to a unit of rounding."""
    real: Any
    whole: Any
    real, whole, degree = (
        (np.float32, np.int32, 7) if z.bitwidth == 32 else (np.float64, np.int64, 13)
    )
    digits, bias = np.finfo(real).nmant, np.finfo(real).maxexp - 1
    taylor = tuple(real(1 / math.factorial(k)) for k in range(degree, 0, -1))
    # Adding this rounds to a whole number, and leaves that in the last bits.
    rounder = real(1.5 * 2**digits)
    # log 2 in two parts, of which the first times n is exact.
    high, low = real(0.693359375), real(-2.1219444005469058277e-4)
    lowest, per_log2 = real(-40), real(1 / math.log(2))

    def polynomial(z: Any) -> Any:
        z = lowest if z < lowest else z
        rounded = real(z * per_log2 + rounder)
        n = rounded - rounder
        r = z - n * high - n * low
        series = real(0)
        for coefficient in taylor:
            series = series * r + coefficient
        power = whole((rounded.view(whole) + bias) << digits).view(real)
        return power * (series * r) + (power - real(1))

    return polynomial


@jit
def activate(Z: ndarray, activation: int) -> None:
    """Z ← φ(Z)."""
    zero, two = Z.dtype.type(0), Z.dtype.type(2)
    for i in range(len(Z)):
        z = Z[i]
        if activation == ELU:
            for j in range(len(z)):
                below = expm1(zero if z[j] > zero else z[j])
                z[j] = z[j] if z[j] > zero else below
        elif activation == RELU:
            for j in range(len(z)):
                z[j] = zero if z[j] < zero else z[j]
        else:
            for j in range(len(z)):
                e = expm1(-two * abs(z[j]))
                z[j] = math.copysign(e / (e + two), z[j])


@jit
def times_slope(D: ndarray, G: ndarray, H: ndarray, activation: int) -> None:
    """D = G ⊙ φ′(Z), from H = φ(Z)."""
    zero, one = H.dtype.type(0), H.dtype.type(1)
    for i in range(len(H)):
        for j in range(H.shape[1]):
            h = H[i, j]
            elu, relu, tanh = one if h > zero else h + one, one if h > zero else zero, one - h * h
            D[i, j] = G[i, j] * (elu if activation == ELU else relu if activation == RELU else tanh)


@jit
def times_bend(G: ndarray, Z_dot: ndarray, H: ndarray, activation: int) -> None:
    """G ← G ⊙ Ż ⊙ φ″(Z)/φ′(Z), from H = φ(Z)."""
    zero, one = H.dtype.type(0), H.dtype.type(1)
    for i in range(len(H)):
        for j in range(H.shape[1]):
            h = H[i, j]
            elu, tanh = one if h < zero else zero, -(h + h)
            G[i, j] *= Z_dot[i, j] * (
                elu if activation == ELU else zero if activation == RELU else tanh
            )
