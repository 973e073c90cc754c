"""Find the rows of one set that stand in another with fewer digits."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.special import bdtrc

# Neighbours are sought in so many columns, and then compared in all.
KEY_COLUMNS, NEIGHBOURS = 8, 4
# The most rows and values of a set from which its columns are judged.
SAMPLED_ROWS, SAMPLED_VALUES = 1000, 2**20
# Matches count if independent rows give them with less than this chance.
LEVEL = 1e-3


def rounded_copies(inputs: Any, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Return those of our rows that equal one of theirs once the finer of the two is rounded.

    Two rows match if no value differs by more than half of its last digit. With few columns and
    few digits, separate samples match too. So matches count only if rows of one set hardly ever
    lie that close to each other.

    Args:
        inputs: Each row's numbers as the user wrote them, before any standardising.
        ours: The places of one set's distinct rows, less those that the other set has exactly.
        theirs: The places of the other set's distinct rows.
    """
    if min(len(ours), len(theirs)) < 1 or max(len(ours), len(theirs)) < 2 * NEIGHBOURS:
        return ours[:0]
    sample = np.concatenate([_read(inputs, _sampled(inputs, rows)) for rows in (ours, theirs)])
    if not (sample % 1).any():
        return ours[:0]
    fewer, more = sorted([ours, theirs], key=len)
    search = _Search(inputs, more, sample)
    if not len(search.keys):
        return ours[:0]
    first, second = search.matches(fewer)
    if not len(first):
        return ours[:0]

    some = _sampled(inputs, np.arange(len(first)))
    one, other = _read(inputs, first[some]), _read(inputs, second[some])
    digits = 2 * np.maximum(_rounding(one), _rounding(other)) * search.fractional
    close, found = search.has_close_row(digits), len(np.unique(first))
    if close.mean() > found / len(fewer) / 5:
        return ours[:0]
    if bdtrc(found - 1, len(fewer), (close.sum() + 1) / (len(close) + 1)) > LEVEL:
        # Too few to tell by their number. Then each must be too precise to be a coincidence.
        widths = digits[:, search.fractional] / search.spread[search.fractional]
        chances = widths.clip(max=1).prod(axis=1) * len(ours) * len(theirs)
        sure = some[(chances < LEVEL) & ((one != other).sum(axis=1) > 1)]
        first, second = first[sure], second[sure]
    return np.unique(first if fewer is ours else second)


class _Search:
    """Finds neighbours among the `rows` of one set. `sample` has some rows of both sets."""

    def __init__(self, inputs: Any, rows: np.ndarray, sample: np.ndarray) -> None:
        self.inputs, self.rows, self.spread = inputs, rows, sample.std(axis=0)
        steps = np.count_nonzero(np.diff(np.sort(sample, axis=0), axis=0), axis=0)
        #: The columns that may have been rounded. Whole numbers must be equal.
        self.fractional = (sample % 1 != 0).any(axis=0) & (steps > 0)
        #: The columns with the most distinct values.
        self.keys = np.argsort(-steps, kind="stable")[: min(KEY_COLUMNS, np.count_nonzero(steps))]
        self.known = _read(inputs, rows, self.keys)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.known / self.spread[self.keys], balanced_tree=False)

    def _nearest(self, values: np.ndarray) -> np.ndarray:
        """Return the positions among `rows` of each row's neighbours, given its key columns."""
        _, nearest = self._tree.query(values / self.spread[self.keys], NEIGHBOURS, 0.5, p=np.inf)
        return np.asarray(nearest)

    def matches(self, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pairs of one of the `others` and one of the `rows` that match."""
        firsts, seconds = [], []
        size = max(1, SAMPLED_VALUES // len(self.spread) // NEIGHBOURS)
        for start in range(0, len(others), size):
            batch = others[start : start + size]
            values = _read(self.inputs, batch, self.keys)
            nearest = self._nearest(values).ravel()
            likely = _match(
                values.repeat(NEIGHBOURS, axis=0), self.known[nearest], self.fractional[self.keys]
            )
            first, second = batch.repeat(NEIGHBOURS)[likely], self.rows[nearest[likely]]
            whole = _match(_read(self.inputs, first), _read(self.inputs, second), self.fractional)
            firsts.append(first[whole])
            seconds.append(second[whole])
        return np.concatenate(firsts), np.concatenate(seconds)

    def has_close_row(self, distances: np.ndarray) -> np.ndarray:
        """Return for some of the `rows` whether another lies within one row of `distances`."""
        chosen = _sampled(self.inputs, np.arange(len(self.rows)))
        own = _read(self.inputs, self.rows[chosen])
        allowed, close = np.resize(distances, own.shape), np.zeros(len(chosen), bool)
        for neighbours in self._nearest(self.known[chosen]).T:
            within = np.abs(own - _read(self.inputs, self.rows[neighbours])) <= allowed
            close |= within.all(axis=1) & (neighbours != chosen)
        return close


def _match(one: np.ndarray, other: np.ndarray, fractional: np.ndarray) -> np.ndarray:
    """Return for each pair of rows whether either one is the other, rounded."""
    distance = np.abs(one - other)
    forward, backward = (distance <= _rounding(rows) * fractional for rows in (one, other))
    return np.asarray(forward.all(axis=1) | backward.all(axis=1))


def _rounding(values: np.ndarray) -> np.ndarray:
    """Return how far rounding may have moved each value: by half of its last decimal digit.

    A 32-bit float has about seven digits, and a 16-bit float eleven binary ones.
    """
    slack = np.abs(values) * 2.0**-22
    half_digit = np.zeros_like(values)
    for decimals in range(9, -1, -1):
        half_digit[np.abs(values - values.round(decimals)) <= slack / 2] = 10.0**-decimals / 2
    with np.errstate(over="ignore"):
        is_half_precision = values.astype(np.float16) == values
    return np.asarray(np.maximum(half_digit, is_half_precision * np.abs(values) * 2.0**-11) + slack)


def _sampled(inputs: Any, rows: np.ndarray) -> np.ndarray:
    """Return as many of the rows as can be read quickly."""
    most = np.clip(SAMPLED_VALUES // math.prod(inputs.shape[1:]), 20, SAMPLED_ROWS)
    return np.random.default_rng(0).permutation(rows)[:most]


def _read(inputs: Any, rows: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Return some columns of these rows as flat floats, with 0 for a missing value."""
    width = math.prod(inputs.shape[1:])
    parts = np.array_split(rows, 1 + len(rows) * width // SAMPLED_VALUES)
    read = [inputs[part].reshape(len(part), width)[:, columns] for part in parts]
    return np.nan_to_num(np.concatenate(read).astype(float), posinf=0, neginf=0)
