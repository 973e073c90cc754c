"""Tell the copies of one sample from separate samples that happen to have equal inputs."""

from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd

# Inputs that occur in a set more often than this may be a common case, and not one sample.
MOST_COPIES = 10
# If two independent rows are equal with a higher chance than this, equal rows prove nothing.
CHANCE = 1e-7
# A set with fewer distinct rows than this is a list of cases, each of which occurs many times.
FEWEST_DISTINCT = 50
# The number of distinct rows from which chances are estimated.
SAMPLED = 200
# Equal inputs can be copies of one sample only if this fraction of them has the same target.
AGREEMENT = 0.9


def row_key(row: np.ndarray) -> bytes:
    """Return a short hash of one row's inputs."""
    return blake2b(row.tobytes(), digest_size=8).digest()


def can_be_equal(inputs: Any, keys: pd.Series) -> bool:
    """Return whether the inputs have so few values that two samples may well share them all.

    `keys` has the hashes of one set's rows, and is indexed by their places in `inputs`.
    """
    rows = _distinct_rows(inputs, keys)
    return _is_likely(np.mean(rows == np.roll(rows, 1, 0), 0))


def common_cases(inputs: Any, keys: pd.Series, targets: np.ndarray) -> pd.Series:
    """Return which rows have inputs that many separate samples of their set have.

    Inputs that occur more than `MOST_COPIES` times are either one sample that was copied, as by
    oversampling, or a common case, such as an empty form. They are a common case if their targets
    differ, if they are blank or made of usual values, or if the set has few distinct rows.
    `targets` has one value for each row of `inputs`, and `keys` is as in `can_be_equal`.
    """
    frequent = keys.groupby(keys).transform("size") > MOST_COPIES
    if not frequent.any() or keys.nunique() < FEWEST_DISTINCT or can_be_equal(inputs, keys):
        return frequent
    others, common = _distinct_rows(inputs, keys), []
    for key, same in keys[frequent].groupby(keys[frequent]):
        rows = same.index.to_numpy()
        row = inputs[rows[:1]]
        targets_agree = pd.Series(targets[rows]).value_counts(normalize=True).iloc[0] >= AGREEMENT
        is_blank = row.size > 1 and row.min() == row.max()
        frequencies = (np.sum(others == row, 0) - 1).clip(0) / len(others)  # less the row itself
        if not targets_agree or is_blank or _is_likely(frequencies):
            common.append(key)
    return keys.isin(common)


def _distinct_rows(inputs: Any, keys: pd.Series) -> np.ndarray:
    """Return some distinct rows. Sorting by their hashes picks them at random."""
    return np.asarray(inputs[keys.drop_duplicates().sort_values().index[:SAMPLED].to_numpy()])


def _is_likely(chances: np.ndarray) -> bool:
    """Return whether whole rows may be equal, given the chance that each of their values is."""
    return bool(chances.clip(1e-3).prod() > CHANCE)
