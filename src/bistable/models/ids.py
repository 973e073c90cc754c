"""Passing token ids to embeddings, when a batch has converted an array of them to floats."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from bistable.core.errors import InputError

CURE = (
    "Token ids must reach the model unchanged: store them as int64, and set "
    "data.standardise=false and data.max_norm=null."
)


def embeddings(module: nn.Module) -> list[nn.Module]:
    """Return all embedding layers within `module`."""
    return [m for m in module.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag)]


def take_ids(module: nn.Module) -> None:
    """Make each embedding within `module` cast its input to integers."""
    for layer in embeddings(module):
        layer.register_forward_pre_hook(_cast_to_ids)


@contextmanager
def checking_ids(module: nn.Module) -> Iterator[None]:
    """Within the block, make each embedding raise InputError if its input is not a valid id."""
    with ExitStack() as hooks:
        for layer in embeddings(module):
            hooks.enter_context(layer.register_forward_pre_hook(_check_ids, prepend=True))
        yield


def _cast_to_ids(layer: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    return (args[0].long(), *args[1:]) if args else args


def _check_ids(layer: Any, args: tuple[Any, ...]) -> None:
    if not args:
        return
    ids = args[0]
    if ids.is_floating_point() and layer.num_embeddings > 2 / torch.finfo(ids.dtype).eps:
        raise InputError(f"{layer} has more ids than float32 tells apart. Set dtype=float64.")
    if len(invalid := ids[(ids % 1 != 0) | (ids < 0)]):
        raise InputError(f"The model's {layer} is given {invalid[0].item():.3g} as an id. {CURE}")
    if (largest := int(ids.max())) >= layer.num_embeddings:
        raise InputError(f"The model's {layer} is given the id {largest}. Give it more rows.")
