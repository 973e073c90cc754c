"""The activation φ and its first two derivatives, in forms that the compiler can vectorise.

Z holds the pre-activations and H = φ(Z), with one row for each sample. `activation` is ELU, RELU or
TANH. All the functions propagate NaN.
"""

import math
from typing import Any

import numpy as np
from numba.extending import overload
from numpy import ndarray

from bistable.plugins.fastpath.kernels.arguments import ELU, RELU
from bistable.plugins.fastpath.kernels.jit import OPTIONS, jit


def expm1(z: Any) -> Any:
    """Return eᶻ − 1 for z ≤ 0.

    Compiled code uses the polynomial in `_expm1`, since a library call would prevent vectorisation.
    """
    return math.expm1(z)


@overload(expm1, jit_options=OPTIONS | {"forceinline": True})
def _expm1(z: Any) -> Any:
    """Return Numba's implementation of `expm1` for the type `z`, accurate to a unit of rounding.

    With z = n log 2 + r and |r| ≤ ½ log 2, eᶻ − 1 = 2ⁿ (eʳ − 1) + 2ⁿ − 1. A Taylor series gives eʳ
    − 1, and 2ⁿ is built from the bits of its exponent.
    """
    float_type: Any
    int_type: Any
    if z.bitwidth == 32:
        float_type, int_type, degree = np.float32, np.int32, 7
    else:
        float_type, int_type, degree = np.float64, np.int64, 13
    mantissa_bits = np.finfo(float_type).nmant
    exponent_bias = np.finfo(float_type).maxexp - 1
    taylor = tuple(float_type(1 / math.factorial(k)) for k in range(degree, 0, -1))
    # Adding this rounds a number to an integer, which then sits in the low bits of the mantissa.
    rounder = float_type(1.5 * 2**mantissa_bits)
    # log 2 in two parts, chosen so that n times the first part is exact.
    log2_high, log2_low = float_type(0.693359375), float_type(-2.1219444005469058277e-4)
    lowest = float_type(-40)  # below this, the result rounds to −1
    per_log2 = float_type(1 / math.log(2))

    def polynomial(z: Any) -> Any:
        z = lowest if z < lowest else z
        rounded = float_type(z * per_log2 + rounder)
        n = rounded - rounder
        r = z - n * log2_high - n * log2_low
        series = float_type(0)
        for coefficient in taylor:
            series = series * r + coefficient
        power = int_type((rounded.view(int_type) + exponent_bias) << mantissa_bits).view(float_type)
        return power * (series * r) + (power - float_type(1))

    return polynomial


@jit
def activate(Z: ndarray, activation: int) -> None:
    """Apply the activation in place: Z ← φ(Z)."""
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
    """Multiply by the first derivative: D = G ⊙ φ′(Z), computed from H = φ(Z)."""
    zero, one = H.dtype.type(0), H.dtype.type(1)
    for i in range(len(H)):
        for j in range(H.shape[1]):
            h = H[i, j]
            elu, relu, tanh = one if h > zero else h + one, one if h > zero else zero, one - h * h
            D[i, j] = G[i, j] * (elu if activation == ELU else relu if activation == RELU else tanh)


@jit
def times_bend(G: ndarray, Z_dot: ndarray, H: ndarray, activation: int) -> None:
    """Multiply in place by a ratio of derivatives: G ← G ⊙ Ż ⊙ φ″(Z)/φ′(Z), from H = φ(Z).

    A later `times_slope` then leaves the factor φ″(Z).
    """
    zero, one = H.dtype.type(0), H.dtype.type(1)
    for i in range(len(H)):
        for j in range(H.shape[1]):
            h = H[i, j]
            elu, tanh = one if h < zero else zero, -(h + h)
            G[i, j] *= Z_dot[i, j] * (
                elu if activation == ELU else zero if activation == RELU else tanh
            )
