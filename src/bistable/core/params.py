"""Named tensors with a leading replica axis, and the algebra that estimators need on them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

Params = dict[str, Tensor]
"""Tensors by name, each with a leading axis of replicas."""

# Marks what travels with the parameters but takes no gradient step: a module's buffers and its
# frozen parameters.
BUFFER = "buffer:"


def trainable(params: Mapping[str, Tensor]) -> Params:
    """Without the buffers and the frozen parameters."""
    return {name: value for name, value in params.items() if not name.startswith(BUFFER)}


def detached(params: Params) -> Params:
    return {name: value.detach() for name, value in params.items()}


def cloned(params: Params) -> Params:
    return {name: value.detach().clone() for name, value in params.items()}


def leaves(params: Params) -> Params:
    """The same values as the start of a new autograd graph."""
    return {name: v.detach().requires_grad_(v.is_floating_point()) for name, v in params.items()}


def gradient(total: Tensor, *wanted: Params, **options: Any) -> list[Params]:
    """The gradient of `total` for each of `wanted`, with zeros where it does not depend on them."""
    values = [value for params in wanted for value in params.values()]
    found: Sequence[Tensor | None] = [None] * len(values)
    if total.requires_grad:  # the zeros of `materialize_grads` require a gradient in PyTorch 2.6
        found = torch.autograd.grad(total, values, allow_unused=True, **options)
    parts = (torch.zeros_like(v) if g is None else g for v, g in zip(values, found, strict=True))
    return [{name: next(parts) for name in params} for params in wanted]


def dot(a: Params, b: Params) -> Tensor:
    """The inner product over the names of `a`, for each replica."""
    parts = [(v * b[name]).reshape(len(v), -1).sum(dim=1) for name, v in a.items()]
    return torch.stack(parts).sum(dim=0)


def scaled(a: Params, factor: Tensor | float) -> Params:
    """factor · a, with one factor for all replicas or one for each."""
    if not isinstance(factor, Tensor):
        return {name: factor * value for name, value in a.items()}
    return {name: factor.view(-1, *[1] * (v.ndim - 1)) * v for name, v in a.items()}


def added(a: Params, b: Params, factor: Tensor | float = 1.0) -> Params:
    """a + factor · b, over the names of `a`."""
    if isinstance(factor, Tensor):
        b, factor = scaled(b, factor), 1.0
    return {name: torch.add(value, b[name], alpha=factor) for name, value in a.items()}


def stepped(w: Params, slope: Params, lr: Any, decay: float) -> Params:
    """w − lr · (slope + decay · w), the plain inner step."""
    return added(scaled(w, 1 - lr * decay) if decay else w, slope, -lr)


def replicate(
    starts: Sequence[Params], copies: int, dtype: torch.dtype, device: torch.device
) -> Params:
    """Stack `copies` of each start. A matrix stored column by column stays so."""
    stacked = {}
    for name, first in starts[0].items():
        values = [start[name].detach() for start in starts for _ in range(copies)]
        by_column = first.ndim == 2 and not first.is_contiguous()
        stack = torch.stack([v.mT for v in values]).mT if by_column else torch.stack(values)
        stacked[name] = stack.to(device, dtype if stack.is_floating_point() else None)
    return stacked
