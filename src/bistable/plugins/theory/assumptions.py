"""How a statement refuses a setting that it is not about."""

from typing import TypeVar

Value = TypeVar("Value")


class Refusal(ValueError):
    """The assumptions of a statement are not met."""


def assume(condition: bool, what: str) -> None:
    if not condition:
        raise Refusal(f"it needs {what}")


def known(value: Value | None, what: str) -> Value:
    if value is None:
        raise Refusal(f"it needs {what}")
    return value
