"""Code that configs name: finding it, and noticing when it has been edited."""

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

# A summary's `versions` speak for these.
VERSIONED = ("bistable", "torch", "torchvision", "pytorch_lightning", "lightning_fabric")
_LIBRARIES = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]


def locate(name: str) -> Any:
    """What a dotted name stands for. As in Hydra, a function wins over a module of its name."""
    parts = name.split(".")
    found = import_module(parts[0])
    for count, part in enumerate(parts[1:], 2):
        is_there = hasattr(found, part) or not hasattr(found, "__path__")
        found = getattr(found, part) if is_there else import_module(".".join(parts[:count]))
    return found


def is_installed(module: ModuleType | None) -> bool:
    """Return whether a module came with Python or by pip, and so is not the user's own file."""
    file = getattr(module, "__file__", None)
    if file is None:
        return module is not None and module.__name__ != "__main__"
    return any(Path(file).is_relative_to(folder) for folder in _LIBRARIES)


def is_library(path: Path) -> bool:
    """Return whether a path lies among installed packages, also those of another environment."""
    is_in_ours = any(path.is_relative_to(folder) for folder in _LIBRARIES)
    return is_in_ours or bool({"site-packages", "dist-packages"} & set(path.parts))


def targets_in(config: Any) -> Iterator[str]:
    if isinstance(config, dict):
        if isinstance(config.get("_target_"), str):
            yield config["_target_"]
        config = list(config.values())
    for value in config if isinstance(config, list) else ():
        yield from targets_in(value)


def source_hash(home: ModuleType | None) -> str:
    """Of a module's file, and of the user's files that it uses."""
    files = sorted(hashlib.sha256(_source(module)).hexdigest() for module in _reached_from(home))
    return hashlib.sha256("".join(files).encode()).hexdigest()[:16]


def _reached_from(home: ModuleType | None) -> set[ModuleType]:
    found, waiting = set(), [home] if home else []
    while waiting:
        found.add(module := waiting.pop())
        if is_installed(module):
            continue
        for value in [*vars(module).values(), *_imported_from(module)]:
            named = inspect.isclass(value) or inspect.isfunction(value)
            other = sys.modules.get(value.__module__) if named else value
            if not inspect.ismodule(other) or other in found or is_installed(other):
                continue
            if other.__name__.split(".")[0] not in VERSIONED:
                waiting.append(other)
    return found


def _imported_from(module: ModuleType) -> Iterator[ModuleType | None]:
    """A constant does not know the module that it came from, but its import statement does."""
    is_python = str(getattr(module, "__file__", "")).endswith(".py")
    for node in ast.parse(_source(module)).body if is_python else ():
        if isinstance(node, ast.ImportFrom):
            name = "." * node.level + (node.module or "")
            yield sys.modules.get(resolve_name(name, module.__package__))


@cache
def _source(module: ModuleType) -> bytes:
    """Once for each import: a process goes on running the code that it imported."""
    file = Path(getattr(module, "__file__", None) or "")
    return file.read_bytes() if file.is_file() else b""
