"""Checking the assumptions of a theoretical statement."""

from typing import TypeVar

Value = TypeVar("Value")


class Refusal(ValueError):
    """The assumptions of a statement are not met."""


def assume(condition: bool, what: str) -> None:
    """Raise Refusal, saying that the statement needs `what`, unless `condition` holds."""
    if not condition:
        raise Refusal(f"it needs {what}")


def known(value: Value | None, what: str) -> Value:
    """Return `value`. If it is None, raise Refusal, saying that the statement needs `what`."""
    if value is None:
        raise Refusal(f"it needs {what}")
    return value
