"""Planting faults in a set on purpose: wrong labels, outliers and class imbalance."""

from collections.abc import Sequence

import numpy as np

from bistable.core.errors import InputError, did_you_mean
from bistable.core.settings import Split

# How far an outlier is moved, in standard deviations of the targets.
NEAREST, FARTHEST = 3, 6


def corrupt(
    labels: np.ndarray, classes: Sequence[str], split: Split, rng: np.random.Generator, iid: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels with the fraction `split.noise` redrawn, as `split.noise_kind` says.

    Also return a mask of the redrawn ones. Under uniform noise, some of those are right by chance.
    """
    uniform, choice = rng.random((len(labels), 2)).T
    count = len(classes)
    match split.noise_kind:
        case "uniform":
            redrawn = (choice * count).astype(int)
        case "other":
            redrawn = (labels + 1 + (choice * (count - 1)).astype(int)) % count
        case "pairs":
            redrawn = _partners(classes, split.pairs)[labels]
    selected = _selected(uniform, split.noise, iid)
    if split.noise_kind == "pairs":  # a class without a partner is left alone
        selected &= redrawn != labels
    return np.where(selected, redrawn, labels), selected


def displace(
    targets: np.ndarray, std: np.ndarray, split: Split, rng: np.random.Generator, iid: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the targets with the fraction `split.noise` moved far up or down, and a mask of those.

    `std` is the standard deviation of each entry of a target.
    """
    uniform = rng.random((len(targets), 1 + std.size))
    signed = (2 * uniform[:, 1:] - 1).reshape(targets.shape)
    move = np.copysign(NEAREST + (FARTHEST - NEAREST) * np.abs(signed), signed) * std
    selected = _selected(uniform[:, 0], split.noise, iid)
    move[~selected] = 0
    return np.asarray(targets + move, targets.dtype), selected


def _selected(uniform: np.ndarray, fraction: float, iid: bool) -> np.ndarray:
    """Return a mask that selects `fraction` of the samples, given a uniform number for each.

    The count is exact, unless `iid` asks to decide for each sample independently. An estimate that
    exchanges samples between sets needs that.
    """
    if iid:
        return uniform < fraction
    ranks = uniform.argsort().argsort()
    return ranks < round(fraction * len(uniform))


def _partners(classes: Sequence[str], pairs: list[tuple[str, str]] | None) -> np.ndarray:
    """Return the class that each class is flipped to. Without `pairs`, that is the next class."""
    partners = np.arange(len(classes))
    if pairs is None:
        return np.roll(partners, -1)
    for pair in pairs:
        for name in pair:
            if name not in classes:
                raise InputError(
                    f"data.pairs names {name!r}, which is not among the classes "
                    f"({', '.join(classes)}).{did_you_mean(name, classes)}"
                )
        partners[classes.index(pair[0])] = classes.index(pair[1])
    return partners


def thin(labels: np.ndarray, classes: int, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """Return the positions to keep so that the class sizes fall geometrically, by `ratio` in all.

    The number of positions does not depend on the labels, so that all repeats keep equally many.
    Only `Split.thin_after_split` thins in this way. `long_tail.py` gives each class an exact size.
    """
    keep = ratio ** -np.linspace(0, 1, classes)
    count = max(1, round(len(labels) * keep.mean()))
    return np.sort(np.argsort(rng.random(len(labels)) / keep[labels])[:count])
