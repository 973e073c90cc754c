"""Numba's options, and decorators for the functions that only kernels call, never Python."""

import numba

# Allow fused multiply-adds only. Full fast-math would assume that there is no NaN.
OPTIONS = {"fastmath": {"contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}
jit = numba.njit(no_cpython_wrapper=True, **OPTIONS)
# Like `jit`, but sums may also be reordered, so that the compiler can vectorise them.
jit_summing = numba.njit(no_cpython_wrapper=True, **OPTIONS | {"fastmath": {"contract", "reassoc"}})
