"""Find the indices at which an array of bytes has a given value, 64 bytes at a time."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import ndarray

from bistable.plugins.fastpath.kernels.jit import jit
from bistable.plugins.fastpath.kernels.simd import repeat


@jit
def list_matches(indices: ndarray, found: int, marks: ndarray, value: int) -> int:
    """Append the indices where `marks` equals `value` to `indices[:found]`. Return the new length.

    The length of `marks` must be a multiple of 64.
    """
    for start in range(0, len(marks), 64):
        bits = _match_mask(marks, start, value)
        while bits:
            indices[np.uint64(found)] = start + _lowest_set_bit(bits)
            found, bits = found + 1, bits & (bits - 1)  # clears the lowest set bit
    return found


@intrinsic
def _match_mask(_: Any, marks: Any, start: Any, value: Any) -> Any:
    """Return a 64-bit mask, whose bit i is set if marks[start + i] equals `value`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.gep(
            context.make_array(marks)(context, builder, values[0]).data, values[1:2]
        )
        wanted = repeat(builder, builder.trunc(values[2], ir.IntType(8)), 64)
        given = builder.load(builder.bitcast(first, wanted.type.as_pointer()), align=1)
        return builder.bitcast(builder.icmp_unsigned("==", given, wanted), ir.IntType(64))

    return types.int64(marks, types.int64, types.int64), generate


@intrinsic
def _lowest_set_bit(_: Any, bits: Any) -> Any:
    """Return the index of the lowest bit that is set. `bits` must not be 0."""
    return bits(bits), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(1))
