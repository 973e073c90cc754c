"""Giving each sample the same random numbers, as for dropout, whichever process computes it.

Each process generates the numbers for the whole batch, as a single process would, and keeps those
of its own samples.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


class UnsplittableRandomness(Exception):
    """Raised if a module's random numbers cannot be assigned to single samples."""


@dataclass(frozen=True)
class RandomCall:
    """One random operation of a forward pass.

    Attributes:
        operation: PyTorch's operator.
        shape: The shape of its result. If `axis` is set, this is the shape for one sample.
        order: The order of the axes in memory, in which the numbers are filled in.
        axis: The axis that grows with the batch, if there is one.
    """

    operation: Any
    shape: tuple[int, ...]
    order: tuple[int, ...] = ()
    axis: int | None = None

    def shape_for(self, samples: int) -> tuple[int, ...]:
        """Return the shape of the result for a batch of so many samples."""
        return tuple(n * samples if i == self.axis else n for i, n in enumerate(self.shape))


def _is_random(operation: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in operation.tags


def _shape_argument(operation: Any, args: Sequence[Any]) -> tuple[int, tuple[int, ...]]:
    """Return the index of the argument that gives a random call its shape, and that shape."""
    names = [argument.name for argument in operation._schema.arguments]
    if "size" in names:
        return names.index("size"), tuple(args[names.index("size")])
    return 0, tuple(getattr(args[0], "shape", ()))


class RecordRandomCalls(TorchDispatchMode):
    """A mode that lists in `calls` every random operation that runs within it."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[RandomCall] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _is_random(func):
            index, shape = _shape_argument(func, args)
            order = args[index].dim_order() if isinstance(args[index], Tensor) else ()
            self.calls.append(RandomCall(func, shape, order))
        return func(*args, **kwargs or {})


def with_batch_axes(on_two: list[RandomCall], on_more: list[RandomCall]) -> list[RandomCall]:
    """Return the calls with their batch axis, found by comparing passes on two samples and more."""
    calls = []
    for small, large in zip(on_two, on_more, strict=False):
        # The batch axis is the first one whose length differs between the two passes.
        axis = next((i for i, n in enumerate(small.shape) if large.shape[i : i + 1] != (n,)), None)
        shape = tuple(n // 2 if i == axis else n for i, n in enumerate(small.shape))
        calls.append(RandomCall(large.operation, shape, large.order, axis))
    return calls


class SliceRandomCalls(TorchDispatchMode):
    """A mode that runs each random operation for the whole batch, and returns one part's slice.

    Args:
        calls: The random calls of one forward pass, from `with_batch_axes`.
        part: The samples that this process computes.
        total: The number of samples in the whole batch.
    """

    def __init__(self, calls: list[RandomCall], part: range, total: int) -> None:
        super().__init__()
        self.calls = cycle(calls or [RandomCall(None, ())])  # one round for each forward pass
        self.part, self.total = part, total

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not _is_random(func):
            return func(*args, **kwargs or {})
        call = next(self.calls)
        index, shape = _shape_argument(func, args)
        if func != call.operation or shape != call.shape_for(len(self.part)):
            raise UnsplittableRandomness
        if (axis := call.axis) is None:
            return func(*args, **kwargs or {})

        def part_of(whole: Tensor) -> Tensor:
            return whole.narrow(axis, self.part.start * call.shape[axis], shape[axis])

        argument, whole_args = args[index], list(args)
        whole_args[index] = call.shape_for(self.total)
        if isinstance(argument, Tensor):
            like: dict[str, Any] = {"dtype": argument.dtype, "device": argument.device}
            whole_args[index] = torch.empty_permuted(whole_args[index], call.order, **like).fill_(1)
            part_of(whole_args[index]).copy_(argument)
        try:
            whole_result = func(*whole_args, **kwargs or {})
        except RuntimeError:
            raise UnsplittableRandomness from None
        result = tree_map_only(Tensor, lambda whole: part_of(whole).clone(), whole_result)
        in_place = whole_result is whole_args[index]
        return argument.copy_(result) if in_place else result
