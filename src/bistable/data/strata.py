"""Stratified training batches, which hold every group of samples, however small it is."""

from collections.abc import Sequence

import numpy as np

from bistable.core.errors import InputError
from bistable.core.randomness import Positions
from bistable.core.settings import Sampling
from bistable.data.samples import Samples

# The limit is there because each group has a column in the metrics, and a sample in every batch.
MOST_GROUPS = 256


class Strata:
    """Sequences of training positions that cycle through the groups of the samples.

    Entry i of a sequence is the position of a sample whose `group` is i modulo the number of
    groups.

    Args:
        samples: The pool, with a field `group`.
        rows: Each repeat's training set, shaped (repeats, size).
        seed: The job's seed.
        sequences: The (repeat, order) of each sequence.
        sampling: How the samples within a group are drawn.
    """

    def __init__(
        self,
        samples: Samples,
        rows: np.ndarray,
        seed: int,
        sequences: Sequence[tuple[int, int]],
        sampling: Sampling,
    ) -> None:
        _check_groups(samples)
        self.count, group_of = len(samples.groups), samples.fields["group"][rows]
        sizes = np.stack([np.bincount(each, minlength=self.count) for each in group_of])
        if (sizes == 0).any():
            _, group = np.argwhere(sizes == 0)[0]
            raise InputError(
                f"A training set has no sample of the group {samples.groups[group]!r}. Add "
                "samples of it, leave it out, or raise data.n_train."
            )
        self._repeat = np.array([repeat for repeat, _ in sequences])[:, None]
        self._sorted = group_of.argsort(axis=1, kind="stable")
        self._sizes, self._starts = sizes, sizes.cumsum(axis=1) - sizes
        self._random_integers = Positions(seed, sequences, "train by group", 2**53, "uniform")
        # For sampling by epochs, each sequence has a permutation of its own for each group.
        self._epochs = [
            [Positions(seed, [key], f"train {g}", n, sampling) for g, n in enumerate(counts)]
            for key, counts in zip(sequences, sizes[self._repeat[:, 0]].tolist(), strict=True)
            if sampling == "epochs"
        ]

    def take(self, start: int, stop: int) -> np.ndarray:
        """Return the entries from `start` to `stop` of each sequence, as (sequences, samples)."""
        turns, groups = np.divmod(np.arange(start, stop), self.count)
        within = self._random_integers.take(start, stop) % self._sizes[self._repeat, groups]
        for sequence, by_group in zip(within, self._epochs, strict=False):
            for i in range(min(self.count, stop - start)):
                of_group = sequence[i :: self.count]
                of_group[:] = by_group[groups[i]].take(turns[i], turns[i] + len(of_group))[0]
        return np.asarray(self._sorted[self._repeat, self._starts[self._repeat, groups] + within])


def _check_groups(samples: Samples) -> None:
    """Raise InputError unless the samples are in at least two groups, and not in too many."""
    names = samples.groups
    if "group" not in samples.fields:
        raise InputError(
            "This problem needs samples in groups, such as sources, and these have none. Name a "
            "table's column with data.group=COLUMN, use data=corpus, or give a Dataset's items "
            "an entry `group`."
        )
    if len(names) == 1:
        raise InputError(
            f"All training samples are of one source, {names[0]!r}, so there is nothing to weigh. "
            "Add a second source, or check data.group."
        )
    check_source_count(len(names))


def check_source_count(count: int) -> None:
    """Raise InputError for too many sources. A reader calls this early, before it has read all."""
    if count > MOST_GROUPS:
        raise InputError(
            f"The training samples are of {count:,} sources or more, and the limit is "
            f"{MOST_GROUPS}. Merge some, as by a sub-folder for each source, or check data.group."
        )
