"""The labelled samples that cleaning may learn from, and their folds."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bistable import Replicas, Role, Split


def _first_of(names: np.ndarray) -> np.ndarray:
    """Return for each position the first one that has the same name."""
    _, first, which = np.unique(names, return_index=True, return_inverse=True)
    return np.asarray(first[which])


@dataclass(frozen=True)
class Known:
    """The samples that cleaning may learn from: first the training rows, then the trusted ones.

    Every attribute is an array with an entry for each sample. Indexing selects samples.

    Args:
        rows: The samples' rows in the data.
        labels: Their labels as given, wrong ones included.
        trusted: Marks the labels that are known to be right.
        planted: Marks the labels that were made wrong on purpose. Only the oracle and the scoring
            of the methods may read it.
        origin: A number that duplicates have in common. They are always held out together.
        document: The same for rows that the user has said belong together, or None.
    """

    rows: np.ndarray
    labels: np.ndarray
    trusted: np.ndarray
    planted: np.ndarray
    origin: np.ndarray
    document: np.ndarray | None = None

    @classmethod
    def of(cls, data: Replicas, repeat: int) -> Self:
        """Return the training and trusted samples of one `repeat`."""
        names = ["train"] if data.samples.nothing_trusted else ["train", "val"]
        sets = [data.sets[name] for name in names]
        rows = np.concatenate([each.rows[repeat] for each in sets])
        labels = np.concatenate([each.targets[repeat] for each in sets])
        trusted = np.arange(len(rows)) >= data.size("train")
        documents = np.asarray(data.samples.fields.get("document", ()))
        is_named = documents.shape == (len(data.samples.targets),) and not data.samples.copies_only
        document = documents[rows] if is_named else None
        return cls(rows, labels, trusted, labels != data.samples.targets[rows], rows, document)

    def __getitem__(self, kept: np.ndarray) -> Self:
        return type(self)(*(values[kept] for values in vars(self).values() if values is not None))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def originals(self) -> np.ndarray:
        """For each sample, the position of the first of its duplicates, which may be itself."""
        return _first_of(self.origin)

    @property
    def units(self) -> np.ndarray:
        """For each sample, the position of the first one that it is always held out with."""
        return self.originals if self.document is None else _first_of(self.document)

    @property
    def portions(self) -> np.ndarray:
        """Each label's weight: 1 over the number of its duplicates that are equally trusted."""
        group = 2 * self.originals + self.trusted
        return np.asarray(1 / np.bincount(group)[group])

    def folds(self, among: np.ndarray, count: int = 3) -> list[np.ndarray]:
        """Return up to `count` masks that split the samples `among` into stratified folds.

        Duplicates and documents stay whole. The samples are in random order, so none is shuffled
        here.
        """
        units = self.units
        chosen = np.unique(units[among])
        by_class = chosen[np.argsort(self.labels[chosen], kind="stable")]
        fold = np.full(len(self), -1)
        fold[by_class] = np.arange(len(by_class)) % count
        return [fold[units] == number for number in range(fold.max() + 1)]

    def replica(self, like: Replicas, seed: int) -> Replicas:
        """Return a single replica with only these samples, and otherwise the settings of `like`."""
        roles, targets = np.full(len(like.samples.targets), -1), like.samples.targets.clip(0)
        roles[self.rows] = np.where(self.trusted, Role.TRUSTED, Role.TRAIN)
        targets[self.rows] = self.labels
        return Replicas(
            replace(like.samples, targets=targets, roles=roles),
            Split(max_norm=like.split.max_norm),
            seed=seed,
            sampling=like.sampling,
            hold_out=False,
            dtype=like.pool.dtype,
            device=like.pool.device,
        )
