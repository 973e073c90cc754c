"""Record the arguments that an object was built with, which tell one run from another."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from bistable.core.user_code import is_installed


class RecordsArguments:
    """A base class whose subclasses remember the arguments of their constructors."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls.__init__ = _recording(cls.__init__)  # type: ignore[method-assign]


class _Record:
    """Holds the arguments by name. Checkpoints leave it out, and copies of its owner share it."""

    stateless = True

    def __init__(self) -> None:
        self.arguments: dict[str, Any] = {}

    def __deepcopy__(self, memo: Any) -> "_Record":
        return self


def _recording(constructor: Callable[..., None]) -> Callable[..., None]:
    """Wrap a constructor so that it records its arguments, defaults included.

    A base class's constructor returns first. So if it shares a parameter name with a subclass, the
    record keeps the value that the subclass was given.
    """
    signature = inspect.signature(constructor)

    @wraps(constructor)
    def record(self: Any, /, *args: Any, **kwargs: Any) -> None:
        constructor(self, *args, **kwargs)
        recorded = vars(self).setdefault("_record", _Record()).arguments
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        for name, value in list(bound.arguments.items())[1:]:
            kind = signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_KEYWORD:
                recorded |= value
            elif kind is inspect.Parameter.VAR_POSITIONAL:
                # Skip the values that a base class has already recorded under their own names.
                passed_on = {id(each) for each in recorded.values()}
                remaining = [each for each in value if id(each) not in passed_on]
                if remaining:
                    recorded[name] = remaining
            else:
                recorded[name] = value

    record.as_written = constructor  # type: ignore[attr-defined]
    return record


def as_written(member: Any) -> Any:
    """Return a member of a class without the wrapper that records a constructor's arguments."""
    return getattr(member, "as_written", member) if inspect.isfunction(member) else member


def arguments_of(instance: Any) -> dict[str, Any]:
    """Return the arguments that `instance` was built with, by name.

    An object without a record, such as a dataclass or one of Lightning's callbacks, gives those
    of its attributes that are named like its constructor's parameters. If it is of the user's own
    class and keeps an argument under another name, all its numbers and texts count instead.
    """
    attributes = getattr(instance, "__dict__", {})
    record = attributes.get("_record")
    try:
        parameters = list(inspect.signature(type(instance)).parameters)
    except (ValueError, TypeError):  # a class that is written in C may have no signature
        parameters = []
    found = {}
    for name in parameters:
        for attribute in (f"_{name}", name):
            if attribute in attributes:
                found[name] = attributes[attribute]
    if isinstance(record, _Record):
        return found | record.arguments
    is_users = not is_installed(sys.modules.get(type(instance).__module__))
    if is_users and len(found) < len(parameters):
        plain = int | float | str | tuple
        return {name: v for name, v in attributes.items() if isinstance(v, plain)} | found
    return found
