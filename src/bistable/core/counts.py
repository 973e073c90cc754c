"""Running counts of the samples and derivatives that one replica uses.

The counts are never reset, so only the difference between two readings is meaningful.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


@dataclass
class Counts:
    """The work done so far, for one replica."""

    samples: float = 0
    #: Gradients of the outer loss f or the inner loss g on a batch.
    gradients: float = 0
    #: Second-derivative products with a vector. The products for x and for y count as one.
    products: float = 0


@dataclass
class _ThreadState(threading.local):
    """The counts of one thread, and whether that thread is inside a `prepaid` block."""

    counts: Counts = field(default_factory=Counts)
    prepaid: bool = False


_thread_state = _ThreadState()


def spent() -> Counts:
    """Return the running counts of the calling thread."""
    return _thread_state.counts


def spend(samples: float = 0, gradients: float = 0, products: float = 0) -> None:
    """Add to the running counts of the calling thread."""
    counts = _thread_state.counts
    counts.samples += samples
    counts.gradients += gradients
    counts.products += products


@contextmanager
def prepaid(gradients: float = 0, products: float = 0) -> Iterator[None]:
    """Count a known cost in advance, and do not count the losses evaluated inside the block."""
    spend(0, gradients, products)
    before = _thread_state.prepaid
    _thread_state.prepaid = True
    try:
        yield
    finally:
        _thread_state.prepaid = before


class Counted:
    """Wraps a loss, and counts each backward pass through it or through its gradient."""

    stateless = True

    def __init__(self, loss: Callable[..., Tensor]) -> None:
        self.loss = loss

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        if _thread_state.prepaid:
            return self.loss(*args, **kwargs)
        with prepaid():  # one loss may be made of another
            losses = self.loss(*args, **kwargs)
        if getattr(losses, "requires_grad", False):
            return _CountingIdentity.apply(losses, None, spent())
        return losses


def count_losses(problem: Any, *names: str) -> None:
    """Wrap the named loss methods of `problem` in `Counted`, unless they are wrapped already."""
    for name in names:
        loss = getattr(problem, name)
        if not isinstance(loss, Counted):
            setattr(problem, name, Counted(loss))


class _CountingIdentity(torch.autograd.Function):
    """An identity function whose backward pass increments the counts.

    Applied to a loss, with `losses=None`, it counts a gradient. Its backward pass applies it again
    to the incoming adjoint, with the loss as a second input. That input makes a second
    differentiation pass through this node on its way to x and y, which counts as a product.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(value: Tensor, losses: Tensor | None, counts: Counts) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Tensor) -> None:
        value, losses, context.counts = inputs
        context.is_second_order = losses is not None
        context.save_for_backward(value)

    @staticmethod
    def backward(context: Any, *adjoints: Tensor) -> Any:
        [adjoint] = adjoints
        if context.is_second_order:
            context.counts.products += 1
        else:
            context.counts.gradients += 1
        if torch.is_grad_enabled() and not context.is_second_order:
            adjoint = _CountingIdentity.apply(adjoint, *context.saved_tensors, context.counts)
        return adjoint, None, None

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> Tensor:
        if context.is_second_order:
            context.counts.products += 1
        return tangents[0]
