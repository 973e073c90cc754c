"""The data of a job: repeats, each with its copies, along one leading axis."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Annotated

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt, validate_call
from torch import Tensor
from torch.utils.data import Dataset

from bistable.core.constructors import RecordsArguments
from bistable.core.counts import spend
from bistable.core.errors import InputError
from bistable.core.randomness import Positions, generator
from bistable.core.settings import AS_IS, STRICT, Sampling, Seed, Split
from bistable.data.batch import Drawn
from bistable.data.checking import as_source
from bistable.data.copy_kinds import Copies
from bistable.data.folds import Folds
from bistable.data.pool import Pool, pieces
from bistable.data.samples import Population, Source
from bistable.data.splits import Perturbation, deal
from bistable.data.strata import Strata

Array = np.ndarray


class Replicas(RecordsArguments):
    """Draws the sets and the batches of every replica.

    Replicas are ordered by repeat, then by order, then by copy. A *repeat* has its own split and
    label noise. Each of its *orders* has its own initialisation and batches; most jobs have one.
    The *copies* share all of that: the original, then the twin if `swap`, the neighbours, and one
    for each of the `folds`, which never meets that fold. They differ in the validation set alone,
    or in the training set if `single_level`. A `control` is one more, whose x stays at its start.

    Where a user's files have no test samples, some are held out if `hold_out`. None does that
    unless there are folds.
    """

    stateless = True

    @validate_call(config=STRICT)
    def __init__(
        self,
        source: Annotated[Source | Dataset, AS_IS],
        split: Split,
        *,
        repeats: PositiveInt = 1,
        seed: Seed = 0,
        swap: bool = False,
        neighbours: NonNegativeInt = 0,
        folds: NonNegativeInt = 0,
        control: bool = False,
        orders: PositiveInt = 1,
        sampling: Sampling = "uniform",
        single_level: bool = False,
        hold_out: bool | None = None,
        dtype: torch.dtype = torch.float32,
        device: str | torch.device = "cpu",
    ) -> None:
        self.repeats, self.orders, self.seed, self.split = repeats, orders, seed, split
        self.swap, self.neighbours, self.sampling = swap, neighbours, sampling
        self.perturbed = "train" if single_level else "val"
        #: The copies of a group by name, and their number.
        self.kinds = Copies(swap, neighbours, folds, control)
        self.copies, self.control = self.kinds.count, control
        source = as_source(source)
        if folds and single_level:
            raise InputError("A single-level solver never meets the validation set. Set folds=0.")
        if control and single_level:
            raise InputError("A single-level solver has no x to hold still. Set control=false.")
        hold_out = not folds if hold_out is None else hold_out
        perturbation = Perturbation(self.perturbed, swap, neighbours, hold_out, folds)
        self.samples, self.sets = deal(source, split, perturbation, seed, repeats)
        self.generated = isinstance(source, Population)
        self.shares_rows = not (self.generated or self.samples.benchmark)
        self.made_of = source.made_of if isinstance(source, Population) else None
        self.pool = Pool(self.samples, dtype, torch.device(device), split.max_norm)

        size = self.size(self.perturbed)
        if neighbours > size:
            raise InputError(
                f"stability.neighbours={neighbours}, but each replaces another one of the "
                f"{size} samples of data.n_{self.perturbed}. Ask for at most {size}."
            )
        self.groups = list(product(range(repeats), range(orders)))
        self._repeat = np.repeat(np.arange(repeats), orders)[:, None]
        edited = [generator(seed, r, "edit").permutation(size)[:neighbours] for r in range(repeats)]
        #: The position that each neighbour replaces, (groups, neighbours).
        self.edited = np.repeat(edited, orders, axis=0)
        #: Where `draw` marks the neighbours that it has given their fresh sample, for a solver.
        self.drawn: np.ndarray | None = None
        self._positions = {
            name: Positions(seed, self.groups, name, self.size(name), sampling)
            for name in ("train", "val")
        }
        self._strata: Strata | None = None
        self._seeds = self.seeds("layers")
        #: The number of folds, and how the validation rows are dealt to them.
        self.folds, self.dealt = folds, None
        if folds:
            by_class = self.num_classes > 0
            self.dealt = Folds(folds, self.sets["val"], by_class, self.pool, seed, self.groups)
        #: How often samples of each set have been asked for.
        self.reads: Counter[str] = Counter()
        self._only: int | None = None
        self._mixed = False

    def __len__(self) -> int:
        return len(self.groups) * self.copies

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.samples.inputs.shape[1:])

    @property
    def num_classes(self) -> int:
        return len(self.samples.classes)

    @property
    def num_outputs(self) -> int:
        """Of a model: a logit for each class, or else a number for each entry of a target."""
        return self.num_classes or math.prod(self.samples.targets.shape[1:])

    def size(self, name: str) -> int:
        """The number of samples in the set `train`, `val` or `test`."""
        return int(self.sets[name].rows.shape[1])

    def scored(self, name: str) -> int:
        """How many of them an evaluation scores. They come in random order, and gaps need all."""
        most = name == "train" != self.perturbed and self.samples.scored
        return min(self.size(name), most or self.size(name))

    def stratify(self) -> list[str]:
        """Makes `draw` take training samples from each `group` in turn. Returns their names."""
        rows = self.sets["train"].rows
        self._strata = Strata(self.samples, rows, self.seed, self.groups, self.sampling)
        return list(self.samples.groups)

    def seeds(self, purpose: str) -> np.ndarray:
        """A seed for PyTorch's generator for each group of copies."""
        rngs = (generator(self.seed, repeat, purpose, order) for repeat, order in self.groups)
        return np.array([rng.integers(2**31) for rng in rngs])

    def positions(self, name: str, batch_size: int | None, steps: range) -> np.ndarray:
        """The positions that these steps draw from a set, (groups, steps · batch_size)."""
        if batch_size is None:
            return np.tile(np.arange(self.size(name)), (len(self.groups), len(steps)))
        return self._positions[name].take(steps.start * batch_size, steps.stop * batch_size)

    def draw(self, name: str, batch_size: int | None, steps: range) -> Drawn:
        """The batches of consecutive steps, end to end, each replica's from its own set."""
        first = steps.start * (batch_size or self.size(name))
        if self._strata and batch_size and name == "train":
            return self.take(name, self._strata.take(first, steps.stop * batch_size), first)
        return self.take(name, self.positions(name, batch_size, steps), first)

    def take(self, name: str, positions: np.ndarray, first: int) -> Drawn:
        """Like `draw`, at positions shaped (groups, samples). `first` counts the earlier ones."""
        return self._batch(name, *self._own(name, positions, first), len(self), first)

    def _own(self, name: str, positions: np.ndarray, first: int) -> tuple[Array, Array, Array]:
        """Rows, targets and positions; the first two for each replica, if the copies differ."""
        sets = [self.sets[each] for each in (name, "ghost", "spare")]
        if name != self.perturbed or self.copies == 1:
            at = self._repeat, positions
            return sets[0].rows[at], sets[0].targets[at], positions
        seen = None if self.dealt is None else self.dealt.seen(positions, first)
        rows = self._vary([each.rows for each in sets], positions, seen)
        targets = self._vary([each.targets for each in sets], positions, seen)
        return rows, targets, positions

    def _vary(
        self, sets: list[np.ndarray], positions: np.ndarray, seen: np.ndarray | None
    ) -> np.ndarray:
        given, ghost, spare = sets
        copies = given[self._repeat, positions][:, None].repeat(self.copies, axis=1)
        if self.swap:
            copies[:, self.kinds["twin"]] = ghost[self._repeat, positions][:, None]
        if self.neighbours:
            group, which, column = np.nonzero(positions[:, None] == self.edited[:, :, None])
            fresh = spare[group // self.orders, which]
            copies[:, self.kinds["neighbours"]][group, which, column] = fresh
            if self.drawn is not None:
                self.drawn[group, which] = True
        if seen is not None:
            copies[:, self.kinds["folds"]] = given[self._repeat[..., None], seen]
        return copies.reshape(len(self), *copies.shape[2:])

    @contextmanager
    def as_replica(self, replica: int, mixed: bool = False) -> Iterator[None]:
        """Within it, a batch has a leading axis of one entry, with this replica's own samples.

        Args:
            mixed: Give the batches with which runs before format 4 began. They have an entry for
                each replica, and only validation batches in a job with copies are this one's.
        """
        self._only, self._mixed = replica, mixed
        try:
            yield
        finally:
            self._only = None

    @contextmanager
    def unrecorded(self) -> Iterator[None]:
        """For draws that nothing is trained on."""
        drawn, self.drawn = self.drawn, None
        try:
            yield
        finally:
            self.drawn = drawn

    def look_up(self, name: str, positions: np.ndarray | None = None, copies: int = 1) -> Drawn:
        """Samples of a set as it was dealt, all of them by default, for `copies` of each group.

        `positions` has one row for each group, or one for each of its copies.
        """
        if positions is None:
            positions = self.positions(name, None, range(1))
        count = len(self.groups) * copies
        if self._only is not None and name == self.perturbed:
            own = positions[:: len(positions) // len(self.groups)]
            return self._batch(name, *self._own(name, own, 0), count)
        repeat = self._repeat.repeat(len(positions) // len(self.groups), axis=0)
        at, given = (repeat, positions), self.sets[name]
        return self._batch(name, given.rows[at], given.targets[at], positions, count)

    def _batch(
        self,
        name: str,
        rows: np.ndarray,
        targets: np.ndarray,
        positions: np.ndarray,
        count: int,
        at: int | None = None,
    ) -> Drawn:
        """Make a batch of `count` entries from the set `name`.

        `at` counts the samples that were drawn before, if these are drawn.
        """
        pool, seeds = self.pool, self._seeds
        spend(samples=positions.shape[1])
        self.reads[name] += 1
        if self._only is not None:
            arrays = rows, targets, positions, seeds
            own = [array[[self._only * len(array) // len(self)]] for array in arrays]
            if not self._mixed:
                (rows, targets, positions, seeds), count = own, 1
            elif name == "val" and self.copies > 1:
                rows, targets, positions = own[:3]

        def spread(array: np.ndarray) -> np.ndarray:
            return array.repeat(count // len(array), axis=0)

        def tensor(array: np.ndarray, dtype: torch.dtype) -> Tensor:
            value = torch.from_numpy(spread(array))
            return value if pool.on_cpu and value.dtype == dtype else value.to(pool.device, dtype)

        whole = self.num_classes or (targets.dtype.kind != "f" and targets.ndim > 2)
        labels = {
            "targets": tensor(targets, torch.int64 if whole else pool.dtype),
            "positions": tensor(positions, torch.int64),
        }
        return Drawn(pool, rows, spread(seeds) + (at or 0), labels, fresh=at is not None)

    def wrong_labels(self) -> np.ndarray:
        """Which training labels were planted wrong, (repeats, samples)."""
        train = self.sets["train"]
        differ = train.targets != self.samples.targets[train.rows]
        return np.asarray(differ.any(axis=tuple(range(2, differ.ndim))))

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for samples in filter(None, (self.samples, self.made_of)):
            for array in (samples.inputs, samples.targets, samples.roles, *samples.fields.values()):
                if own := getattr(array, "digest", None):
                    digest.update(own)
                elif array is not None and 0 not in array.shape:
                    for piece in pieces(array):
                        digest.update(np.ascontiguousarray(piece).data)
        return digest.hexdigest()[:16]
