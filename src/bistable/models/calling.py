"""Choosing which of a batch's tensors to pass to a module, from the signature of its `forward`."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from torch import Tensor, nn

Named = Mapping[str, Tensor]
# The key, in a dictionary of arguments, of the tensor that is passed by position.
FIRST = ""


def arguments(module: nn.Module, tensors: Named, aliases: Mapping[str, str]) -> dict[str, Tensor]:
    """Return the tensors to call `module` with, by the names of its arguments.

    These are the tensors that `forward` names, except the targets and the positions. If it does not
    name the inputs, they become its first argument, under the key `FIRST`, unless another tensor
    has taken that argument.

    Args:
        module: The module to call.
        tensors: The batch's tensors by name.
        aliases: The data's own names for the inputs and the targets, as in `Samples`.
    """
    parameters = _parameters(type(module).forward)
    keys = {name: aliases.get(name, name) for name in parameters}
    keywords = {
        name: tensors[key]
        for name, key in keys.items()
        if key in tensors and key not in ("targets", "positions")
    }
    first_is_taken = bool(parameters) and parameters[0] in keywords
    if "inputs" in tensors and "inputs" not in keys.values() and not first_is_taken:
        return {FIRST: tensors["inputs"]} | keywords
    return keywords


def split(given: Named) -> tuple[tuple[Tensor, ...], dict[str, Tensor]]:
    """Split the result of `arguments` into positional and keyword arguments.

    The tensors are cloned, so that a module may change them in place.
    """
    keywords = {name: value.clone() for name, value in given.items()}
    positional = (keywords.pop(FIRST),) if FIRST in keywords else ()
    return positional, keywords


def call(module: nn.Module, tensors: Named, aliases: Mapping[str, str]) -> Any:
    """Call `module` in the ordinary way, on tensors without an axis of replicas."""
    positional, keywords = split(arguments(module, tensors, aliases))
    return module(*positional, **keywords)


@cache
def _parameters(forward: Callable[..., Any]) -> list[str]:
    """Return the names of the arguments that `forward` takes by keyword, without `self`."""
    _, *named = inspect.signature(forward).parameters.values()
    return [p.name for p in named if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
