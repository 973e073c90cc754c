"""Importing the large libraries quickly, and keeping the garbage collector away from them."""

import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec, module_from_spec
from typing import Any

# The number of modules that had been imported when `collect_garbage` last froze all objects.
_frozen_modules = 0


def collect_garbage() -> None:
    """Free what an earlier job has left, such as its trainer and solver, which form a cycle.

    Going through the libraries' objects would take a third of a short job. They are never freed, so
    after any new import they are frozen, and later collections pass them by.
    """
    global _frozen_modules
    gc.collect()
    if len(sys.modules) != _frozen_modules:  # gc.get_freeze_count would go through all objects
        gc.freeze()
        _frozen_modules = len(sys.modules)


def unfreeze() -> None:
    """Give all frozen objects back to the garbage collector, until the next `collect_garbage`."""
    global _frozen_modules
    gc.unfreeze()
    _frozen_modules = 0


@contextmanager
def without_collecting() -> Iterator[None]:
    """Pause the garbage collector, which would go through all that is imported again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def import_lightning() -> None:
    """Import Lightning with no more of torchmetrics than the two base classes that it needs.

    The whole of torchmetrics imports transformers, torchvision and much of SciPy, which takes
    seconds. It is imported as soon as any code asks for more of it.
    """
    spec = None if "torchmetrics" in sys.modules else find_spec("torchmetrics")
    if spec is None or spec.loader is None:
        return
    loader, package = spec.loader, module_from_spec(spec)
    names, path = vars(package), package.__path__

    def import_the_rest() -> None:
        del names["__getattr__"], names["__dir__"]
        names["__path__"] = path
        loader.exec_module(package)

    def attribute(name: str) -> Any:
        if name.startswith("__") and name not in ("__path__", "__all__"):
            raise AttributeError(name)  # tools look for such names in every module
        import_the_rest()
        return getattr(package, name)

    def listing() -> list[str]:
        import_the_rest()
        return list(names)

    # Its own modules import the logger, and Lightning reads the version.
    names.update(_logger=logging.getLogger(spec.name), __version__=version(spec.name))
    sys.modules[spec.name] = package
    with without_collecting():
        try:
            import_module("torchmetrics.utilities")  # first, since it and `metric` form a cycle
            names["Metric"] = import_module("torchmetrics.metric").Metric
            names["MetricCollection"] = import_module("torchmetrics.collections").MetricCollection
        except BaseException as error:
            for name in [name for name in sys.modules if name.split(".")[0] == spec.name]:
                del sys.modules[name]
            if isinstance(error, ImportError):  # Lightning then imports all of it, as usual
                return
            raise
        names.update(__getattr__=attribute, __dir__=listing)
        import_module("pytorch_lightning")
    if "__getattr__" in names:
        del names["__path__"]  # so that importing any of its modules asks for an attribute
