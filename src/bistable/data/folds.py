"""Folds of the validation set. Each has a copy of the run that never meets its rows."""

import hashlib
import heapq
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from bistable.core.errors import InputError
from bistable.core.randomness import Positions, generator
from bistable.data.pool import Pool
from bistable.data.splits import Labelled

# Rows read at a time.
CHUNK = 500


class Folds:
    """Deals each repeat's validation rows to `count` folds: by class, and like rows together."""

    def __init__(
        self,
        count: int,
        val: Labelled,
        by_class: bool,
        pool: Pool,
        seed: int,
        groups: Sequence[tuple[int, int]],
    ) -> None:
        if count == 1:
            raise InputError("folds=1 would leave out every row. Take at least 2, or 0 for none.")
        distinct = np.unique(val.rows)
        units = _units(pool, distinct)[np.searchsorted(distinct, val.rows)]
        classes = val.targets if by_class else np.zeros(val.rows.shape, int)
        dealt = [
            _deal(count, units[r], classes[r], generator(seed, r, "folds"))
            for r in range(len(units))
        ]
        repeats = [repeat for repeat, _ in groups]
        #: The fold of each position in the validation set, (groups, positions).
        self.of = np.stack(dealt)[repeats]
        left_out = self.of[:, None] == np.arange(count)[:, None]
        self._kept = left_out.argsort(axis=2, kind="stable")
        self._sizes = (~left_out).sum(axis=2, keepdims=True)
        self._luck = Positions(seed, groups, "stand-ins", 2**31, "uniform")

    def seen(self, positions: np.ndarray, first: int) -> np.ndarray:
        """What each fold's copy gets at these positions, (groups, folds, samples).

        A random kept row stands in for one of its own fold. `first` counts the earlier draws.
        """
        luck = self._luck.take(first, first + positions.shape[1])[:, None]
        stand_ins = np.take_along_axis(self._kept, luck % self._sizes, axis=2)
        folds = np.take_along_axis(self.of, positions, axis=1)[:, None]
        own = folds == np.arange(self._kept.shape[1])[:, None]
        return np.where(own, stand_ins, positions[:, None])


def _units(pool: Pool, rows: np.ndarray) -> np.ndarray:
    """Return one number for the rows that belong together: equal ones, and a document's.

    Equal windows of tokens are common, as are equal rows of a table of categories. They would tie
    all documents together, so there the documents alone decide.
    """
    if "document" in pool.fields and (pool.documents_suffice or not pool.features):
        return np.asarray(pool.fields["document"][rows]).ravel()
    digests = [
        hashlib.blake2b((sample + 0).tobytes(), digest_size=16).hexdigest()  # −0.0 is 0.0
        for start in range(0, len(rows), CHUNK)
        for sample in pool.gather(rows[start : start + CHUNK]).cpu().numpy()
    ]
    _, inputs = np.unique(digests, return_inverse=True)
    if "document" not in pool.fields:
        return inputs
    _, documents = np.unique(np.asarray(pool.fields["document"][rows]), return_inverse=True)
    links = np.ones(len(rows)), (inputs, len(rows) + documents.ravel())
    _, parts = connected_components(coo_matrix(links, (2 * len(rows),) * 2), directed=False)
    return np.asarray(parts[inputs])


def _deal(
    count: int, units: np.ndarray, classes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The largest unit first and class by class, each to the smallest fold so far."""
    _, first, unit_of, sizes = np.unique(units, True, True, True)
    if len(sizes) < count:
        raise InputError(
            f"folds={count} needs at least {count} validation rows that differ, and are of "
            f"different documents. There are {len(sizes)}: lower folds, or add such rows."
        )
    order = np.lexsort((rng.random(len(units))[first], classes[first], -sizes))
    fold_of, folds = np.empty(len(sizes), int), [(0, fold) for fold in range(count)]
    for unit in order:
        size, fold_of[unit] = folds[0]
        heapq.heapreplace(folds, (size + int(sizes[unit]), folds[0][1]))
    return np.asarray(fold_of[unit_of])
