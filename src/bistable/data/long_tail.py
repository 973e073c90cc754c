"""Training sets with the exponential long tail of Cui et al. (2019).

If the first of C classes has n samples, then class c has ⌊n · imbalance^(−c / (C − 1))⌋.
"""

from collections.abc import Sequence

import numpy as np

from bistable.core.errors import InputError
from bistable.core.settings import Split
from bistable.data.classes import class_counts, matching
from bistable.data.samples import Samples

# Keeps a size that is a whole number from being rounded down for a floating-point error.
TOLERANCE = 1e-9
# A random subset practically never has fewer of a class than this many standard deviations below
# the expected number.
DEVIATIONS = 4


def has_long_tail(split: Split) -> bool:
    """Return whether the training set is drawn class by class."""
    return split.imbalance > 1 and not split.thin_after_split


def long_tail(
    samples: Samples, rows: np.ndarray, counts: np.ndarray, split: Split, rng: np.random.Generator
) -> np.ndarray:
    """Return a long-tailed training set from among `rows`, in random order.

    Args:
        samples: The pool.
        rows: The rows that the other sets have left, shuffled.
        counts: How many rows of each class are left in every repeat. The largest possible size
            follows from these, so that it is the same in all repeats.
        split: Has the imbalance, and the size unless that is to be the largest.
        rng: Decides the order.
    """
    profile = _profile(len(samples.classes), split.imbalance)
    scarcest = int(np.argmin(counts / profile))
    largest = _sizes(counts[scarcest] / profile[scarcest], profile)
    name = samples.classes[scarcest]
    shortage = (
        f"Only {counts[scarcest]} samples of the class {name!r} are sure to be left for training"
    )
    if not largest.all():
        raise InputError(
            f"{shortage}, so with data.imbalance={split.imbalance:g} the last class would have "
            "none. Lower data.imbalance, or put the common classes first in data.classes."
        )
    size = split.n_train or int(largest.sum())
    if size > largest.sum():
        raise InputError(
            f"{shortage}, so with data.imbalance={split.imbalance:g} the largest training set has "
            f"{largest.sum()} samples. Lower data.n_train={size} to that, or set it to null."
        )
    wanted = tail_labels(size, samples.classes, split.imbalance, rng)
    if (positions := matching(wanted, samples.targets[rows])) is None:
        raise InputError(
            f"In one repeat, the other sets leave too few samples of some class for {size} "
            "training samples. Set a lower data.n_train."
        )
    return np.asarray(rows[positions])


def tail_labels(
    size: int, classes: Sequence[str], imbalance: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the labels of a long-tailed set of `size` samples, in random order."""
    profile = _profile(len(classes), imbalance)
    if size < (smallest := _sizes(imbalance, profile).sum()):
        raise InputError(
            f"With data.imbalance={imbalance:g}, {size} training samples would have none of the "
            f"class {classes[-1]!r}. Raise data.n_train to {smallest}, or lower data.imbalance."
        )
    # Class c gets its j-th sample when n reaches j / profile[c]. Let n grow until there are enough.
    enough = _sizes((size + len(classes)) / profile.sum(), profile)
    labels = np.repeat(np.arange(len(classes)), enough)
    thresholds = np.concatenate([np.arange(1, count + 1) for count in enough]) / profile[labels]
    return rng.permutation(labels[np.argsort(thresholds, kind="stable")[:size]])


def sure_counts(labels: np.ndarray, classes: int, size: int) -> np.ndarray:
    """Return how many of each class a random subset of `size` of these labels is sure to have."""
    counts, total = class_counts(labels, classes), len(labels)
    fractions = counts / total
    variance = size * fractions * (1 - fractions) * (total - size) / max(total - 1, 1)
    likely = np.floor(size * fractions - DEVIATIONS * np.sqrt(variance))
    return np.asarray(np.maximum(likely, counts - (total - size)).clip(0), int)


def _profile(classes: int, imbalance: float) -> np.ndarray:
    """Return the size of each class relative to that of the first."""
    return np.asarray(imbalance ** -np.linspace(0, 1, classes))


def _sizes(first: float, profile: np.ndarray) -> np.ndarray:
    """Return the size of each class, if the first has `first` samples."""
    return np.asarray(np.floor(first * profile + TOLERANCE), int)
