"""Finding the rows of one set that another set has too, rounded to other digits."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.special import bdtrc

# Each row's nearest rows are found in a few key columns, and then compared with it in all columns.
KEY_COLUMNS, NEAREST = 8, 4
# The most rows, and the most values, that are read to estimate a statistic of a set.
SAMPLED_ROWS, SAMPLED_VALUES = 1000, 2**20
# Matches count as copies if independent rows would give them with less than this probability.
LEVEL = 1e-3


def rounded_copies(inputs: Any, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Return the rows of `earlier` that equal a row of `later` once one of the two is rounded.

    Two rows match if no value differs by more than half of its last digit. With few columns and few
    digits, separate samples match too. So matches count only if rows of one set hardly ever lie
    that close to each other.

    Args:
        inputs: Each row's numbers as the user wrote them, before any standardising.
        earlier: The positions of one set's distinct rows, except those that the other set has
            exactly.
        later: The positions of the other set's distinct rows.
    """
    if min(len(earlier), len(later)) < 1 or max(len(earlier), len(later)) < 2 * NEAREST:
        return earlier[:0]
    sample = np.concatenate([_read(inputs, _sampled(inputs, rows)) for rows in (earlier, later)])
    if not (sample % 1).any():  # whole numbers are taken to be exact
        return earlier[:0]
    fewer, more = sorted([earlier, later], key=len)
    search = _Search(inputs, more, sample)
    if not len(search.keys):
        return earlier[:0]
    first, second = search.matches(fewer)
    if not len(first):
        return earlier[:0]

    sampled_pairs = _sampled(inputs, np.arange(len(first)))
    one, other = _read(inputs, first[sampled_pairs]), _read(inputs, second[sampled_pairs])
    precision = 2 * np.maximum(_rounding_error(one), _rounding_error(other)) * search.fractional
    close, match_count = search.has_close_row(precision), len(np.unique(first))
    if close.mean() > match_count / len(fewer) / 5:
        return earlier[:0]
    if bdtrc(match_count - 1, len(fewer), (close.sum() + 1) / (len(close) + 1)) > LEVEL:
        # So few matches may be chance. Keep only those that are too precise to be a coincidence.
        widths = precision[:, search.fractional] / search.spread[search.fractional]
        chances = widths.clip(max=1).prod(axis=1) * len(earlier) * len(later)
        sure = sampled_pairs[(chances < LEVEL) & ((one != other).sum(axis=1) > 1)]
        first, second = first[sure], second[sure]
    return np.unique(first if fewer is earlier else second)


class _Search:
    """A nearest-neighbour search among the `rows` of one set.

    `sample` holds the values of some rows of both sets, from which the key columns are chosen.
    """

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
        """Return the positions among `rows` of the nearest rows, shaped (len(values), NEAREST).

        `values` holds the key columns of the rows to search for.
        """
        _, nearest = self._tree.query(values / self.spread[self.keys], NEAREST, 0.5, p=np.inf)
        return np.asarray(nearest)

    def matches(self, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return all matching pairs, as an array of rows of `others` and an array of `rows`."""
        firsts, seconds = [], []
        size = max(1, SAMPLED_VALUES // len(self.spread) // NEAREST)
        for start in range(0, len(others), size):
            batch = others[start : start + size]
            values = _read(self.inputs, batch, self.keys)
            nearest = self._nearest(values).ravel()
            likely = _match(
                values.repeat(NEAREST, axis=0), self.known[nearest], self.fractional[self.keys]
            )
            first, second = batch.repeat(NEAREST)[likely], self.rows[nearest[likely]]
            confirmed = _match(
                _read(self.inputs, first), _read(self.inputs, second), self.fractional
            )
            firsts.append(first[confirmed])
            seconds.append(second[confirmed])
        return np.concatenate(firsts), np.concatenate(seconds)

    def has_close_row(self, distances: np.ndarray) -> np.ndarray:
        """Return, for a sample of the `rows`, whether another row is close to it in every column.

        `distances` (pairs, columns) says what is close. Its rows are used in turn.
        """
        chosen = _sampled(self.inputs, np.arange(len(self.rows)))
        values = _read(self.inputs, self.rows[chosen])
        allowed, close = np.resize(distances, values.shape), np.zeros(len(chosen), bool)
        for nearest in self._nearest(self.known[chosen]).T:
            within = np.abs(values - _read(self.inputs, self.rows[nearest])) <= allowed
            close |= within.all(axis=1) & (nearest != chosen)
        return close


def _match(one: np.ndarray, other: np.ndarray, fractional: np.ndarray) -> np.ndarray:
    """Return for each pair of rows whether one is a rounded copy of the other.

    Only the columns in the mask `fractional` may differ.
    """
    distance = np.abs(one - other)
    forward, backward = (distance <= _rounding_error(rows) * fractional for rows in (one, other))
    return np.asarray(forward.all(axis=1) | backward.all(axis=1))


def _rounding_error(values: np.ndarray) -> np.ndarray:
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
    """Return a fixed random sample of the `rows` that is small enough to read quickly."""
    most = np.clip(SAMPLED_VALUES // math.prod(inputs.shape[1:]), 20, SAMPLED_ROWS)
    return np.random.default_rng(0).permutation(rows)[:most]


def _read(inputs: Any, rows: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Return these rows as floats (rows, columns), with 0 for a missing or infinite value."""
    width = math.prod(inputs.shape[1:])
    parts = np.array_split(rows, 1 + len(rows) * width // SAMPLED_VALUES)
    read = [inputs[part].reshape(len(part), width)[:, columns] for part in parts]
    return np.nan_to_num(np.concatenate(read).astype(float), posinf=0, neginf=0)
