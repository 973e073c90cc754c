"""The two large products, U W and Uᵀ D, which skip the features that a group of samples lacks."""

import numpy as np
from numpy import ndarray

from bistable.kernels.arguments import GROUP, Gathered, Inputs, Layer
from bistable.kernels.jit import jit
from bistable.kernels.products import add_column_sums, add_product, fill, scale


@jit
def gather(U: Gathered, inputs: Inputs, rows: ndarray) -> float:
    """Put these rows into U. Returns the unit of its values."""
    values, floats, pixels = U.values, inputs.floats, inputs.pixels
    features = values.shape[1]
    for g in range(-(-len(rows) // GROUP)):
        used = U.used[g]
        for f in range(features):
            used[f] = 0
        for i in range(g * GROUP, min((g + 1) * GROUP, len(rows))):
            row, u = rows[i], values[i]
            if not 0 <= row < len(floats) + len(pixels):
                raise IndexError("a batch names a row that the pool does not have")
            if len(pixels):
                for f in range(features):
                    u[f] = pixels[row, f]
                    used[f] |= pixels[row, f]
            else:
                for f in range(features):
                    u[f] = floats[row, f]
                    used[f] |= floats[row, f] != 0
        found = np.uint32(0)
        for f in range(features):  # from marks to a list, without a branch
            mark, used[found] = used[f], f
            found = np.uint32(found + (mark != 0))
        U.counts[g] = found
    return 1 / 255 if len(pixels) else 1.0


@jit
def apply(Z: ndarray, U: Gathered, layer: Layer, factor: float) -> None:
    """Z = factor · U W + b."""
    fill(Z, layer.bias)
    for g in range(-(-len(Z) // GROUP)):
        samples, used = U.every[g * GROUP : min((g + 1) * GROUP, len(Z))], U.used[g][: U.counts[g]]
        add_product(Z, factor, U.values, layer.weights, samples, used)


@jit
def add(layer: Layer, sign: float, U: Gathered, D: ndarray, factor: float) -> None:
    """W += sign · factor · Uᵀ D and b += sign · 1ᵀ D."""
    add_column_sums(layer.bias, sign, D)
    for g in range(-(-len(D) // GROUP)):
        samples, used = U.every[g * GROUP : min((g + 1) * GROUP, len(D))], U.used[g][: U.counts[g]]
        add_product(layer.weights, sign * factor, U.values.T, D, used, samples)


@jit
def decay(layer: Layer, owed: float, rho: float) -> float:
    """Multiply by ρ a layer whose true weights are `owed` times those stored. Returns that anew.

    A pass over all weights would cost more than the step, so it waits until the factor is far
    from 1.
    """
    owed *= rho
    scale(layer.bias, rho, layer.bias)
    if 0.01 < owed <= 1:
        return owed
    scale(layer.weights, owed, layer.weights)
    return 1.0


def outputs(Z: ndarray, inputs: Inputs, rows: ndarray, layer: Layer, U: Gathered) -> None:
    """The kernel for Z = U W + b on any number of rows. U has room for one group."""
    for start in range(0, len(rows), GROUP):
        unit = gather(U, inputs, rows[start : start + GROUP])
        apply(Z[start : start + GROUP], U, layer, unit)
