"""How the processes of one job share a computation, so that derivatives of any order stay exact.

All hold the same variables. `spread` hands them to work of which each process does a part, and
`summed` adds the parts up. Each is the derivative of the other.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, distributed

from bistable.core.errors import InputError


@dataclass(frozen=True)
class Share:
    """This process's part in running a model.

    Attributes:
        half: Whether the model's products are taken in bfloat16.
        rehearsed: The other processes are absent, so the memory is right and the values are not.
    """

    rank: int = 0
    size: int = 1
    half: bool = False
    rehearsed: bool = False

    @property
    def plain(self) -> bool:
        return self.size == 1 and not self.half


WHOLE = Share()
_current = ContextVar("share", default=WHOLE)


def current_share() -> Share:
    return _current.get()


@contextmanager
def sharing(share: Share) -> Iterator[None]:
    """All processes must enter it together, and call the same models in the same order.

    Autograd keeps to that order only if it runs in one thread.
    """
    token = _current.set(share)
    try:
        with torch.autograd.set_multithreading_enabled(share.size == 1):
            yield
    finally:
        _current.reset(token)


def in_full_precision() -> AbstractContextManager[None]:
    """For a difference of nearly equal gradients, which bfloat16 would drown."""
    return sharing(replace(current_share(), half=False))


class _Across(torch.autograd.Function):
    """The sum over the processes if `adds`, and otherwise the identity."""

    @staticmethod
    def forward(adds: bool, share: Share, *values: Tensor) -> tuple[Tensor, ...]:
        if not adds or share.rehearsed:
            return tuple(value.view_as(value) for value in values)
        totals = list(values)
        for dtype in dict.fromkeys(value.dtype for value in values):
            alike = {i: value for i, value in enumerate(values) if value.dtype == dtype}
            flat = torch.cat([value.flatten() for value in alike.values()])
            distributed.all_reduce(flat)
            for i, total in zip(
                alike, flat.split([v.numel() for v in alike.values()]), strict=True
            ):
                totals[i] = total.view_as(values[i]).clone()
        return tuple(totals)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.adds, context.share, *_ = inputs

    @staticmethod
    def backward(context: Any, *adjoints: Tensor) -> Any:
        return None, None, *_Across.apply(not context.adds, context.share, *adjoints)

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> Any:
        return _Across.apply(context.adds, context.share, *tangents[2:])

    @staticmethod
    def vmap(info: Any, in_dims: Any, *inputs: Any) -> Any:
        return _Across.apply(*inputs), tuple(in_dims[2:])


def spread(values: Sequence[Tensor], share: Share) -> Sequence[Tensor]:
    return _Across.apply(False, share, *values) if values else ()


def summed(values: Sequence[Tensor], share: Share) -> Sequence[Tensor]:
    return _Across.apply(True, share, *values) if values else ()


def require_agreement(named: dict[str, Tensor]) -> None:
    """Processes whose variables differ would add up gradients of different points."""
    sizes = [torch.linalg.vector_norm(v.detach().double(), 1) for v in named.values()]
    own = torch.stack(sizes).nan_to_num(0, 0, 0)
    bounds = torch.stack([own, -own])
    distributed.all_reduce(bounds, distributed.ReduceOp.MAX)
    if (apart := bounds.sum(dim=0) > 1e-7 * bounds[0]).any():
        raise InputError(
            f"The processes of this job no longer hold the same {[*named][apart.tolist().index(1)]}"
            ". Draw all random numbers by solver.random, run on machines of one kind, and let a "
            "Network's `then` use nothing but its arguments. Or set trainer.devices=1."
        )
