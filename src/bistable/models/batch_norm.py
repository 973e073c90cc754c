"""Normalization whose running statistics stay in the autograd graph.

The outer loss uses the running statistics, and those depend on x through the inner iterates.
PyTorch updates them outside the graph, which would leave that path out of the hypergradient.
Every such layer, of whatever class, calls `batch_norm` or `instance_norm` of `torch.nn.functional`,
and this module replaces those two calls.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


def make_differentiable(module: nn.Module) -> set[str]:
    """Patch each layer that has running statistics, and return the names of those buffers."""
    names = set()
    for prefix, layer in module.named_modules():
        if layer._buffers.get("running_mean") is not None:
            layer.forward = partial(_patched_forward, layer.forward)
            names |= {f"{prefix}.running_{kind}".lstrip(".") for kind in ("mean", "var")}
    return names


def _patched_forward(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with _ReplaceNormalization():
        return forward(*args, **kwargs)


class _ReplaceNormalization(TorchFunctionMode):
    """A mode in which PyTorch's batch and instance normalization go to `_normalize`."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return _REPLACED.get(func, func)(*args, **kwargs or {})


def _normalize(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    by_sample: bool = False,
    use_input_stats: bool | None = None,
) -> Tensor:
    """Compute `batch_norm`, or `instance_norm` if `by_sample`, with differentiable operations.

    The arguments are those of PyTorch's functions. The running statistics are updated in place, so
    the caller must pass copies.
    """
    shape = [-1] + [1] * (input.ndim - 2)
    if use_input_stats is None:
        use_input_stats = training
    if use_input_stats:
        spatial_axes = list(range(2, input.ndim))
        axes = spatial_axes if by_sample else [0, *spatial_axes]
        variance, mean = torch.var_mean(input, axes, correction=0, keepdim=True)
        if (count := input.numel() // mean.numel()) < 2:
            raise ValueError("batch normalization needs an inner.batch_size of at least 2")
        for running, new in (running_mean, mean), (running_var, variance * count / (count - 1)):
            if running is not None:
                running.copy_(running.lerp(new.mean(dim=0).flatten(), momentum))
    else:
        assert running_mean is not None and running_var is not None
        mean, variance = running_mean.view(shape), running_var.view(shape)
    scale = torch.rsqrt(variance + eps)
    scale = scale if weight is None else scale * weight.view(shape)
    shift = -mean * scale if bias is None else bias.view(shape) - mean * scale
    return torch.addcmul(shift, input, scale)


_REPLACED: dict[Any, Callable[..., Tensor]] = {
    nn.functional.batch_norm: _normalize,
    nn.functional.instance_norm: partial(_normalize, by_sample=True),
}
