"""Compiled loops for the CPU. Numba is first imported by `compiling.compile_kernel`.

Other packages import only `arguments`, `compiling` and `threads`, which do without it.
"""
