"""Named tensors with a leading replica axis, and the algebra that estimators need on them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

Params = dict[str, Tensor]
"""Tensors by name, each with a leading axis of replicas."""

# The prefix of the entries that are kept with the parameters but take no gradient step: a module's
# buffers and its frozen parameters.
BUFFER = "buffer:"


def trainable(params: Mapping[str, Tensor]) -> Params:
    """Return the entries of `params` that take gradient steps.

    Args:
        params: Tensors by name. Buffers and frozen parameters, whose names start with "buffer:",
            are left out.
    """
    return {name: value for name, value in params.items() if not name.startswith(BUFFER)}


def detached(params: Params) -> Params:
    """Return the tensors detached from the autograd graph. They share memory with `params`."""
    return {name: value.detach() for name, value in params.items()}


def cloned(params: Params) -> Params:
    """Return detached copies of the tensors."""
    return {name: value.detach().clone() for name, value in params.items()}


def leaves(params: Params) -> Params:
    """Return the same values as the leaves of a new autograd graph.

    Args:
        params: The tensors to detach. Those of a floating-point dtype then require a gradient.
    """
    return {name: v.detach().requires_grad_(v.is_floating_point()) for name, v in params.items()}


def gradient(total: Tensor, *wanted: Params, **options: Any) -> list[Params]:
    """Return the gradient of `total` with respect to each of `wanted`.

    Args:
        total: A scalar, such as the sum of the replicas' losses.
        *wanted: The variables to differentiate for. A tensor that `total` does not depend on gets a
            gradient of zeros.
        **options: Passed on to `torch.autograd.grad`, such as `create_graph=True`.
    """
    values = [value for params in wanted for value in params.values()]
    found: Sequence[Tensor | None] = [None] * len(values)
    if total.requires_grad:
        # `materialize_grads` is not used, because its zeros require a gradient in PyTorch 2.6.
        found = torch.autograd.grad(total, values, allow_unused=True, **options)
    parts = (torch.zeros_like(v) if g is None else g for v, g in zip(values, found, strict=True))
    return [{name: next(parts) for name in params} for params in wanted]


def dot(a: Params, b: Params) -> Tensor:
    """Return the inner product of `a` and `b` for each replica, shaped (replicas,).

    Args:
        a: Tensors by name. The sum runs over these names.
        b: Tensors of the same shapes. Names that `a` lacks are ignored.
    """
    parts = [(v * b[name]).reshape(len(v), -1).sum(dim=1) for name, v in a.items()]
    return torch.stack(parts).sum(dim=0)


def scaled(a: Params, factor: Tensor | float) -> Params:
    """Return factor · a.

    Args:
        a: Tensors by name.
        factor: One number for all replicas, or a tensor with one for each.
    """
    if not isinstance(factor, Tensor):
        return {name: factor * value for name, value in a.items()}
    return {name: factor.view(-1, *[1] * (v.ndim - 1)) * v for name, v in a.items()}


def added(a: Params, b: Params, factor: Tensor | float = 1.0) -> Params:
    """Return a + factor · b.

    Args:
        a: Tensors by name. The result has these names.
        b: Tensors of the same shapes, with at least the names of `a`.
        factor: One number for all replicas, or a tensor with one for each.
    """
    if isinstance(factor, Tensor):
        b = scaled(b, factor)
        factor = 1.0
    return {name: torch.add(value, b[name], alpha=factor) for name, value in a.items()}


def stepped(w: Params, slope: Params, lr: Any, decay: float) -> Params:
    """Return w − lr · (slope + decay · w): an SGD step with gradient `slope` and weight decay."""
    if decay:
        w = scaled(w, 1 - lr * decay)
    return added(w, slope, -lr)


def clipped(slope: Params, max_norm: float | None) -> Params:
    """Return each replica's gradient scaled down to `max_norm`, as `clip_grad_norm_` does it.

    Autograd can differentiate the result. With `max_norm=None`, it is `slope` itself.
    """
    if max_norm is None or not slope:
        return slope
    # Unlike the root of `dot`, `vector_norm` has a finite derivative at zero.
    norms = [torch.linalg.vector_norm(v.reshape(len(v), -1), dim=1) for v in slope.values()]
    norm = torch.linalg.vector_norm(torch.stack(norms), dim=0)
    return scaled(slope, (max_norm / (norm + 1e-6)).clamp(max=1))


def replicate(
    starts: Sequence[Params], copies: int, dtype: torch.dtype, device: torch.device
) -> Params:
    """Stack `copies` copies of each start along a new replica axis.

    Only floating-point tensors are cast to `dtype`. A column-major matrix stays column-major.
    """
    stacked = {}
    for name, first in starts[0].items():
        values = [start[name].detach() for start in starts for _ in range(copies)]
        column_major = first.ndim == 2 and not first.is_contiguous()
        stack = torch.stack([v.mT for v in values]).mT if column_major else torch.stack(values)
        stacked[name] = stack.to(device, dtype if stack.is_floating_point() else None)
    return stacked
