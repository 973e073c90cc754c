"""Building the classes, functions and objects that a config's `_target_` nodes name."""

import inspect
from functools import partial
from typing import Any
from urllib.parse import quote

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from bistable.cli.config.schema import Node
from bistable.core.arguments import bind_accepted, explain_validation_errors, takes_any_keyword
from bistable.core.errors import InputError, did_you_mean, first_line
from bistable.core.user_code import locate, targets_in

# The keys that say how Hydra builds a node, and are not arguments of its `_target_`.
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
    keywords = {key: value for key, value in node.items() if key not in RESERVED}
    arguments = [node.get("_args_", []), keywords]
    if node.get("_recursive_", True) and any(targets_in(arguments)):
        arguments = _instantiated(arguments, section)
    return partial(target, *arguments[0], **arguments[1])


def _instantiated(arguments: list[Any], section: str) -> Any:
    """Return the arguments with each nested `_target_` node replaced by its object."""
    try:
        return instantiate(_protected(arguments), _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__ or error
        if not isinstance(cause, ImportError | InstantiationException):
            raise cause from None  # an error in the user's own code
        raise InputError(
            f"A _target_ within {section} cannot be loaded: {first_line(cause).rstrip('.:')}. "
            "Name a class or function that Python can import from this folder."
        ) from error


def _protected(value: Any) -> Any:
    """Wrap each string that OmegaConf would interpret, since the config is resolved already."""
    if isinstance(value, dict):
        return {key: _protected(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_protected(entry) for entry in value]
    if isinstance(value, str) and ("${" in value or value == "???"):
        return {"_target_": "urllib.parse.unquote", "string": quote(value)}
    return value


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
