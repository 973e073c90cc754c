"""A classifier's errors by class: the balanced error, each class's recall, and mere guessing."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bistable.data.replicas import Replicas
from bistable.data.samples import Role
from bistable.measurements.metrics import SETS
from bistable.measurements.rows import Mean, Refitted

# Classes are imbalanced if the largest has at least this many times the samples of the smallest.
IMBALANCED_FROM = 2
# A model guesses if its accuracy is at most this many times that of always naming one class.
GUESSING_UP_TO = 1.05

#: For each set, the number of samples and of wrong answers in each class, (2, repeats, classes).
ClassCounts = dict[str, Tensor]


def is_imbalanced(data: Replicas) -> bool:
    """Return whether the classes differ much in size, in all data or in the training set."""
    if not data.num_classes:
        return False
    samples, ratios = data.samples, [data.split.imbalance]
    for rows in (samples.usable, samples.rows_with(Role.TRAIN)):
        sizes = np.unique(samples.targets[rows], return_counts=True)[1]
        ratios.append(sizes.max() / sizes.min())
    return bool(max(ratios) >= IMBALANCED_FROM)


def _labels(data: Replicas, name: str) -> Tensor:
    """Return the labels of those samples of a set that are scored, shaped (groups, samples)."""
    labels = data.sets[name].targets[:, : data.scored(name)]
    return torch.from_numpy(labels.repeat(data.orders, axis=0)).long()


def _counts(data: Replicas, labels: Tensor, errors: Tensor) -> Tensor:
    """Return the number of samples and of wrong answers in each class, (2, groups, classes)."""
    zeros = errors.new_zeros(len(labels), data.num_classes)
    return torch.stack([zeros.scatter_add(1, labels, v) for v in (torch.ones_like(errors), errors)])


def balanced_error(data: Replicas, name: str, errors: Tensor) -> Mean:
    """Return the mean of the classes' errors, over the classes that the set `name` has.

    `errors` has each sample's, shaped (groups, samples). A class's error is a ratio of two counts,
    so the rows' scores are linearised by the delta method: a row counts by its deviation from its
    class's error, and the more the rarer its class is.
    """
    labels = _labels(data, name)
    sizes, wrong = _counts(data, labels, errors)
    present, by_class = (sizes > 0).sum(dim=1, keepdim=True), wrong / sizes.clamp(min=1)
    value = by_class.sum(dim=1, keepdim=True) / present
    # √(n(n − 1)) stands in for a class's size n, so that its variance is unbiased.
    weights = labels.shape[1] / present.double() / (sizes * (sizes - 1)).clamp(min=1).sqrt()
    deviations = (errors - by_class.gather(1, labels)) * weights.gather(1, labels)
    return Mean(value[:, 0], ((1.0, name, value + deviations),))


def class_counts(data: Replicas, means: Mapping[str, Mean | Refitted]) -> ClassCounts:
    """Return the counts behind each of an evaluation's errors, from the rows' scores they keep."""
    counts = {}
    for on in SETS:
        error = means.get(f"{on}_error")
        if data.num_classes and isinstance(error, Mean) and error.terms:
            parts = [_counts(data, _labels(data, name), rows) for _, name, rows in error.terms]
            by_group = torch.stack(parts).sum(dim=0)
            counts[on] = by_group.unflatten(1, (data.repeats, data.orders)).mean(dim=2)
    return counts


def recall_table(data: Replicas, counts: ClassCounts) -> pd.DataFrame:
    """Return the rows of `recalls.csv`: one for each set, repeat and class that has samples."""
    names, tables = np.array([str(name) for name in data.samples.classes]), []
    for on, both in counts.items():
        sizes, wrong = both.cpu().numpy()
        at = repeat, label = np.nonzero(sizes)
        columns = {"set": on, "repeat": repeat, "class": names[label]}
        columns |= {"samples": sizes[at].astype(int), "recall": 1 - wrong[at] / sizes[at]}
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables) if tables else pd.DataFrame()


def guesses(counts: ClassCounts, healthy: np.ndarray) -> bool:
    """Return whether the `healthy` repeats do about as well as always naming the largest class.

    Both their accuracy and their balanced accuracy must be that low. They are judged on held-out
    or validation samples, and on the test set only if those never have two classes.
    """
    for on in ("heldout", "val", "test"):
        if on not in counts:
            continue
        both = counts[on].cpu().numpy()
        sizes, wrong = both[:, healthy & ((both[0] > 0).sum(axis=1) > 1)]
        if len(sizes):
            right = sizes - wrong
            # The guess gets the largest class right, so its recalls sum to 1.
            plain = right.sum() / sizes.max(axis=1).sum()
            balanced = (right / np.maximum(sizes, 1)).sum(axis=1).mean()
            return bool(max(plain, balanced) <= GUESSING_UP_TO)
    return False
