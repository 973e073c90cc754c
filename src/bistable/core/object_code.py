"""Hash code that has no source file of its own: closures, lambdas and a notebook's classes."""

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
    """Return a hash of the code of each `_target_` name outside the `VERSIONED` packages.

    A target in `__main__` is hashed by its bytecode, since a worker's `__main__` is another file.
    """
    hashes = {}
    for name in targets:
        if name.split(".")[0] in VERSIONED:
            continue
        # A closure cannot be located by name, and neither may a target that is never called.
        with suppress(ImportError, AttributeError, ValueError):
            target = locate(name)
            if name.startswith("__main__."):
                hashes[name] = object_hash(target)
            else:
                hashes[name] = source_hash(inspect.getmodule(target))
    return hashes


def object_hash(root: Any) -> str:
    """Hash the user's code that `root` refers to, with its constants. Return "" if there is none.

    The hash starts with the version of Python, since each version has its own bytecode. Lists,
    dictionaries and attributes may change as a program runs, so only the code in them counts.
    """
    seen: dict[int, Any] = {}  # keeps the objects alive, so that their ids are not reused
    lines: set[str] = set()
    waiting = [root]
    while waiting:
        thing = waiting.pop()
        if id(thing) in seen:
            continue
        seen[id(thing)] = thing
        parts = _parts(thing)
        waiting += parts.values()
        if parts:
            labels = sorted((key, _label(part)) for key, part in parts.items())
            lines.add(repr([_label(thing), *labels]))
    digest = hashlib.sha256("".join(sorted(lines)).encode()).hexdigest()[:16]
    return f"{sys.implementation.cache_tag}:{digest}" if lines else ""


def _label(thing: Any) -> str:
    """Return a label that is the same in every process: a scalar's repr, a name or a type name."""
    if isinstance(thing, SCALARS):
        return repr(thing)
    named = inspect.isclass(thing) or inspect.isroutine(thing) or inspect.ismodule(thing)
    return str(getattr(thing, "__name__", "")) if named else type(thing).__name__


def _is_users_module(module: str) -> bool:
    """Return whether the module of this name is the user's code, and not a library."""
    if module.split(".")[0] in VERSIONED:
        return False
    return module == "__main__" or not is_installed(sys.modules.get(module))


def _parts(thing: Any) -> dict[str, Any]:
    """Return the components of `thing` that the hash covers, by name.

    The key "()" holds what a call runs, such as bytecode or a class. The key "*" holds positional
    or default arguments.
    """
    if isinstance(thing, partial):
        return {"()": thing.func, "*": thing.args} | thing.keywords
    if isinstance(thing, staticmethod | classmethod | property) or inspect.ismethod(thing):
        return {name: getattr(thing, name, None) for name in ("__func__", "__self__", "fget")}
    if isinstance(thing, tuple | list | dict):
        entries = thing.items() if isinstance(thing, dict) else enumerate(thing)
        return {_label(k): v for k, v in entries if isinstance(thing, tuple) or callable(v)}
    if inspect.isfunction(thing):
        # `__module__` would mislead, since a wrapper copies it from the function that it wraps.
        if _is_users_module(thing.__globals__.get("__name__", "")):
            return dict(_function_parts(thing))
        return {"()": thing.__wrapped__} if hasattr(thing, "__wrapped__") else {}
    if inspect.ismodule(thing):
        return {"file": source_hash(thing)} if _is_users_module(thing.__name__) else {}
    if inspect.isclass(thing):
        if not _is_users_module(thing.__module__):
            return {}
        members = {
            name: as_written(member)
            for name, member in vars(thing).items()
            if not name.startswith("__") or _is_special_method(name, member)
        }
        return members | {"()": thing.__bases__} if members else {}
    return _instance_parts(thing) if hasattr(thing, "__dict__") else {}


def _is_special_method(name: str, member: Any) -> bool:
    """Return whether a member is a method such as `__call__`, and not Python's for annotations."""
    return inspect.isfunction(member) and not name.startswith("__annotate")


def _instance_parts(instance: Any) -> dict[str, Any]:
    """Return the class and the attributes to hash, for a user's object or a PyTorch module.

    Instances of bistable's classes are skipped, since another release may change their attributes.
    """
    kind = type(instance)
    submodules = vars(instance).get("_modules")
    is_module = submodules is not None
    is_users_class = _is_users_module(kind.__module__)
    extends_bistable = any(map(_is_from_bistable, kind.__mro__))
    if not is_users_class and (not is_module or extends_bistable):
        return {}
    # Training changes only copies of the user's module, so all its public attributes can count.
    is_constant = is_users_class and is_module and not extends_bistable
    parts: dict[str, Any] = {"()": kind}
    for name, value in (vars(instance) | (submodules or {})).items():
        if _is_from_bistable(value) or name == "training":
            continue
        if (
            callable(value)
            or _is_users_module(type(value).__module__)
            or (is_constant and name[0] != "_")
        ):
            parts[name] = value
    return parts


def _is_from_bistable(thing: Any) -> bool:
    """Return whether `thing`, or its class, is defined in bistable."""
    return str(getattr(thing, "__module__", "")).startswith("bistable.")


def _function_parts(function: Any) -> Iterator[tuple[str, Any]]:
    """Yield a function's defaults, closure variables, bytecode and globals, each with a name."""
    defaults = function.__defaults__ or ()
    keyword_defaults = function.__kwdefaults__ or {}
    yield "*", (*defaults, *keyword_defaults.values())
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable is not assigned yet
            yield name, cell.cell_contents
    steps = list(_instructions(function.__code__))
    yield "()", repr(steps)
    for operation, name in steps:
        if operation in ("LOAD_GLOBAL", "LOAD_NAME") and name in function.__globals__:
            yield name, function.__globals__[name]


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    """Yield each bytecode operation and its argument, including those of nested functions."""
    for step in dis.get_instructions(code):
        value = step.argval
        if isinstance(value, CodeType):
            yield from _instructions(value)
        elif isinstance(value, frozenset):  # a set's order differs between processes
            yield step.opname, sorted(map(repr, value))
        else:
            yield step.opname, value
