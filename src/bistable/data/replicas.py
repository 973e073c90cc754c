"""The data of a job: repeats, each with its copies, along one leading axis."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt, validate_call
from torch import Tensor

from bistable.core.constructors import RecordsArguments
from bistable.core.errors import InputError
from bistable.core.randomness import Positions, generator
from bistable.core.settings import AS_IS, STRICT, Sampling, Seed, Split
from bistable.data.augmentation import require_images
from bistable.data.batch import Drawn
from bistable.data.checking import as_source, items_of
from bistable.data.copy_kinds import Copies
from bistable.data.cuda import upload
from bistable.data.folds import Folds
from bistable.data.perturbation import Perturbation
from bistable.data.pool import Pool, pieces
from bistable.data.samples import Population
from bistable.data.scoring import random_scoring
from bistable.data.splits import deal
from bistable.data.strata import Strata

Array = np.ndarray


class Replicas(RecordsArguments):
    """The sets and the batches of every replica of a job.

    Replicas are ordered by repeat, then by order, then by copy. A *repeat* has its own split and
    label noise. Each of its *orders* has its own initialisation and batches; most jobs have one. An
    order with its *copies* is a *group*. The copies share all randomness, and are the original, the
    twin, the neighbours, the folds and the control. Twins, neighbours and folds differ from the
    original in the validation set alone. On a single level, twins and neighbours differ in the
    training set.

    Args:
        source: The data: `Samples`, a `Population`, a map-style `Dataset`, `Sets` or a
            `LightningDataModule`.
        split: The sizes and classes of the sets, any noise to plant, and any augmentation.
        repeats: The number of repeats.
        seed: The seed from which all randomness derives.
        swap: Whether to add a twin, which has a second validation set.
        neighbours: The number of neighbours, each of which has one sample replaced.
        folds: The number of folds of the validation set. Each adds a copy that never sees it.
        control: Whether to add a control, whose x stays at its start.
        orders: The number of orders in each repeat.
        sampling: Whether batches are drawn with replacement ("uniform") or in "epochs".
        single_level: Whether twins and neighbours change the training set instead.
        hold_out: Whether to hold out test samples if the user's files have none. None does so
            unless there are folds.
        dtype: The floating-point type of the batches.
        device: The device of the batches.
        workers: The number of processes that load and transform a `Dataset`'s items ahead. Results
            do not depend on it.
    """

    stateless = True

    @validate_call(config=STRICT)
    def __init__(
        self,
        source: Annotated[Any, AS_IS],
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
        workers: NonNegativeInt = 0,
    ) -> None:
        self.repeats, self.orders, self.seed, self.split = repeats, orders, seed, split
        self.swap, self.neighbours, self.sampling = swap, neighbours, sampling
        self.perturbed = "train" if single_level else "val"
        #: Where each kind of copy lies within a group.
        self.kinds = Copies(swap, neighbours, folds, control)
        self.copies, self.control = self.kinds.count, control
        source = as_source(source, workers=workers)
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
        if split.augment:
            require_images(self.samples)
        self.pool = Pool(self.samples, dtype, torch.device(device), split.max_norm)
        #: The items of the `Dataset` that the samples come from, if any.
        self.items = items_of(source)
        #: An error message if random transforms would reach validation or test samples.
        self.random_scoring = random_scoring(
            self.made_of or self.samples, None if self.made_of else self.sets
        )
        #: For reading ahead. If it is set, `draw` adds its steps here, under its other arguments.
        self.draw_log: dict[tuple[str, int | None, bool], list[int]] | None = None

        size = self.size(self.perturbed)
        if neighbours > size:
            raise InputError(
                f"stability.neighbours={neighbours}, but each replaces another one of the "
                f"{size} samples of data.n_{self.perturbed}. Ask for at most {size}."
            )
        self.groups = list(product(range(repeats), range(orders)))
        self._repeat = np.repeat(np.arange(repeats), orders)[:, None]
        edited = [perturbation.edited(size, seed, repeat) for repeat in range(repeats)]
        #: The position that each neighbour replaces, (groups, neighbours).
        self.edited = np.repeat(edited, orders, axis=0)
        #: A mask, (groups, neighbours), that a solver may set here. `draw` then marks each
        #: neighbour whose replaced sample has been in a batch.
        self.drawn: np.ndarray | None = None
        self._positions = {
            name: Positions(seed, self.groups, name, self.size(name), sampling)
            for name in ("train", "val")
        }
        self._strata: Strata | None = None
        self._seeds = self.seeds("layers")
        #: The number of folds, and the assignment of the validation rows to them.
        self.folds, self.dealt = folds, None
        if folds:
            by_class = self.num_classes > 0
            self.dealt = Folds(folds, self.sets["val"], by_class, self.pool, seed, self.groups)
        #: How often samples of each set have been asked for.
        self.reads: Counter[str] = Counter()
        self._only_replica: int | None = None
        self._mixed = False

    def __len__(self) -> int:
        return len(self.groups) * self.copies

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one sample's inputs."""
        return tuple(self.samples.inputs.shape[1:])

    @property
    def num_classes(self) -> int:
        """The number of classes, which is 0 if the targets are not classes."""
        return len(self.samples.classes)

    @property
    def num_outputs(self) -> int:
        """The outputs that a model needs: one for each class, or for each entry of a target."""
        return self.num_classes or math.prod(self.samples.targets.shape[1:])

    def size(self, name: str) -> int:
        """Return the number of samples in a set.

        Args:
            name: "train", "val" or "test".
        """
        return int(self.sets[name].rows.shape[1])

    def scored(self, name: str) -> int:
        """Return how many samples of a set an evaluation scores.

        `Samples.scored` may limit the training set to its first samples, which are in random order.
        It does not on a single level, where the gap needs all of them.

        Args:
            name: "train", "val" or "test".
        """
        if name == "train" and self.perturbed != "train" and self.samples.scored:
            return min(self.size(name), self.samples.scored)
        return self.size(name)

    def stratify(self) -> list[str]:
        """Make `draw` cycle through `Samples.groups` in training batches. Return their names."""
        rows = self.sets["train"].rows
        self._strata = Strata(self.samples, rows, self.seed, self.groups, self.sampling)
        return list(self.samples.groups)

    def seeds(self, purpose: str) -> np.ndarray:
        """Return a seed for PyTorch's generator for each group, shaped (groups,).

        Args:
            purpose: What the seeds are for. Each purpose has independent seeds.
        """
        rngs = (generator(self.seed, repeat, purpose, order) for repeat, order in self.groups)
        return np.array([rng.integers(2**31) for rng in rngs])

    def positions(self, name: str, batch_size: int | None, steps: range) -> np.ndarray:
        """Return the positions that these steps draw, shaped (groups, steps · batch_size).

        Args:
            name: "train" or "val".
            batch_size: The samples in each step, or None for the whole set.
            steps: The numbers of consecutive steps.
        """
        if batch_size is None:
            return np.tile(np.arange(self.size(name)), (len(self.groups), len(steps)))
        return self._positions[name].take(steps.start * batch_size, steps.stop * batch_size)

    def draw(
        self, name: str, batch_size: int | None, steps: range, as_training: bool = False
    ) -> Drawn:
        """Return the batches of consecutive steps, joined along the axis of samples.

        Each replica's samples come from its own version of the set. The batch's tensors are shaped
        (replicas, steps · batch_size, ...).

        Args:
            name: "train" or "val".
            batch_size: The samples in each step, or None for the whole set.
            steps: The numbers of the steps. The same step always gives the same batch.
            as_training: Whether validation samples are augmented and transformed as training
                samples are, since the model is to be trained on them.
        """
        if self.draw_log is not None:
            self.draw_log.setdefault((name, batch_size, as_training), []).extend(steps)
        return self.take(name, *self._drawn_positions(name, batch_size, steps), as_training)

    def preview(self, name: str, batch_size: int | None, steps: range, as_training: bool) -> Drawn:
        """Return the rows and seeds that `draw` will give, without recording them as drawn.

        Args:
            name: "train" or "val".
            batch_size: The samples in each step, or None for the whole set.
            steps: The numbers of the steps.
            as_training: As in `draw`.
        """
        positions, first = self._drawn_positions(name, batch_size, steps)
        with self.unrecorded():
            rows = self._rows_at(name, positions, first)[0]
        seeds = self._seeds.repeat(self.copies) + first
        return Drawn(self.pool, rows, seeds, fresh=self._is_transformed(name, as_training))

    def _drawn_positions(self, name: str, size: int | None, steps: range) -> tuple[Array, int]:
        """Return the positions that these steps draw, and the number of samples drawn before."""
        first = steps.start * (size or self.size(name))
        if self._strata and size and name == "train":
            return self._strata.take(first, steps.stop * size), first
        return self.positions(name, size, steps), first

    def _is_transformed(self, name: str, as_training: bool) -> bool:
        """Return whether a set's batches come from the `Dataset`, and not from a plain one."""
        return name == "train" or as_training or self.items is None or self.items.plain is None

    def take(
        self, name: str, positions: np.ndarray, first: int, as_training: bool = False
    ) -> Drawn:
        """Return a batch as `draw` does, but at positions that the caller has chosen.

        Args:
            name: "train" or "val".
            positions: Positions in that set, shaped (groups, samples).
            first: The number of samples drawn before these. It seeds random layers and transforms.
            as_training: As in `draw`.
        """
        rows, targets, positions = self._rows_at(name, positions, first)
        return self._batch(name, rows, targets, positions, len(self), first, as_training)

    def _rows_at(self, name: str, positions: np.ndarray, first: int) -> tuple[Array, Array, Array]:
        """Return the pool's rows and the targets at these positions of a set, and the positions.

        Rows and targets have an entry for each replica if the copies differ in this set, and
        otherwise one for each group.
        """
        sets = [self.sets[each] for each in (name, "ghost", "spare")]
        if name != self.perturbed or self.copies == 1:
            at = self._repeat, positions
            return sets[0].rows[at], sets[0].targets[at], positions
        seen = None if self.dealt is None else self.dealt.seen(positions, first)
        rows = self._for_each_copy([each.rows for each in sets], positions, seen)
        targets = self._for_each_copy([each.targets for each in sets], positions, seen)
        return rows, targets, positions

    def _for_each_copy(
        self, sets: list[np.ndarray], positions: np.ndarray, seen: np.ndarray | None
    ) -> np.ndarray:
        """Return what each replica has at these positions, shaped (replicas, samples, ...).

        Args:
            sets: The rows, or the targets, of the perturbed set, the ghost set and the spare set.
            positions: The original's positions, shaped (groups, samples).
            seen: The positions that the folds get instead, if there are folds.
        """
        original, ghost, spare = sets
        copies = original[self._repeat, positions][:, None].repeat(self.copies, axis=1)
        if self.swap:
            copies[:, self.kinds["twin"]] = ghost[self._repeat, positions][:, None]
        if self.neighbours:
            group, neighbour, column = np.nonzero(positions[:, None] == self.edited[:, :, None])
            fresh = spare[group // self.orders, neighbour]
            copies[:, self.kinds["neighbours"]][group, neighbour, column] = fresh
            if self.drawn is not None:
                self.drawn[group, neighbour] = True
        if seen is not None:
            copies[:, self.kinds["folds"]] = original[self._repeat[..., None], seen]
        return copies.reshape(len(self), *copies.shape[2:])

    @contextmanager
    def as_replica(self, replica: int, mixed: bool = False) -> Iterator[None]:
        """Make the batches within the block hold one replica's samples, with a leading axis of 1.

        Args:
            replica: The replica's index.
            mixed: Give the batches with which the runs of earlier releases began. They have an
                entry for each replica, and only validation batches in a job with copies are this
                replica's.
        """
        self._only_replica, self._mixed = replica, mixed
        try:
            yield
        finally:
            self._only_replica = None

    @contextmanager
    def unrecorded(self) -> Iterator[None]:
        """Leave `drawn` unchanged within the block, for batches that nothing is trained on."""
        drawn, self.drawn = self.drawn, None
        try:
            yield
        finally:
            self.drawn = drawn

    def look_up(self, name: str, positions: np.ndarray | None = None, copies: int = 1) -> Drawn:
        """Return samples of a set as it was split, without a twin's or a neighbour's changes.

        Within `as_replica`, the samples are that replica's own.

        Args:
            name: The name of the set.
            positions: Positions in the set, with a row for each group or for each of its copies.
                The default is the whole set.
            copies: The number of entries that the batch has for each group.
        """
        if positions is None:
            positions = self.positions(name, None, range(1))
        count = len(self.groups) * copies
        if self._only_replica is not None and name == self.perturbed:
            by_group = positions[:: len(positions) // len(self.groups)]
            return self._batch(name, *self._rows_at(name, by_group, 0), count)
        repeat = self._repeat.repeat(len(positions) // len(self.groups), axis=0)
        at, labelled = (repeat, positions), self.sets[name]
        return self._batch(name, labelled.rows[at], labelled.targets[at], positions, count)

    def _batch(
        self,
        name: str,
        rows: np.ndarray,
        targets: np.ndarray,
        positions: np.ndarray,
        count: int,
        first: int | None = None,
        as_training: bool = False,
    ) -> Drawn:
        """Return a batch from the set `name` whose leading axis has `count` entries.

        `first` is the number of samples drawn before these, or None if they are only looked up.
        """
        pool, seeds = self.pool, self._seeds
        self.reads[name] += 1
        if self._only_replica is not None:
            # Each array has an entry for each group or each replica. Take that of this replica.
            arrays = rows, targets, positions, seeds
            selected = [array[[self._only_replica * len(array) // len(self)]] for array in arrays]
            if not self._mixed:
                rows, targets, positions, seeds = selected
                count = 1
            elif name == "val" and self.copies > 1:
                rows, targets, positions = selected[:3]

        def repeated(array: np.ndarray) -> np.ndarray:
            return array.repeat(count // len(array), axis=0)

        def tensor(array: np.ndarray, dtype: torch.dtype) -> Tensor:
            return upload(torch.from_numpy(repeated(array)), pool.device, dtype)

        integer_targets = self.num_classes or (targets.dtype.kind != "f" and targets.ndim > 2)
        labels = {
            "targets": tensor(targets, torch.int64 if integer_targets else pool.dtype),
            "positions": tensor(positions, torch.int64),
        }
        seeds, crop_seeds = repeated(seeds) + (first or 0), None
        if self.split.augment and first is not None and (name == "train" or as_training):
            crop_seeds = seeds[:: count // len(rows), None] + np.arange(rows.shape[1])
        fresh = first is not None and self._is_transformed(name, as_training)
        uncounted = np.ones(positions.shape[1], dtype=bool)
        return Drawn(pool, rows, seeds, labels, fresh, crop_seeds, uncounted)

    def wrong_labels(self) -> np.ndarray:
        """Return a mask of the training labels that were planted wrong, (repeats, samples)."""
        train = self.sets["train"]
        differ = train.targets != self.samples.targets[train.rows]
        return np.asarray(differ.any(axis=tuple(range(2, differ.ndim))))

    def fingerprint(self) -> str:
        """Return a hash of the samples, which tells whether a stored run had the same data."""
        digest = hashlib.sha256()
        for samples in filter(None, (self.samples, self.made_of)):
            for array in (samples.inputs, samples.targets, samples.roles, *samples.fields.values()):
                if known_digest := getattr(array, "digest", None):
                    digest.update(known_digest)
                elif array is not None and 0 not in array.shape:
                    for piece in pieces(array):
                        digest.update(np.ascontiguousarray(piece).data)
        return digest.hexdigest()[:16]
