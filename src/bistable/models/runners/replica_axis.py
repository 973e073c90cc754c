"""Moving tensors into and out of `vmap`, which hides their axis of replicas from a module.

All uses of the private functions behind `torch.vmap` are in this file.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _functorch
from torch._functorch import vmap


def current_level() -> int | None:
    """Return the depth of the innermost transform of `torch.func`, or None outside of any."""
    return _functorch.maybe_current_level()


def vmap_over(replicas: int) -> AbstractContextManager[Any]:
    """Return a block that runs as under `torch.vmap`. Tensors enter by `hidden`, leave by `shown`.

    `torch.vmap` would search its arguments for tensors, which takes as long as a small model runs.
    """
    vmap.lazy_load_decompositions()
    return vmap.vmap_increment_nesting(replicas, "error")


def hidden(value: Tensor) -> Tensor:
    """Return the tensor with its leading axis hidden by the current `vmap`."""
    return _functorch._add_batch_dim(value, 0, current_level())  # type: ignore[arg-type]


def shown(value: Tensor, replicas: int = 1) -> Tensor:
    """Return the tensor with the axis that the current `vmap` hides as its leading one.

    A tensor without such an axis is repeated for so many `replicas`.
    """
    return _functorch._remove_batch_dim(value, current_level(), replicas, 0)  # type: ignore[arg-type]


def _is_hidden(value: Tensor) -> bool:
    is_mapped = _functorch.is_batchedtensor(value)
    return is_mapped and _functorch.maybe_get_level(value) == current_level()


def linear(layer: Any, input: Tensor) -> Tensor:
    """Stand in for `nn.Linear.forward`, with one operation where `vmap` would take about eight."""
    weight, bias = layer.weight, layer.bias
    if not _is_hidden(weight):
        return nn.functional.linear(input, weight, bias)
    W = shown(weight).mT
    replicas = len(W)

    def product(rows: Tensor) -> Tensor:
        if bias is None:
            return torch.bmm(rows, W)
        return torch.baddbmm(shown(bias, replicas).unsqueeze(1), rows, W)

    return hidden(by_rows(product, shown(input, replicas)))


def by_rows(product: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Apply a product of (replicas, rows, features) to inputs (replicas, ..., features)."""
    if inputs.ndim == 3:
        return product(inputs)
    *leading, features = inputs.shape
    outputs = product(inputs.reshape(len(inputs), math.prod(leading[1:]), features))
    return outputs.view(*leading, outputs.shape[2])


def elu(layer: Any, input: Tensor) -> Tensor:
    """Stand in for `nn.ELU.forward`. PyTorch's takes `expm1`, which is slow on the CPU."""
    if not (_is_hidden(input) and input.is_cpu) or layer.inplace or layer.alpha != 1:
        return nn.ELU.forward(layer, input)
    values = shown(input)
    # Unlike `clamp`, this has no slope at 0, so the second derivative there is PyTorch's.
    negative = nn.functional.hardtanh(values, -math.inf, 0.0)
    return hidden(negative.exp() - 1 + (values - negative))


#: What takes the place of a layer's `forward`, by its class. Outside of `vmap` each calls that.
FASTER_FORWARD = {nn.Linear: linear, nn.ELU: elu}
