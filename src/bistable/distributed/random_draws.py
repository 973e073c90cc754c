"""Random numbers that follow the sample, whichever process computes it.

A process draws those of the whole batch, as one process would, and keeps its own samples'.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


class Irregular(Exception):
    """A module's draws cannot be told apart by sample."""


@dataclass(frozen=True)
class RandomCall:
    """One random operation of a forward pass.

    Attributes:
        order: That of the axes in memory, in which the numbers are filled in.
        axis: The one that grows with the batch, if any. `shape` is then that for one sample.
    """

    operation: Any
    shape: tuple[int, ...]
    order: tuple[int, ...] = ()
    axis: int | None = None

    def shape_for(self, samples: int) -> tuple[int, ...]:
        return tuple(n * samples if i == self.axis else n for i, n in enumerate(self.shape))


def _is_random(operation: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in operation.tags


def _shaping(operation: Any, args: Sequence[Any]) -> tuple[int, tuple[int, ...]]:
    """The place of the argument that gives a draw its shape, and that shape."""
    names = [argument.name for argument in operation._schema.arguments]
    if "size" in names:
        return names.index("size"), tuple(args[names.index("size")])
    return 0, tuple(getattr(args[0], "shape", ()))


class Noting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.draws: list[RandomCall] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _is_random(func):
            place, shape = _shaping(func, args)
            order = args[place].dim_order() if isinstance(args[place], Tensor) else ()
            self.draws.append(RandomCall(func, shape, order))
        return func(*args, **kwargs or {})


def by_sample(on_two: list[RandomCall], on_more: list[RandomCall]) -> list[RandomCall]:
    """From the draws on two samples and on more."""
    found = []
    for small, large in zip(on_two, on_more, strict=False):
        axis = next((i for i, n in enumerate(small.shape) if large.shape[i : i + 1] != (n,)), None)
        shape = tuple(n // 2 if i == axis else n for i, n in enumerate(small.shape))
        found.append(RandomCall(large.operation, shape, large.order, axis))
    return found


class Following(TorchDispatchMode):
    """For forward passes on the samples `own` of a batch of `total`."""

    def __init__(self, draws: list[RandomCall], own: range, total: int) -> None:
        super().__init__()
        self.draws, self.own, self.total = cycle(draws or [RandomCall(None, ())]), own, total

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not _is_random(func):
            return func(*args, **kwargs or {})
        draw, (place, shape) = next(self.draws), _shaping(func, args)
        if func != draw.operation or shape != draw.shape_for(len(self.own)):
            raise Irregular
        if (axis := draw.axis) is None:
            return func(*args, **kwargs or {})

        def kept(whole: Tensor) -> Tensor:
            return whole.narrow(axis, self.own.start * draw.shape[axis], shape[axis])

        given, wide = args[place], list(args)
        wide[place] = draw.shape_for(self.total)
        if isinstance(given, Tensor):
            like: dict[str, Any] = {"dtype": given.dtype, "device": given.device}
            wide[place] = torch.empty_permuted(wide[place], draw.order, **like).fill_(1)
            kept(wide[place]).copy_(given)
        try:
            drawn = func(*wide, **kwargs or {})
        except RuntimeError:
            raise Irregular from None
        result = tree_map_only(Tensor, lambda whole: kept(whole).clone(), drawn)
        return given.copy_(result) if drawn is wide[place] else result
