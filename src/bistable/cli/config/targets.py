"""Building the classes, functions and objects that a config's `_target_` nodes name."""

import inspect
from functools import partial
from typing import Any

from bistable.cli.config.schema import Node
from bistable.core.arguments import bind_accepted, explain_validation_errors, takes_any_keyword
from bistable.core.errors import InputError, did_you_mean
from bistable.core.user_code import locate

# The keys that Hydra's `instantiate` reserves. This module replaces that function, which would
# resolve an escaped \${...} a second time.
RESERVED = ("_target_", "_args_", "_partial_", "_recursive_", "_convert_")


def factory(node: Node, section: str) -> "partial[Any]":
    """Return the node's `_target_` as a partial, with the node's other keys as its arguments.

    Raise `InputError` for a key that the target does not take. `section` is the node's dotted path
    in the config, for messages.
    """
    function = _bound(node, section)
    if not takes_any_keyword(function.func):
        parameters = inspect.signature(function.func).parameters
        if unknown := function.keywords.keys() - parameters.keys():
            key = next(iter(unknown))
            hint = did_you_mean(key, parameters) or " Remove it."
            raise InputError(f"{section}.{key} is not an argument of {node['_target_']}.{hint}")
    return function


def _bound(node: Node, section: str) -> "partial[Any]":
    """Import the node's `_target_` and bind its arguments, without checking their names."""
    name = node.get("_target_")
    if not name:
        raise InputError(f"{section} has no _target_. Choose an option, or set {section}._target_=")
    try:
        target = locate(name)
        if not callable(target):
            raise TypeError("it is not a class or a function")
    except Exception as error:  # importing runs the user's code
        raise InputError(
            f"{section}._target_={name} cannot be loaded: {error}. "
            "Name a class or function that Python can import from this folder."
        ) from error
    given = {key: value for key, value in node.items() if key not in RESERVED}
    positional = node.get("_args_", [])
    if node.get("_recursive_", True):
        positional = _built(positional, section)
        given = {key: _built(value, f"{section}.{key}") for key, value in given.items()}
    return partial(target, *positional, **given)


def _built(value: Any, section: str) -> Any:
    """Return `value` with each nested `_target_` node replaced by the object that it describes."""
    if isinstance(value, list):
        return [_built(entry, section) for entry in value]
    if not isinstance(value, dict):
        return value
    if "_target_" not in value:
        return {key: _built(entry, f"{section}.{key}") for key, entry in value.items()}
    function = _bound(value, section)
    return function if value.get("_partial_") else function()


def make(node: Node, section: str, **offered: Any) -> Any:
    """Call the node's `_target_`, with those of the `offered` arguments that it names."""
    function = bind_accepted(factory(node, section), **offered)
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        raise InputError(
            f"{node['_target_']} cannot be called: {error}. Give it as +{section}.NAME=VALUE."
        ) from None
    with explain_validation_errors(section):
        return function()
