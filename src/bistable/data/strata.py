"""Training batches that hold every group of samples, however small it is."""

from collections.abc import Sequence

import numpy as np

from bistable.core.errors import InputError
from bistable.core.randomness import Positions
from bistable.core.settings import Sampling
from bistable.data.samples import Samples

# Each has a column in the metrics, and a sample in every batch.
MOST_GROUPS = 256


class Strata:
    """Like `Positions`, but entry i is that of a sample whose `group` is i modulo their number.

    Args:
        rows: Each repeat's training set.
        draws: The (repeat, order) of each sequence.
    """

    def __init__(
        self,
        samples: Samples,
        rows: np.ndarray,
        seed: int,
        draws: Sequence[tuple[int, int]],
        sampling: Sampling,
    ) -> None:
        _check(samples)
        self.count, of = len(samples.groups), samples.fields["group"][rows]
        sizes = np.stack([np.bincount(each, minlength=self.count) for each in of])
        for _, group in np.argwhere(sizes == 0):
            raise InputError(
                f"A training set has no sample of the group {samples.groups[group]!r}. Add "
                "samples of it, leave it out, or raise data.n_train."
            )
        self._repeat = np.array([repeat for repeat, _ in draws])[:, None]
        self._sorted = of.argsort(axis=1, kind="stable")
        self._sizes, self._starts = sizes, sizes.cumsum(axis=1) - sizes
        self._luck = Positions(seed, draws, "train by group", 2**53, "uniform")
        self._epochs = [
            [Positions(seed, [draw], f"train {g}", n, sampling) for g, n in enumerate(own)]
            for draw, own in zip(draws, sizes[self._repeat[:, 0]].tolist(), strict=True)
            if sampling == "epochs"
        ]

    def take(self, start: int, stop: int) -> np.ndarray:
        turns, groups = np.divmod(np.arange(start, stop), self.count)
        within = self._luck.take(start, stop) % self._sizes[self._repeat, groups]
        for sequence, own in zip(within, self._epochs, strict=False):
            for i in range(min(self.count, stop - start)):
                place = sequence[i :: self.count]
                place[:] = own[groups[i]].take(turns[i], turns[i] + len(place))[0]
        return np.asarray(self._sorted[self._repeat, self._starts[self._repeat, groups] + within])


def _check(samples: Samples) -> None:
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
    """Refuse too many sources. Readers call it as soon as they have met so many."""
    if count > MOST_GROUPS:
        raise InputError(
            f"The training samples are of {count:,} sources or more, and the limit is "
            f"{MOST_GROUPS}. Merge some, as by a sub-folder for each source, or check data.group."
        )
