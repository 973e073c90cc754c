"""Moving tensors into and out of `vmap`, which hides their axis of replicas from a module.

All uses of the private functions behind `torch.vmap` are in this file.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch._C import _functorch

Result = TypeVar("Result")


def current_level() -> int | None:
    """Return the depth of the innermost transform of `torch.func`, or None outside of any."""
    return _functorch.maybe_current_level()  # type: ignore[attr-defined,no-any-return]


def under_vmap(function: Callable[[], Result], replicas: int) -> Result:
    """Call a function under `vmap`. It passes its tensors through `hidden` and `shown` itself.

    `torch.vmap` would search the arguments for tensors, which takes as long as a small model does.
    """
    results = []

    def call(axis: Tensor) -> Tensor:
        results.append(function())
        return axis

    torch.vmap(call)(torch.empty(replicas, device="cpu"))
    return results[0]


def hidden(value: Tensor) -> Tensor:
    """Return the tensor with its leading axis hidden by the current `vmap`."""
    return _functorch._add_batch_dim(value, 0, current_level())  # type: ignore[arg-type]


def shown(value: Tensor, replicas: int) -> Tensor:
    """Return the tensor with the axis that the current `vmap` hides as its leading one."""
    return _functorch._remove_batch_dim(value, current_level(), replicas, 0)  # type: ignore[arg-type]


def linear(layer: Any, input: Tensor) -> Tensor:
    """Stand in for `nn.Linear.forward`, with one operation where `vmap` would take about eight."""
    weight, bias = layer.weight, layer.bias
    is_mapped = _functorch.is_batchedtensor(weight)
    if not is_mapped or _functorch.maybe_get_level(weight) != current_level():
        return nn.functional.linear(input, weight, bias)
    W = shown(weight, 0).mT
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
