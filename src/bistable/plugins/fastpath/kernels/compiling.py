"""Compile a kernel at its first use, or load it from Numba's cache on disk."""

import hashlib
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any

from filelock import FileLock

from bistable.core import clock

Kernel = Callable[..., None]
_kernels: dict[tuple[str, str], Kernel] = {}


def kernel(name: str, arguments: tuple[Any, ...]) -> Kernel:
    """Return the compiled kernel `name`, given as "module.function", for arguments like these.

    Kernels are cached by their name and the dtype of the first argument. Nothing checks that later
    calls pass the same types for the other arguments.
    """
    key = name, arguments[0].dtype.char
    if key not in _kernels:
        with clock.paused():
            _kernels[key] = compile_kernel(name, arguments)
    return _kernels[key]


def compile_kernel(name: str, arguments: tuple[Any, ...]) -> Kernel:
    """Import Numba, and then load the kernel from the disk or compile it. Both are slow."""
    import numba
    from numba.core import event

    from bistable.plugins.fastpath.kernels.jit import OPTIONS

    class Announcement(event.Listener):
        """Tells the user when Numba starts to compile this kernel."""

        def on_start(self, started: Any) -> None:
            if started.data["dispatcher"] is compiled:
                print(f"Compiling the fast path ({name}, {dtype}). {advice}", file=sys.stderr)

        def on_end(self, _: Any) -> None:
            pass

    dtype = arguments[0].dtype
    signature = tuple(map(numba.typeof, arguments))
    function = _versioned(name, dtype.name)
    jit = numba.njit(nogil=True, **OPTIONS)
    with event.install_listener("numba:compile", Announcement()):
        compiled = jit(function)
        advice = "This happens once."
        try:
            compiled.enable_caching()
            # A second process waits here, and then finds the result.
            with FileLock(Path(compiled.stats.cache_path, f"{function.__qualname__}.lock")):
                compiled.compile(signature)
        except (OSError, RuntimeError):  # no cache folder can be written to or locked
            if not compiled.signatures:
                compiled = jit(function)
                advice = "To keep the result, set NUMBA_CACHE_DIR to a folder that can be written."
                compiled.compile(signature)
    # Bypass Numba's dispatcher, whose inference of the types would take a fifth of a short call.
    return compiled.get_overload(signature)


def _versioned(name: str, dtype: str) -> FunctionType:
    """Return a copy of the kernel's function, named with a hash of all the files in this package.

    Numba names its cache after the function, and checks only that function's own file for changes.
    With the hash, an edit to a function that the kernel calls also invalidates the cache.
    """
    module, _, function_name = name.partition(".")
    function = getattr(import_module(f"{__package__}.{module}"), function_name)
    sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ = f"{function_name}_{dtype}_{hashlib.sha256(sources).hexdigest()[:12]}"
    return copy
