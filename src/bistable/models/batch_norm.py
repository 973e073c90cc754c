"""Normalization whose running statistics stay in the autograd graph, on any number of processes.

The outer loss uses the running statistics, and those depend on x through the inner iterates.
PyTorch updates them outside the graph, which would leave that path out of the hypergradient.
Every such layer, of whatever class, calls `batch_norm` or `instance_norm` of `torch.nn.functional`,
and this module replaces those two calls. Where processes split a batch, it also replaces every
other call of `batch_norm`, to normalize by the statistics of the whole batch.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from bistable.distributed.batch_statistics import batch_statistics, is_batch_split
from bistable.distributed.sharding import current_sharding

_constant_statistics = ContextVar("constant_statistics", default=False)


@contextmanager
def constant_statistics() -> Iterator[None]:
    """Update the running statistics outside the graph within the block, as PyTorch does.

    Use it for a pass whose updated buffers are detached anyway. Batch normalization in training
    mode then runs in PyTorch's own kernel, which is about three times as fast. The gradient changes
    only for a loss that runs a model in training mode, and then again in evaluation mode.
    """
    token = _constant_statistics.set(True)
    try:
        yield
    finally:
        _constant_statistics.reset(token)


def make_differentiable(module: nn.Module) -> set[str]:
    """Patch each layer that has running statistics, and return the names of those buffers."""
    remove_synchronization(module)
    names = set()
    for prefix, layer in module.named_modules():
        if layer._buffers.get("running_mean") is not None:
            layer.forward = partial(_patched_forward, layer.forward)
            names |= {f"{prefix}.running_{kind}".lstrip(".") for kind in ("mean", "var")}
    return names


def across_processes() -> AbstractContextManager[Any]:
    """Return a context for a forward pass, in which no batch normalization sees only a part."""
    return _ReplaceBatchNorm() if is_batch_split() else nullcontext()


class _Unsynchronized(nn.SyncBatchNorm):
    """A `SyncBatchNorm` that calls `batch_norm` like any other such layer.

    PyTorch's own synchronization needs a GPU, and has no second derivative.
    """

    forward = _BatchNorm.forward


def remove_synchronization(module: nn.Module) -> None:
    """Make each `SyncBatchNorm` of `module` an ordinary batch normalization, in place."""
    for layer in module.modules():
        if isinstance(layer, nn.SyncBatchNorm) and not isinstance(layer, _Unsynchronized):
            # A subclass keeps its own `forward`, whose `super()` then finds `_Unsynchronized`.
            kind = type(layer)
            bases = (_Unsynchronized,) if kind is nn.SyncBatchNorm else (kind, _Unsynchronized)
            layer.__class__ = type(kind.__name__, bases, {})


def _patched_forward(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with _ReplaceNormalization():
        return forward(*args, **kwargs)


class _ReplaceNormalization(TorchFunctionMode):
    """A mode in which PyTorch's batch and instance normalization go to `_normalize`."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return _REPLACED.get(func, func)(*args, **kwargs or {})


class _ReplaceBatchNorm(TorchFunctionMode):
    """A mode that sends `batch_norm` to `_normalize` where it takes statistics of the batch.

    It gets the calls outside of patched layers. As in PyTorch, their running statistics are
    updated outside the graph.
    """

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is nn.functional.batch_norm and kwargs and kwargs["training"]:
            return _normalize(*args, **kwargs, in_graph=False)
        return func(*args, **kwargs or {})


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
    in_graph: bool = True,
) -> Tensor:
    """Compute `batch_norm`, or `instance_norm` if `by_sample`, with differentiable operations.

    The arguments are those of PyTorch's functions. The running statistics are updated in place, so
    the caller must pass copies. Derivatives pass through that update if `in_graph`.
    """
    if training and _constant_statistics.get() and current_sharding().plain:
        _require_two(input.numel() // input.shape[1])
        means, variances = (v if v is None else v.detach() for v in (running_mean, running_var))
        return nn.functional.batch_norm(input, means, variances, weight, bias, True, momentum, eps)

    shape, dtype = [-1] + [1] * (input.ndim - 2), input.dtype
    input = input.to(torch.promote_types(dtype, torch.float32))  # bfloat16 is too coarse for sums
    if use_input_stats is None:
        use_input_stats = training
    if use_input_stats:
        if by_sample:
            spatial_axes = list(range(2, input.ndim))
            variance, mean = torch.var_mean(input, spatial_axes, correction=0, keepdim=True)
            count = input.numel() // mean.numel()
        else:
            variance, mean, count = batch_statistics(input)
        _require_two(count)
        for running, new in (running_mean, mean), (running_var, variance * count / (count - 1)):
            if running is not None:
                updated = running.lerp(new.mean(dim=0).flatten(), momentum)
                running.copy_(updated if in_graph else updated.detach())
    else:
        assert running_mean is not None and running_var is not None
        mean, variance = running_mean.view(shape), running_var.view(shape)
    scale = torch.rsqrt(variance + eps)
    scale = scale if weight is None else scale * weight.view(shape)
    shift = -mean * scale if bias is None else bias.view(shape) - mean * scale
    return torch.addcmul(shift, input, scale).to(dtype)


def _require_two(count: int) -> None:
    if count < 2:
        raise ValueError("batch normalization needs an inner.batch_size of at least 2")


_REPLACED: dict[Any, Callable[..., Tensor]] = {
    nn.functional.batch_norm: _normalize,
    nn.functional.instance_norm: partial(_normalize, by_sample=True),
}
