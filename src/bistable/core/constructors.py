"""Record the arguments that an object was built with, which tell one run from another."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any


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

    For an object without a record, such as a dataclass or a Lightning callback, return the
    attributes that are named like its constructor's parameters.
    """
    attributes = getattr(instance, "__dict__", {})
    found = {}
    with suppress(ValueError, TypeError):  # a class that is written in C may have no signature
        for name in inspect.signature(type(instance)).parameters:
            for attribute in (f"_{name}", name):
                if attribute in attributes:
                    found[name] = attributes[attribute]
    record = attributes.get("_record")
    return found | record.arguments if isinstance(record, _Record) else found
