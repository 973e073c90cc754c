"""Cross-validation folds of the validation set.

For each fold, one replica trains without ever seeing the fold's rows, and is scored on them.
"""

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

# The number of rows that are read at a time.
CHUNK = 500


class Folds:
    """The assignment of each repeat's validation rows to folds.

    Equal rows stay in one fold, and so do the rows of one document.

    Args:
        count: The number of folds.
        val: The validation set of every repeat.
        by_class: Whether to stratify the folds by class.
        pool: The samples that the rows of `val` refer to.
        seed: The job's seed.
        groups: The (repeat, order) of each group of replicas.
    """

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
        units = _unit_numbers(pool, distinct)[np.searchsorted(distinct, val.rows)]
        classes = val.targets if by_class else np.zeros(val.rows.shape, int)
        by_repeat = [
            _assign_folds(count, units[r], classes[r], generator(seed, r, "folds"))
            for r in range(len(units))
        ]
        repeats = [repeat for repeat, _ in groups]
        #: The fold of each position in the validation set, (groups, positions).
        self.of = np.stack(by_repeat)[repeats]
        left_out = self.of[:, None] == np.arange(count)[:, None]
        # For each group and fold: all positions, with those outside the fold first, and how many
        # lie outside.
        self._kept = left_out.argsort(axis=2, kind="stable")
        self._sizes = (~left_out).sum(axis=2, keepdims=True)
        self._random_integers = Positions(seed, groups, "stand-ins", 2**31, "uniform")

    def seen(self, positions: np.ndarray, first: int) -> np.ndarray:
        """Return the positions that each fold's replica trains on, shaped (groups, folds, samples).

        A position in the replica's own fold is replaced by a random position outside that fold.

        Args:
            positions: The positions that the original draws, shaped (groups, samples).
            first: The number of samples that were drawn before these.
        """
        integers = self._random_integers.take(first, first + positions.shape[1])[:, None]
        stand_ins = np.take_along_axis(self._kept, integers % self._sizes, axis=2)
        folds = np.take_along_axis(self.of, positions, axis=1)[:, None]
        is_held_out = folds == np.arange(self._kept.shape[1])[:, None]
        return np.where(is_held_out, stand_ins, positions[:, None])


def _unit_numbers(pool: Pool, rows: np.ndarray) -> np.ndarray:
    """Number the rows such that equal rows, and the rows of one document, get the same number.

    Equal windows of tokens are common, as are equal rows of a table of categories. They would tie
    all documents together, so for such data the documents alone decide.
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
    # A graph has a node for each distinct input and each document, and each row is an edge.
    edges = np.ones(len(rows)), (inputs, len(rows) + documents.ravel())
    _, components = connected_components(coo_matrix(edges, (2 * len(rows),) * 2), directed=False)
    return np.asarray(components[inputs])


def _assign_folds(
    count: int, units: np.ndarray, classes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the fold of each row. Rows with the same number in `units` get the same fold.

    The units are taken from the largest to the smallest, and class by class within one size. Each
    goes to the fold that has the fewest rows so far.
    """
    _, first, unit_of, sizes = np.unique(
        units, return_index=True, return_inverse=True, return_counts=True
    )
    if len(sizes) < count:
        raise InputError(
            f"folds={count} needs at least {count} validation rows that differ, and are of "
            f"different documents. There are {len(sizes)}: lower folds, or add such rows."
        )
    order = np.lexsort((rng.random(len(units))[first], classes[first], -sizes))
    fold_of = np.empty(len(sizes), int)
    heap = [(0, fold) for fold in range(count)]
    for unit in order:
        size, smallest_fold = heap[0]
        fold_of[unit] = smallest_fold
        heapq.heapreplace(heap, (size + int(sizes[unit]), smallest_fold))
    return np.asarray(fold_of[unit_of])
