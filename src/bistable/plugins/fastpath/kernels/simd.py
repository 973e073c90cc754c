"""A SIMD vector type for Numba, which holds consecutive entries of a matrix row in registers.

Numba can vectorise a loop along a row, but then keeps its sums in memory. With `Lanes`, a matrix
product keeps them in registers, which is several times as fast. LLVM maps the type onto any
processor.

Each `@intrinsic` function receives Numba's types, and returns a signature and a function that
generates LLVM code. Callers omit its first parameter, the typing context. Its docstring describes
what the generated code does.
"""

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model

# A product holds five vectors at once, and they must all fit in the registers.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
BYTES = 256 if "+avx512f" in _FEATURES else 64
_INT = ir.IntType(32)


class Lanes(types.Type):
    """The Numba type of a SIMD vector of `BYTES` bytes, with `count` floats of this dtype."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = BYTES * 8 // dtype.bitwidth
        self.vector = ir.VectorType(
            ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), self.count
        )
        self.suffix = f"v{self.count}f{dtype.bitwidth}"
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    """Tells Numba to represent `Lanes` as an LLVM vector."""

    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


def call(builder: Any, name: str, result: Any, *values: Any, **flags: Any) -> Any:
    """Emit a call of the LLVM function `name`, whose return type is `result`."""
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values, **flags)


def repeat(builder: Any, value: Any, count: int) -> Any:
    """Emit a vector that holds `value` in each of its `count` lanes."""
    vector = builder.insert_element(ir.VectorType(value.type, count)(None), value, _INT(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, count)(None))


def _locate(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any, Any]:
    """Emit the address of matrix[i, j], whether a full vector fits in the row, and a lane mask.

    The mask is true for the lanes that lie within the row.
    """
    kind = signature.args[0]
    lanes = Lanes(kind.dtype)
    matrix = context.make_array(kind)(context, builder, values[0])
    i, j = (context.cast(builder, values[n], signature.args[n], types.intp) for n in (1, 2))
    address = cgutils.get_item_pointer(context, builder, kind, matrix, [i, j])
    remaining = builder.sub(builder.extract_value(matrix.shape, 1), j)
    lane_indices = ir.VectorType(_INT, lanes.count)(list(range(lanes.count)))
    mask = builder.icmp_signed(
        "<", lane_indices, repeat(builder, builder.trunc(remaining, _INT), lanes.count)
    )
    fits_in_row = builder.icmp_signed(">=", remaining, remaining.type(lanes.count))
    return builder.bitcast(address, lanes.vector.as_pointer()), fits_in_row, mask


@intrinsic
def count(_: Any, matrix: Any) -> Any:
    """Return how many entries of the matrix fit in one vector."""
    number = Lanes(matrix.dtype).count
    return types.intp(matrix), lambda context, *_: context.get_constant(types.intp, number)


@intrinsic
def zeros(_: Any, matrix: Any) -> Any:
    """Return a vector of zeros with the matrix's dtype."""
    lanes = Lanes(matrix.dtype)
    return lanes(matrix), lambda *_: lanes.vector(None)


@intrinsic
def load(_: Any, matrix: Any, i: Any, j: Any) -> Any:
    """Load the vector that starts at matrix[i, j], with zeros past the end of the row."""
    lanes = Lanes(matrix.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, fits_in_row, mask = _locate(context, builder, signature, values)
        result = cgutils.alloca_once(builder, lanes.vector)
        with builder.if_else(fits_in_row, likely=True) as (inside, at_the_end):
            with inside:
                builder.store(builder.load(address, align=4), result)
            with at_the_end:
                name = f"llvm.masked.load.{lanes.suffix}.p0"
                padding = lanes.vector(None)
                part = call(builder, name, lanes.vector, address, _INT(4), mask, padding)
                builder.store(part, result)
        return builder.load(result)

    return (lanes(matrix, i, j), generate) if matrix.layout == "C" else None


@intrinsic
def store(_: Any, matrix: Any, i: Any, j: Any, simd: Any) -> Any:
    """Write a vector from matrix[i, j] on, but not past the end of the row."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, fits_in_row, mask = _locate(context, builder, signature, values)
        with builder.if_else(fits_in_row, likely=True) as (inside, at_the_end):
            with inside:
                builder.store(values[3], address, align=4)
            with at_the_end:
                name = f"llvm.masked.store.{simd.suffix}.p0"
                call(builder, name, ir.VoidType(), values[3], address, _INT(4), mask)

    return (types.void(matrix, i, j, simd), generate) if matrix.layout == "C" else None


@intrinsic
def prefetch(_: Any, matrix: Any, i: Any, j: Any) -> Any:
    """Start to fetch the cache line of matrix[i, j]. The indices may be out of bounds."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array = context.make_array(matrix)(context, builder, values[0])
        address = cgutils.get_item_pointer(context, builder, matrix, array, values[1:])
        for_reading, high_locality, data_cache = _INT(0), _INT(3), _INT(1)
        address = builder.bitcast(address, cgutils.voidptr_t)
        call(
            builder,
            "llvm.prefetch.p0",
            ir.VoidType(),
            address,
            for_reading,
            high_locality,
            data_cache,
        )

    return types.void(matrix, types.intp, types.intp), generate


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return the multiply-add a ⊙ b + c of vectors. `a` may also be a scalar."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        factor, *rest = values
        if not isinstance(a, Lanes):
            factor = repeat(builder, context.cast(builder, factor, a, b.dtype), b.count)
        return call(builder, f"llvm.fmuladd.{b.suffix}", b.vector, factor, *rest)

    return b(a, b, c), generate


@intrinsic
def total(_: Any, simd: Any) -> Any:
    """Return the sum of a vector's lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.{simd.suffix}"
        float_type = simd.vector.element
        return call(builder, name, float_type, float_type(0), values[0], fastmath=("reassoc",))

    return simd.dtype(simd), generate
