"""Numba kernels that compute derivatives and outputs of small models quickly on the CPU.

Numba is slow to import, so it is first imported by `compiling.compile_kernel`. The rest of
the plugin imports only `arguments`, `compiling` and `threads`, which do not import it.
"""
