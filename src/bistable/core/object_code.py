"""A hash of code that no file stands for: closures, lambdas, and the classes of a notebook."""

import dis
import hashlib
import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import CodeType
from typing import Any

from bistable.core.constructors import as_written
from bistable.core.user_code import VERSIONED, is_installed, locate, source_hash

SCALARS = (type(None), bool, int, float, complex, str, bytes, PurePath)


def target_hashes(targets: Iterable[str]) -> dict[str, str]:
    """For each target outside the package. The file of `__main__` is another in each worker."""
    hashes = {}
    for name in (name for name in targets if name.split(".")[0] not in VERSIONED):
        with suppress(ImportError, AttributeError, ValueError):  # a closure, or nothing calls it
            target, is_main = locate(name), name.startswith("__main__.")
            hashes[name] = (
                object_hash(target) if is_main else source_hash(inspect.getmodule(target))
            )
    return hashes


def object_hash(root: Any) -> str:
    """Of the user's code that `root` leads to, with the constants that it names; or "" if none.

    It starts with the version of Python, since each has its own bytecode. Lists, dictionaries and
    attributes may change as a program runs, so only the code in them counts.
    """
    seen, lines, waiting = dict[int, Any](), set[str](), [root]
    while waiting:
        if id(thing := waiting.pop()) not in seen:
            seen[id(thing)], parts = thing, _parts(thing)
            waiting += parts.values()
            if parts:
                lines.add(repr([_name(thing), *sorted((k, _name(v)) for k, v in parts.items())]))
    digest = hashlib.sha256("".join(sorted(lines)).encode()).hexdigest()[:16]
    return f"{sys.implementation.cache_tag}:{digest}" if lines else ""


def _name(thing: Any) -> str:
    if isinstance(thing, SCALARS):
        return repr(thing)
    named = inspect.isclass(thing) or inspect.isroutine(thing) or inspect.ismodule(thing)
    return str(getattr(thing, "__name__", "")) if named else type(thing).__name__


def _is_own(module: str) -> bool:
    if module.split(".")[0] in VERSIONED:
        return False
    return module == "__main__" or not is_installed(sys.modules.get(module))


def _parts(thing: Any) -> dict[str, Any]:
    """What it is made of, by name."""
    if isinstance(thing, partial):
        return {"()": thing.func, "*": thing.args} | thing.keywords
    if isinstance(thing, staticmethod | classmethod | property) or inspect.ismethod(thing):
        return {name: getattr(thing, name, None) for name in ("__func__", "__self__", "fget")}
    if isinstance(thing, tuple | list | dict):
        entries = thing.items() if isinstance(thing, dict) else enumerate(thing)
        return {_name(k): v for k, v in entries if isinstance(thing, tuple) or callable(v)}
    if inspect.isfunction(thing):
        if _is_own(thing.__globals__.get("__name__", "")):  # a wrapper borrows its `__module__`
            return dict(_used_by(thing))
        return {"()": thing.__wrapped__} if hasattr(thing, "__wrapped__") else {}
    if inspect.ismodule(thing):
        return {"file": source_hash(thing)} if _is_own(thing.__name__) else {}
    if inspect.isclass(thing):
        members = vars(thing).items() if _is_own(thing.__module__) else ()
        own = {k: v for k, v in members if not k.startswith("__") or inspect.isfunction(v)}
        own = {name: as_written(member) for name, member in own.items()}
        return own and own | {"()": thing.__bases__}
    return _held_by(thing) if hasattr(thing, "__dict__") else {}


def _held_by(instance: Any) -> dict[str, Any]:
    """Of the user's objects and of layers. Another release may give ours other attributes."""
    kind, layers = type(instance), vars(instance).get("_modules")
    is_own, is_ours = _is_own(kind.__module__), any(map(_is_ours, kind.__mro__))
    if not is_own and (layers is None or is_ours):
        return {}
    is_fixed = is_own and layers is not None and not is_ours  # training changes only its copies
    return {"()": kind} | {
        name: value
        for name, value in (vars(instance) | (layers or {})).items()
        if not _is_ours(value) and name != "training"
        if callable(value) or _is_own(type(value).__module__) or (is_fixed and name[0] != "_")
    }


def _is_ours(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("bistable.")


def _used_by(function: Any) -> Iterator[tuple[str, Any]]:
    yield "*", (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            yield name, cell.cell_contents
    steps = list(_instructions(function.__code__))
    yield "()", repr(steps)
    for operation, name in steps:
        if operation in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
            yield name, function.__globals__[name]


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    for step in dis.get_instructions(code):
        if isinstance(value := step.argval, CodeType):
            yield from _instructions(value)
        else:
            yield step.opname, sorted(map(repr, value)) if isinstance(value, frozenset) else value
