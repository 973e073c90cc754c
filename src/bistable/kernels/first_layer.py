"""The two large products, U W and Uᵀ D, which skip the features that a group of samples lacks."""

import numpy as np
from numpy import ndarray

from bistable.kernels.arguments import GROUP, HALF, Gathered, Inputs, Layer
from bistable.kernels.jit import jit
from bistable.kernels.marks import list_matches
from bistable.kernels.products import add_column_sums, add_product, fill, scale


@jit
def gather(U: Gathered, inputs: Inputs, rows: ndarray) -> float:
    """Put these rows into U. Returns the unit of its values."""
    floats, pixels, marks = inputs.floats, inputs.pixels, U.marks
    for g in range(-(-len(rows) // GROUP)):
        for f in range(len(marks)):
            marks[f] = 0
        for i in range(g * GROUP, min((g + 1) * GROUP, len(rows))):
            row, u, half = rows[i], U.values[i], np.uint8(1 if i % GROUP < HALF else 2)
            if not 0 <= row < len(floats) + len(pixels):
                raise IndexError("a batch names a row that the pool does not have")
            if len(pixels):
                for f in range(len(u)):
                    u[f] = pixels[row, f]
            else:
                for f in range(len(u)):
                    u[f] = floats[row, f]
            for f in range(len(u)):
                marks[f] |= half if u[f] != 0 else np.uint8(0)
        found = np.int64(0)
        for part, halves in enumerate((1, 3, 2)):
            found = list_matches(U.used[g], found, marks, halves)
            U.ends[g, part] = found
    return 1 / 255 if len(pixels) else 1.0


@jit
def apply(Z: ndarray, U: Gathered, layer: Layer, factor: float) -> None:
    """Z = factor · U W + b."""
    fill(Z, layer.bias)
    samples = U.every[: len(Z)]
    for g in range(-(-len(Z) // GROUP)):
        group, used, ends = samples[g * GROUP : (g + 1) * GROUP], U.used[g], U.ends[g]
        add_product(Z, factor, U.values, layer.weights, group[:HALF], used[: ends[1]])
        add_product(Z, factor, U.values, layer.weights, group[HALF:], used[ends[0] : ends[2]])


@jit
def add(layer: Layer, sign: float, U: Gathered, D: ndarray, factor: float) -> None:
    """W += sign · factor · Uᵀ D and b += sign · 1ᵀ D."""
    add_column_sums(layer.bias, sign, D)
    W, Ut, samples = layer.weights, U.values.T, U.every[: len(D)]
    for g in range(-(-len(D) // GROUP)):
        group, used, ends = samples[g * GROUP : (g + 1) * GROUP], U.used[g], U.ends[g]
        add_product(W, sign * factor, Ut, D, used[: ends[0]], group[:HALF])
        add_product(W, sign * factor, Ut, D, used[ends[0] : ends[1]], group)
        add_product(W, sign * factor, Ut, D, used[ends[1] : ends[2]], group[HALF:])


@jit
def decay(layer: Layer, owed: float, rho: float) -> float:
    """Multiply by ρ a layer whose true weights are `owed` times those stored. Returns that anew.

    A pass over all weights would cost more than the step, so it waits until the factor is far
    from 1.
    """
    owed *= rho
    scale(layer.bias, rho)
    if 0.01 < owed <= 1:
        return owed
    scale(layer.weights, owed)
    return 1.0
