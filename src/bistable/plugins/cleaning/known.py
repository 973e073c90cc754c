"""The labelled samples that cleaning may learn from, and their folds."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bistable.core.settings import Split
from bistable.data.replicas import Replicas
from bistable.data.samples import Role


def _first_of(names: np.ndarray) -> np.ndarray:
    """Return for each position the first one that has the same name."""
    _, first, which = np.unique(names, return_index=True, return_inverse=True)
    return np.asarray(first[which])


@dataclass(frozen=True)
class Known:
    """Rows of the pool with their labels as given. The training rows come before the trusted.

    `planted` marks the labels that were made wrong on purpose. Only the oracle may read it.
    Samples with the same `origin` are copies of each other, and are always held out together.
    So are those of one `document`, if the user has said which rows belong together.
    """

    rows: np.ndarray
    labels: np.ndarray
    trusted: np.ndarray
    planted: np.ndarray
    origin: np.ndarray
    document: np.ndarray | None = None

    @classmethod
    def of(cls, data: Replicas, repeat: int) -> Self:
        sets = [
            data.sets[name] for name in ("train", "val")[: 1 if data.samples.nothing_trusted else 2]
        ]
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
        """For each sample, the position of the first one that it is a copy of, or its own."""
        return _first_of(self.origin)

    @property
    def units(self) -> np.ndarray:
        """For each sample, the position of the first one that it is always held out with."""
        return self.originals if self.document is None else _first_of(self.document)

    @property
    def portions(self) -> np.ndarray:
        """What each label counts for: copies share the weight of one."""
        group = 2 * self.originals + self.trusted
        return np.asarray(1 / np.bincount(group)[group])

    def folds(self, among: np.ndarray, count: int = 3) -> list[np.ndarray]:
        """Return masks that share out each class of these samples evenly, in whole `units`.

        The samples' order is random.
        """
        units = self.units
        chosen = np.unique(units[among])
        by_class = chosen[np.argsort(self.labels[chosen], kind="stable")]
        fold = np.full(len(self), -1)
        fold[by_class] = np.arange(len(by_class)) % count
        return [fold[units] == number for number in range(fold.max() + 1)]

    def replica(self, like: Replicas, seed: int) -> Replicas:
        """The data of a solver that sees these samples and no others."""
        roles, targets = np.full(len(like.samples.targets), -1), like.samples.targets.copy()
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
