"""Named tensors for every replica: those of drawn samples, or any that a problem makes."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Self, overload

import numpy as np
import torch
from torch import Tensor

from bistable.core.errors import InputError, did_you_mean
from bistable.data.matrices import Matrices, stretch
from bistable.data.pool import Pool
from bistable.plugins.fastpath.kernels.arguments import Inputs, as_inputs

Random = Callable[[np.ndarray], list[Tensor]]


class Batch:
    """Named tensors of their own types, each shaped (replicas, samples, ...).

    `batch["mask"]` is one of them, and `batch[:4]` a batch of the first four samples.

    Attributes:
        shared: The tensors. Consecutive replicas may share an entry of the leading axis.
        seeds: One for each replica, for dropout and augmentation; equal within a repeat.
        aliases: What the data call the `inputs` and the `targets`, as {their name: ours}.
        draws: Stands in for `random`. Compiled code gets its random numbers as an input.
    """

    #: Whether its samples were drawn from the data, so that no tensor of it depends on x or y.
    is_drawn = False

    def __init__(
        self,
        shared: Mapping[str, Tensor],
        seeds: np.ndarray,
        aliases: Mapping[str, str] | None = None,
        draws: Callable[[Random], list[Tensor]] | None = None,
    ) -> None:
        self.shared, self.seeds, self.aliases, self.draws = shared, seeds, aliases or {}, draws

    @property
    def inputs(self) -> Tensor:
        """What a model takes first."""
        return self["inputs"]

    @property
    def targets(self) -> Tensor:
        """As given, planted noise included."""
        return self["targets"]

    @property
    def positions(self) -> Tensor:
        """Each sample's place in its set, by which x can hold one entry for each sample."""
        return self["positions"]

    def __len__(self) -> int:
        return next(iter(self.shared.values())).shape[1]

    def __contains__(self, name: str) -> bool:
        return self.aliases.get(name, name) in self.shared

    @overload
    def __getitem__(self, key: str) -> Tensor: ...
    @overload
    def __getitem__(self, key: slice) -> Self: ...
    def __getitem__(self, key: str | slice) -> "Tensor | Batch":
        if isinstance(key, slice):
            return self._part(key, self.seeds + key.indices(len(self))[0])
        if key not in self:
            names = [*self.shared, *self.aliases]
            raise InputError(
                f"A batch has no {key!r}. Take one of {', '.join(dict.fromkeys(names))}."
                + did_you_mean(str(key), names)
            )
        return stretch(self.shared[self.aliases.get(key, key)], len(self.seeds))

    def _part(self, samples: slice, seeds: np.ndarray) -> "Batch":
        parts = {name: value[:, samples] for name, value in self.shared.items()}
        return Batch(parts, seeds, self.aliases, self.draws)

    def split(self, size: int) -> Iterator[Self]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def replace(self, **tensors: Tensor) -> "Batch":
        """A batch with these tensors, and this step's dropout masks. Gradients flow through it.

        A leading axis of 1 stands for all replicas. The other tensors stay if there are as many
        samples as before.
        """
        given = {self.aliases.get(name, name): value for name, value in tensors.items()}
        for name, value in tensors.items():
            if value.ndim < 2 or len(self.seeds) % len(value):
                raise InputError(
                    f"{name} has the shape {tuple(value.shape)}. A batch's tensors are shaped "
                    f"(replicas, samples, ...), here with {len(self.seeds)} replicas, or 1 for all."
                )
        same = all(value.shape[1] == len(self) for value in given.values())
        return Batch(
            {**(self.shared if same else {}), **given}, self.seeds, self.aliases, self.draws
        )

    def holding(self, tensors: Mapping[str, Tensor], seeds: np.ndarray | None = None) -> "Batch":
        """Return a batch of exactly these tensors, with this one's aliases and by default seeds."""
        return Batch(tensors, self.seeds if seeds is None else seeds, self.aliases)

    def random(self, draw: Random) -> list[Tensor]:
        """What `draw` makes of the seeds."""
        return draw(self.seeds) if self.draws is None else self.draws(draw)

    @property
    def matrices(self) -> Matrices:
        return Matrices(self.shared["inputs"].flatten(2))


class Drawn(Batch):
    """Samples of a pool, held as row numbers until more than their labels is asked for.

    Attributes:
        rows: Rows of the pool, (lists, samples). Consecutive replicas may share a list.
        labels: The `targets` and the `positions`.
        fresh: Whether a `Dataset`'s random transforms follow the seeds, as in training. Otherwise
            each sample looks the same every time.
    """

    is_drawn = True

    def __init__(
        self,
        pool: Pool,
        rows: np.ndarray,
        seeds: np.ndarray,
        labels: Mapping[str, Tensor] | None = None,
        fresh: bool = False,
    ) -> None:
        self.pool, self.rows, self.labels, self.fresh = pool, rows, labels or {}, fresh
        self.seeds, self.aliases, self.draws = seeds, pool.aliases, None

    @cached_property
    def shared(self) -> Mapping[str, Tensor]:  # type: ignore[override]
        seeds = None
        if self.fresh and self.pool.transforms:
            seeds = self.seeds[:: len(self.seeds) // len(self.rows), None] + np.arange(len(self))
        with torch._C._DisableFuncTorch():  # what is kept must outlive a transform of torch.func
            return self.pool.read(self.rows, seeds) | dict(self.labels)

    @cached_property
    def inputs(self) -> Tensor:
        with torch._C._DisableFuncTorch():
            return self["inputs"]

    @property
    def targets(self) -> Tensor:
        return self.labels["targets"]

    @property
    def positions(self) -> Tensor:
        return self.labels["positions"]

    def __len__(self) -> int:
        return self.rows.shape[1]

    def _part(self, samples: slice, seeds: np.ndarray) -> "Drawn":
        labels = {name: value[:, samples] for name, value in self.labels.items()}
        return Drawn(self.pool, self.rows[:, samples], seeds, labels, self.fresh)

    def in_place(self, features: int) -> tuple[Inputs, np.ndarray]:
        """The inputs as the kernels read them, and which of them each list holds."""
        if math.prod(self.pool.inputs.shape[1:]) != features:
            raise ValueError(f"these samples do not have the model's {features} features")
        if self.pool.in_place is not None:
            return self.pool.in_place, np.ascontiguousarray(self.rows, np.int64)
        inputs = as_inputs(self.shared["inputs"].flatten(2).flatten(0, 1), self.pool.dtype)
        return inputs, np.arange(self.rows.size, dtype=np.int64).reshape(self.rows.shape)
