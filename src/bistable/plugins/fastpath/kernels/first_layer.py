"""The first layer's two large products, U W and Uᵀ D, computed so that they skip zero inputs.

U is a batch with one row for each sample, W the layer's weights, b its bias, and D the derivative
of the loss for the pre-activations Z. `arguments.GROUP` explains how zeros are skipped.
"""

import numpy as np
from numpy import ndarray

from bistable.plugins.fastpath.kernels.arguments import GROUP, HALF, Gathered, Inputs, Layer
from bistable.plugins.fastpath.kernels.jit import jit
from bistable.plugins.fastpath.kernels.marks import list_matches
from bistable.plugins.fastpath.kernels.products import add_column_sums, add_product, fill, scale


@jit
def gather(U: Gathered, inputs: Inputs, rows: ndarray) -> float:
    """Copy these rows of `inputs` into U, and list the features that each group uses.

    Return the unit of U, the factor that turns its values into the true inputs: 1/255 for pixels,
    and otherwise 1.
    """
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
        # A mark of 1 means the first half only, 3 both halves, and 2 the second half only.
        found = np.int64(0)
        for part, halves in enumerate((1, 3, 2)):
            found = list_matches(U.used[g], found, marks, halves)
            U.ends[g, part] = found
    return 1 / 255 if len(pixels) else 1.0


@jit
def apply(Z: ndarray, U: Gathered, layer: Layer, factor: float) -> None:
    """Compute the pre-activations Z = factor · U W + b."""
    fill(Z, layer.bias)
    samples = U.every[: len(Z)]
    for g in range(-(-len(Z) // GROUP)):
        group, used, ends = samples[g * GROUP : (g + 1) * GROUP], U.used[g], U.ends[g]
        add_product(Z, factor, U.values, layer.weights, group[:HALF], used[: ends[1]])
        add_product(Z, factor, U.values, layer.weights, group[HALF:], used[ends[0] : ends[2]])


@jit
def add(layer: Layer, sign: float, U: Gathered, D: ndarray, factor: float) -> None:
    """Update the layer in place: W += sign · factor · Uᵀ D and b += sign · 1ᵀ D."""
    add_column_sums(layer.bias, sign, D)
    W, Ut, samples = layer.weights, U.values.T, U.every[: len(D)]
    for g in range(-(-len(D) // GROUP)):
        group, used, ends = samples[g * GROUP : (g + 1) * GROUP], U.used[g], U.ends[g]
        add_product(W, sign * factor, Ut, D, used[: ends[0]], group[:HALF])
        add_product(W, sign * factor, Ut, D, used[ends[0] : ends[1]], group)
        add_product(W, sign * factor, Ut, D, used[ends[1] : ends[2]], group[HALF:])


@jit
def decay(layer: Layer, pending_scale: float, rho: float) -> float:
    """Multiply the layer by the weight decay factor ρ, lazily, and return the new `pending_scale`.

    The true weights are `pending_scale` times the stored ones. A pass over all weights would cost
    more than a step, so they are rescaled only when that factor leaves the range (0.01, 1]. The
    bias is scaled at once.
    """
    pending_scale *= rho
    scale(layer.bias, rho)
    if 0.01 < pending_scale <= 1:
        return pending_scale
    scale(layer.weights, pending_scale)
    return 1.0
