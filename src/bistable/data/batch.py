"""Batches: named tensors for every replica, drawn from the data or made by a problem."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Self, overload

import numpy as np
import torch
from torch import Tensor

from bistable.core.counts import spend
from bistable.core.errors import InputError, did_you_mean
from bistable.data.augmentation import augmented
from bistable.data.matrices import Matrices, stretch
from bistable.data.pool import Pool

#: A function that makes random tensors, such as dropout's masks, from the replicas' seeds.
Random = Callable[[np.ndarray], list[Tensor]]


class Batch:
    """Named tensors, each shaped (replicas, samples, ...).

    `batch["mask"]` is one of them, and `batch[:4]` a batch of the first four samples.

    Args:
        shared: The tensors by name. Consecutive replicas that hold the same samples may share one
            entry of the leading axis.
        seeds: A seed for each replica, for dropout and augmentation. A repeat's are all equal.
        aliases: The data's own names for `inputs` and `targets`, such as {"labels": "targets"}.
        draws: Replaces what `random` does. Compiled code gets its random numbers this way.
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
        """The inputs, which are the model's first argument."""
        return self["inputs"]

    @property
    def targets(self) -> Tensor:
        """The labels or target values, including any planted noise."""
        return self["targets"]

    @property
    def positions(self) -> Tensor:
        """Each sample's index in its set. If x has an entry for each sample, this indexes it."""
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

    def count_as_used(self) -> None:
        """Add the samples that were drawn for this batch to the solver's cost, unless they are."""

    def _part(self, samples: slice, seeds: np.ndarray) -> "Batch":
        """Return the batch of a slice of the samples."""
        parts = {name: value[:, samples] for name, value in self.shared.items()}
        return Batch(parts, seeds, self.aliases, self.draws)

    def split(self, size: int) -> Iterator[Self]:
        """Return consecutive batches of `size` samples each. The last one may be shorter."""
        return (self[start : start + size] for start in range(0, len(self), size))

    def replace(self, **tensors: Tensor) -> "Batch":
        """Return a batch with these tensors, and with this one's dropout masks.

        Gradients flow through the new tensors. The batch's other tensors are kept if the number of
        samples stays the same.

        Args:
            tensors: Each is shaped (replicas, samples, ...). A leading axis of 1 stands for all
                replicas.
        """
        given = {self.aliases.get(name, name): value for name, value in tensors.items()}
        for name, value in tensors.items():
            if value.ndim < 2 or len(self.seeds) % len(value):
                raise InputError(
                    f"{name} has the shape {tuple(value.shape)}. A batch's tensors are shaped "
                    f"(replicas, samples, ...), here with {len(self.seeds)} replicas, or 1 for all."
                )
        same_length = all(value.shape[1] == len(self) for value in given.values())
        kept = self.shared if same_length else {}
        return Batch({**kept, **given}, self.seeds, self.aliases, self.draws)

    def holding(self, tensors: Mapping[str, Tensor], seeds: np.ndarray | None = None) -> "Batch":
        """Return a batch of only these tensors, with this one's aliases and, by default, seeds."""
        return Batch(tensors, self.seeds if seeds is None else seeds, self.aliases)

    def random(self, draw: Random) -> list[Tensor]:
        """Return the random tensors that `draw` makes from the replicas' seeds."""
        return draw(self.seeds) if self.draws is None else self.draws(draw)

    @property
    def matrices(self) -> Matrices:
        """The flattened inputs, with one matrix for all replicas that share their samples."""
        return Matrices(self.shared["inputs"].flatten(2))


class Drawn(Batch):
    """A batch of a pool's samples. It holds row numbers, and reads the inputs on first use.

    A sample counts towards a solver's cost once, when a batch that holds it is first read. So a
    solver that draws T batches and reads one of them pays for one.

    Args:
        pool: The samples.
        rows: Lists of rows of the pool, shaped (lists, samples). Consecutive replicas may share a
            list.
        seeds: A seed for each replica.
        labels: The `targets` and the `positions`.
        fresh: Whether a `Dataset`'s random transforms follow the seeds, as in training. Otherwise
            each sample looks the same every time.
        crop_seeds: If the images are augmented, the seed of each one's crop and flip, shaped like
            `rows`.
        uncounted: A mask of the samples that are yet to be counted, (samples,). The parts of a
            batch hold views of it. None counts nothing.
    """

    is_drawn = True

    def __init__(
        self,
        pool: Pool,
        rows: np.ndarray,
        seeds: np.ndarray,
        labels: Mapping[str, Tensor] | None = None,
        fresh: bool = False,
        crop_seeds: np.ndarray | None = None,
        uncounted: np.ndarray | None = None,
    ) -> None:
        self.pool, self._rows, self._labels, self.fresh = pool, rows, labels or {}, fresh
        self.seeds, self.aliases, self.draws = seeds, pool.aliases, None
        self.crop_seeds, self._uncounted = crop_seeds, uncounted

    def count_as_used(self) -> None:
        if self._uncounted is not None:
            spend(samples=int(np.count_nonzero(self._uncounted)))
            self._uncounted.fill(False)
            self._uncounted = None

    @property
    def rows(self) -> np.ndarray:
        """The rows of the pool, shaped (lists, samples)."""
        self.count_as_used()
        return self._rows

    @property
    def labels(self) -> Mapping[str, Tensor]:
        """The `targets` and the `positions`."""
        self.count_as_used()
        return self._labels

    @property
    def item_seeds(self) -> np.ndarray | None:
        """The seeds of a `Dataset`'s transforms, shaped like `rows`, or None unless `fresh`."""
        if not (self.fresh and self.pool.transforms):
            return None
        replicas_per_list = len(self.seeds) // len(self.rows)
        return np.asarray(self.seeds[::replicas_per_list, None] + np.arange(len(self)))

    @cached_property
    def shared(self) -> Mapping[str, Tensor]:  # type: ignore[override]
        seeds = self.item_seeds
        with torch._C._DisableFuncTorch():  # cached tensors must outlive a transform of torch.func
            tensors = self.pool.read(self.rows, seeds) | dict(self.labels)
            if self.crop_seeds is not None:
                tensors["inputs"] = augmented(tensors["inputs"], self.crop_seeds)
            return tensors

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
        return self._rows.shape[1]

    def _part(self, samples: slice, seeds: np.ndarray) -> "Drawn":
        labels = {name: value[:, samples] for name, value in self._labels.items()}
        crop_seeds = None if self.crop_seeds is None else self.crop_seeds[:, samples]
        uncounted = None if self._uncounted is None else self._uncounted[samples]
        rows = self._rows[:, samples]
        return Drawn(self.pool, rows, seeds, labels, self.fresh, crop_seeds, uncounted)
