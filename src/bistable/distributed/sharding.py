"""Split a computation among the processes of a job, keeping derivatives of any order exact.

All processes hold the same variables. `copy_to_ranks` marks where they enter work of which each
process does a part, and `sum_over_ranks` adds up the parts. Each is the backward pass of the other.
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
class Sharding:
    """How this process takes part in running a model.

    Attributes:
        rank: The rank of this process.
        world_size: The number of processes that split the work.
        half: Whether the model's matrix products are computed in bfloat16.
        dry_run: Whether this is a dry run without the other processes. It uses the right amount
            of memory, but its values are wrong.
    """

    rank: int = 0
    world_size: int = 1
    half: bool = False
    dry_run: bool = False

    @property
    def plain(self) -> bool:
        """Whether the model runs in a single process and in full precision."""
        return self.world_size == 1 and not self.half


UNSHARDED = Sharding()
_current = ContextVar("sharding", default=UNSHARDED)


def current_sharding() -> Sharding:
    """Return the `Sharding` of the innermost `sharded` block, or `UNSHARDED` outside any."""
    return _current.get()


@contextmanager
def sharded(sharding: Sharding) -> Iterator[None]:
    """Run the models that are called inside the block according to `sharding`.

    All processes must enter the block together, and call the same models in the same order.
    Autograd keeps that order only in a single thread, so with several processes its multithreading
    is turned off.
    """
    token = _current.set(sharding)
    try:
        with torch.autograd.set_multithreading_enabled(sharding.world_size == 1):
            yield
    finally:
        _current.reset(token)


def in_full_precision() -> AbstractContextManager[None]:
    """Turn bfloat16 off in a block, whose rounding would drown a difference of close gradients."""
    return sharded(replace(current_sharding(), half=False))


class _SumOrIdentity(torch.autograd.Function):
    """A differentiable all-reduce if `adds` is true, and otherwise the identity.

    The backward pass of each of the two is the other.
    """

    @staticmethod
    def forward(adds: bool, sharding: Sharding, *values: Tensor) -> tuple[Tensor, ...]:
        if not adds or sharding.dry_run:
            return tuple(value.view_as(value) for value in values)
        totals = list(values)
        for dtype in dict.fromkeys(value.dtype for value in values):
            same_dtype = {i: value for i, value in enumerate(values) if value.dtype == dtype}
            flat = torch.cat([value.flatten() for value in same_dtype.values()])
            distributed.all_reduce(flat)
            pieces = flat.split([value.numel() for value in same_dtype.values()])
            for i, total in zip(same_dtype, pieces, strict=True):
                totals[i] = total.view_as(values[i]).clone()
        return tuple(totals)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.adds, context.sharding, *_ = inputs

    @staticmethod
    def backward(context: Any, *adjoints: Tensor) -> Any:
        return None, None, *_SumOrIdentity.apply(not context.adds, context.sharding, *adjoints)

    @staticmethod
    def jvp(context: Any, *tangents: Tensor) -> Any:
        return _SumOrIdentity.apply(context.adds, context.sharding, *tangents[2:])

    @staticmethod
    def vmap(info: Any, in_dims: Any, *inputs: Any) -> Any:
        return _SumOrIdentity.apply(*inputs), tuple(in_dims[2:])


def copy_to_ranks(values: Sequence[Tensor], sharding: Sharding) -> Sequence[Tensor]:
    """Return `values` unchanged, such that their gradients are summed over the processes."""
    return _SumOrIdentity.apply(False, sharding, *values) if values else ()


def sum_over_ranks(values: Sequence[Tensor], sharding: Sharding) -> Sequence[Tensor]:
    """Return the sums of `values` over the processes. Gradients pass through unchanged."""
    return _SumOrIdentity.apply(True, sharding, *values) if values else ()


def require_agreement(named: dict[str, Tensor]) -> None:
    """Raise InputError if the L1 norm of any of these tensors differs between the processes.

    Processes whose variables differ would add up gradients that were taken at different points.
    """
    norms = [torch.linalg.vector_norm(v.detach().double(), 1) for v in named.values()]
    local = torch.stack(norms).nan_to_num(0, 0, 0)
    # One all-reduce gives both the largest norm and the negative of the smallest.
    bounds = torch.stack([local, -local])
    distributed.all_reduce(bounds, distributed.ReduceOp.MAX)
    differs = bounds.sum(dim=0) > 1e-7 * bounds[0]
    if differs.any():
        name = list(named)[differs.tolist().index(True)]
        raise InputError(
            f"The processes of this job no longer hold the same {name}. "
            "Draw all random numbers by solver.random, run on machines of one kind, and let a "
            "Network's `then` use nothing but its arguments. Or set trainer.devices=1."
        )
