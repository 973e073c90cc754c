"""Loading one replica's stored tensors into an ordinary module."""

from collections.abc import Mapping
from itertools import chain

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from bistable.core.errors import InputError
from bistable.core.params import BUFFER
from bistable.models.ids import take_ids


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Return every parameter and buffer by name, detached. Tied ones appear once."""
    return {
        name: v.detach() for name, v in chain(module.named_parameters(), module.named_buffers())
    }


def restore(module: nn.Module, params: Mapping[str, Tensor]) -> nn.Module:
    """Fill `module` with one replica's tensors, and put it in evaluation mode."""
    stored = {name.removeprefix(BUFFER): value for name, value in params.items()}
    for name, value in chain(module.named_parameters(), module.named_buffers()):
        if is_lazy(value) and name in stored:
            value.materialize(stored[name].shape)
    module.to(next(value.dtype for value in stored.values() if value.is_floating_point()))
    registered = tensors_of(module)
    for name in stored.keys() - registered.keys():  # a tensor in a plain attribute
        path, _, attribute = name.rpartition(".")
        layer = dict(module.named_modules()).get(path)
        if isinstance(getattr(layer, attribute, None), Tensor):
            setattr(layer, attribute, stored[name].to(getattr(layer, attribute).device))
    for name, value in registered.items():
        if name not in stored or stored[name].shape != value.shape:
            raise InputError(
                f"The run holds no {name} of shape {tuple(value.shape)}. "
                "Build the module as it was built for training."
            )
        value.copy_(stored[name])
    take_ids(module)
    return module.eval()
