"""Choosing samples by their class: only some classes, or a given number of each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bistable.core.errors import InputError, did_you_mean
from bistable.data.samples import SampleGenerator, Samples

# A population is asked for twice as many samples this often, until it gives enough of each class.
MOST_DOUBLINGS = 10
# A message lists at most this many classes.
LISTED = 20


def only_classes(samples: Samples, wanted: Sequence[str]) -> Samples:
    """Return the samples with the `wanted` classes alone, numbered in that order.

    The other samples get the target −1, and no set takes them. They keep their rows, so that inputs
    on disk or in a `Dataset` need no copy.
    """
    names = [str(name) for name in samples.classes]
    chosen = [_class_number(entry, names) for entry in wanted]
    if len(chosen) < 2 or len(set(chosen)) < len(chosen):
        raise InputError(
            f"data.classes is [{','.join(wanted)}]. Name at least two classes, and each only once."
        )
    new_numbers = np.full(len(names), -1)
    new_numbers[chosen] = np.arange(len(chosen))
    targets, classes = new_numbers[samples.targets.astype(int)], [names[c] for c in chosen]
    note = f"Only the {np.sum(targets >= 0):,} samples of {_listed(classes)} are used."
    return replace(samples, targets=targets, classes=classes, notes=[*samples.notes, note])


def _class_number(entry: str, names: list[str]) -> int:
    """Return the number of the class that `entry` stands for.

    A number counts the classes from 0, unless some class has a number as its name.
    """
    if entry in names:
        return names.index(entry)
    if entry.isdecimal() and int(entry) < len(names) and not any(map(str.isdecimal, names)):
        return int(entry)
    raise InputError(
        f"data.classes names {entry!r}, which is not among the {len(names)} classes "
        f"({_listed(names)}).{did_you_mean(entry, names)}"
    )


def _listed(names: Sequence[str]) -> str:
    return ", ".join([*names[:LISTED], "..."] if len(names) > LISTED else names)


def class_counts(labels: np.ndarray, classes: int) -> np.ndarray:
    """Return how often each class occurs among the labels, shaped (classes,)."""
    return np.bincount(labels.astype(int), minlength=classes)


def matching(wanted: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """Return a distinct position in `labels` for each `wanted` label, or None if there are too few.

    The positions of each class are handed out from first to last.
    """
    positions = np.empty(len(wanted), int)
    for label, count in zip(*np.unique(wanted, return_counts=True), strict=True):
        first = np.flatnonzero(labels == label)[:count]
        if len(first) < count:
            return None
        positions[wanted == label] = first
    return positions


def generate_matching(
    wanted: np.ndarray, generate: SampleGenerator, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the inputs and the targets of fresh samples that have the `wanted` labels."""
    for doubling in range(MOST_DOUBLINGS + 1):
        inputs, labels = generate(len(wanted) * 2**doubling, rng)
        if (positions := matching(wanted, labels)) is not None:
            return inputs[positions], labels[positions]
    raise InputError(
        f"Even {len(labels):,} samples of this source have too few of some class for a set of "
        f"{len(wanted):,}. Set data.balanced=false and data.imbalance=1."
    )
