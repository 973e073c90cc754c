"""Replacements for the layers whose second derivative PyTorch lacks or gets wrong."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import _WeightNorm
from torch.nn.utils.weight_norm import WeightNorm

from bistable.core.errors import InputError


def make_twice_differentiable(module: nn.Module) -> None:
    """Patch the layers of `module` in place. Its outputs and its parameters stay the same.

    Raise InputError for an embedding with a `max_norm`, which cannot be patched.
    """
    for name, layer in module.named_modules():
        if type(layer) is nn.Hardsigmoid:
            layer.forward = _hard_sigmoid  # type: ignore[method-assign,assignment]
        elif type(layer) is _WeightNorm:
            layer.forward = partial(_weight_norm, dim=layer.dim)  # type: ignore[method-assign]
        elif isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            layer.sparse = False  # replicas are stacked densely, and Adam refuses sparse gradients
            if layer.max_norm is not None:
                raise InputError(
                    f"The model's `{name}` ({type(layer).__name__}) has a max_norm, by which it "
                    "rescales its weights outside of any derivative. Remove max_norm, and rescale "
                    "its outputs in forward."
                )
        elif isinstance(layer, nn.RNNBase):
            layer.forward = partial(_without_cudnn, layer.forward)
        for hook in layer._forward_pre_hooks.values():
            if isinstance(hook, WeightNorm):
                hook.compute_weight = partial(_hooked_weight_norm, hook)  # type: ignore[method-assign]


def _without_cudnn(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a recurrent layer's `forward` with cuDNN turned off.

    cuDNN's recurrent layers have no second derivative, and none at all in evaluation mode.
    """
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        return forward(*args, **kwargs)
    finally:
        torch.backends.cudnn.enabled = before


def _hard_sigmoid(inputs: Tensor) -> Tensor:
    return nn.functional.relu6(inputs + 3) / 6


def _weight_norm(g: Tensor, v: Tensor, dim: int) -> Tensor:
    """Return g · v / ‖v‖. PyTorch's fused version of this has a wrong second derivative."""
    return v * (g / torch.norm_except_dim(v, 2, dim))


def _hooked_weight_norm(hook: Any, layer: nn.Module) -> Tensor:
    """Compute the weight for the older `torch.nn.utils.weight_norm`, which works by a hook."""
    return _weight_norm(
        getattr(layer, f"{hook.name}_g"), getattr(layer, f"{hook.name}_v"), hook.dim
    )
