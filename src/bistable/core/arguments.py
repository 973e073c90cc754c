"""Helpers for calling the classes and functions that a config names."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from pydantic import ValidationError

from bistable.core.errors import InputError

Result = TypeVar("Result")


def bind_accepted(function: Callable[..., Result], **offered: Any) -> Callable[..., Result]:
    """Bind each `offered` argument that `function` accepts by name and that is not bound yet."""
    names = parameter_names(function)
    bound: set[str] = set()
    if isinstance(function, partial):
        by_position = inspect.signature(function.func).bind_partial(*function.args).arguments
        bound = {*by_position, *function.keywords}
    wanted = {name: value for name, value in offered.items() if name in names and name not in bound}
    return partial(function, **wanted)


def parameter_names(function: Callable[..., Any]) -> set[str]:
    """Return the names of the parameters of a function, a class or a partial.

    If a constructor takes `**kwargs`, the parameters of its base classes are included.
    """
    target = getattr(function, "func", function)
    names: set[str] = set()
    for owner in getattr(target, "__mro__", [target]):
        names |= inspect.signature(owner).parameters.keys()
        if not takes_any_keyword(owner):
            break
    return names


def takes_any_keyword(function: Callable[..., Any]) -> bool:
    """Return whether `function` has a `**kwargs` parameter."""
    parameters = inspect.signature(function).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


@contextmanager
def explain_validation_errors(section: str = "") -> Iterator[None]:
    """Turn a pydantic ValidationError into an InputError that names the first bad config key.

    `section` is the part of the config that is being validated, and prefixes the key.
    """
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        path = [part for part in first["loc"] if isinstance(part, str) and part.isidentifier()]
        key = ".".join([section, *path] if section else path)
        if first["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            raise InputError(f"{key} is not a key. `bistable --help` lists them.") from None
        if first["type"].startswith("missing"):
            raise InputError(f"{key} is missing. Give it a value, as in +{key}=...") from None
        wanted = first["msg"].replace("Input should", "it should")
        raise InputError(f"{key}={first['input']} is not allowed: {wanted}.") from None
