"""Find the code that a config names, and hash its source to notice when it is edited."""

import ast
import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

# These packages are not hashed, since a run's summary records their versions.
VERSIONED = ("bistable", "torch", "torchvision", "pytorch_lightning", "lightning_fabric")
_LIBRARIES = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]


def locate(name: str) -> Any:
    """Import and return the object that a dotted name refers to.

    As in Hydra, a function takes precedence over a submodule of the same name.
    """
    parts = name.split(".")
    found = import_module(parts[0])
    for count, part in enumerate(parts[1:], 2):
        if hasattr(found, part) or not hasattr(found, "__path__"):
            found = getattr(found, part)
        else:  # a submodule that is not imported yet
            found = import_module(".".join(parts[:count]))
    return found


def is_installed(module: ModuleType | None) -> bool:
    """Return whether a module came with Python or by pip, and so is not the user's own file."""
    file = getattr(module, "__file__", None)
    if file is None:
        return module is not None and module.__name__ != "__main__"
    return any(Path(file).is_relative_to(folder) for folder in _LIBRARIES)


def is_library(path: Path) -> bool:
    """Return whether a path lies among installed packages, also those of another environment."""
    in_this_environment = any(path.is_relative_to(folder) for folder in _LIBRARIES)
    return in_this_environment or bool({"site-packages", "dist-packages"} & set(path.parts))


def targets_in(config: Any) -> Iterator[str]:
    """Yield every `_target_` in a config of nested dictionaries and lists."""
    if isinstance(config, dict):
        if isinstance(config.get("_target_"), str):
            yield config["_target_"]
        config = list(config.values())
    if isinstance(config, list):
        for value in config:
            yield from targets_in(value)


def source_hash(home: ModuleType | None) -> str:
    """Hash the source of the module `home`, and of the user's modules that it uses."""
    files = sorted(hashlib.sha256(_source(module)).hexdigest() for module in _reached_from(home))
    return hashlib.sha256("".join(files).encode()).hexdigest()[:16]


def _reached_from(home: ModuleType | None) -> set[ModuleType]:
    """Return `home` and all the user's modules that it uses, directly or indirectly."""
    found: set[ModuleType] = set()
    waiting = [home] if home else []
    while waiting:
        module = waiting.pop()
        found.add(module)
        if is_installed(module):
            continue
        for value in [*vars(module).values(), *_imported_from(module)]:
            is_definition = inspect.isclass(value) or inspect.isfunction(value)
            other = sys.modules.get(value.__module__) if is_definition else value
            if not inspect.ismodule(other) or other in found or is_installed(other):
                continue
            if other.__name__.split(".")[0] not in VERSIONED:
                waiting.append(other)
    return found


def _imported_from(module: ModuleType) -> Iterator[ModuleType | None]:
    """Yield the modules that the top-level `from ... import` statements of `module` name.

    An imported constant does not record the module that it came from, but its import statement
    does.
    """
    if not str(getattr(module, "__file__", "")).endswith(".py"):
        return
    for node in ast.parse(_source(module)).body:
        if isinstance(node, ast.ImportFrom):
            name = "." * node.level + (node.module or "")
            yield sys.modules.get(resolve_name(name, module.__package__))


@cache
def _source(module: ModuleType) -> bytes:
    """Return a module's source. It is read once, since a process keeps running what it imported."""
    file = Path(getattr(module, "__file__", None) or "")
    return file.read_bytes() if file.is_file() else b""
