"""Notice rows that belong together, such as the visits of one patient, though no key says so.

Folds, held-out parts and intervals take rows to be independent. If they are not, the scores are
those of patients that the model has met. There are two signs: a column of ids repeats, or the rows
of a held-out set lie in tight clumps that hold no training row.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from bistable.data.samples import Role

_INDIVIDUAL = re.compile(
    r"(patient|subject|participant|person|individual|household|user|customer|speaker|author|writer"
    r"|session|recording|video|doc|document)[\W_]*(id|no|nr|num|number|name|code|key)?\.?",
    re.IGNORECASE,
)
_ID = re.compile(r"(?i:(^|[\W_])(uu)?id)$|[a-z]I[dD]$")
# A column repeats if this fraction of a set's rows has the value of an earlier row.
REPEATING = 0.2
# Fewer groups than this look like the values of a category, or like clusters.
FEWEST_GROUPS = 5
# A row's clump is the rows within this fraction of its distance to the nearest training row.
NEAR = 0.6
# A sign counts if independent rows show it with less than this chance.
LEVEL = 1e-3
# Distances are computed from at most so many rows of a set, coordinates of a row and values in all.
MOST_ROWS, MOST_COORDINATES, MOST_VALUES = 5000, 512, 2**24
# The number of rows whose neighbourhood is looked at.
PROBED = 400
# Rows with one value are alike if their squared distance, relative to that of any two rows of a
# class, is below ALIKE. A column whose values also occur among the training rows needs VERY_ALIKE.
ALIKE, VERY_ALIKE = 0.7, 0.3
# The fewest pairs of rows from which that distance is estimated.
FEWEST_PAIRS = 10


def named_like_an_id(name: str) -> bool:
    """Return whether a column's name is like `patient`, `subject_no` or `scan_id`."""
    return bool(_INDIVIDUAL.fullmatch(name) or _ID.search(name))


@dataclass(frozen=True)
class Column:
    """A column that may say which rows belong together.

    Attributes:
        name: The column's name.
        values: Its value in each row, with "" where there is none.
        is_id: Whether the user has said that it is the rows' id.
        own_inputs: The indices of the inputs that encode this column. Rows with one value agree in
            these inputs in any case, so they are left out of distances.
    """

    name: str
    values: np.ndarray
    is_id: bool = False
    own_inputs: range = range(0)


@dataclass(frozen=True)
class Rows:
    """The rows to examine.

    Attributes:
        inputs: An array, or what reads like one.
        keys: A hash of each row's inputs. Duplicates are handled elsewhere, and count once here.
        classes: Each row's class number, or zeros if there are no classes.
        roles: The set that the user has put each row in.
    """

    inputs: Any
    keys: np.ndarray
    classes: np.ndarray
    roles: np.ndarray

    def coordinates(self, rows: np.ndarray, without: range = range(0)) -> np.ndarray:
        """Return the inputs of `rows` as floats, shaped (rows, coordinates).

        Wide inputs are cut to a fixed random subset of their coordinates. The coordinates in
        `without` are left out.
        """
        width = math.prod(self.inputs.shape[1:])
        chosen = np.random.default_rng(0).permutation(width)[:MOST_COORDINATES]
        chosen = chosen[~np.isin(chosen, without)]
        parts = np.array_split(rows, 1 + len(rows) * width // 2**20)
        read = [
            np.asarray(self.inputs[part]).reshape(len(part), width)[:, chosen] for part in parts
        ]
        return np.nan_to_num(np.concatenate(read).astype(float), posinf=0, neginf=0)

    def sample(self, rows: np.ndarray, most: int = MOST_ROWS) -> np.ndarray:
        """Return as many of these rows as can be read quickly, in random order."""
        affordable = max(200, MOST_VALUES // math.prod(self.inputs.shape[1:]))
        return np.random.default_rng(0).permutation(rows)[: min(most, affordable)]


def repeating_id(columns: Iterable[Column], rows: Rows) -> tuple[str, int, int] | None:
    """Return the first id-like column that repeats: its name, rows and distinct values, or None.

    A column is like an id, and not like a category, by its name, by having many values, by having
    other values in each set, or because rows with one value are alike in their other inputs. No
    one of these is enough.
    """
    for column in columns:
        if len(pd.unique(column.values)) < FEWEST_GROUPS:
            continue
        table = pd.DataFrame({"value": column.values, "key": rows.keys, "role": rows.roles})
        table = table[table["value"] != ""].drop_duplicates()
        training = table["value"][table["role"] == Role.TRAIN]
        for role, part in table.groupby("role"):
            counts = part["value"].value_counts()
            if (counts > 1).sum() < FEWEST_GROUPS or len(counts) > (1 - REPEATING) * len(part):
                continue
            if part["value"].groupby(rows.classes[part.index]).nunique().max() == 1:
                continue  # another name for the class
            unseen_in_training = role != Role.TRAIN and part["value"].isin(training).mean() < 0.1
            if _is_id(column, part["value"], unseen_in_training, rows):
                return column.name, len(part), len(counts)
    return None


def _is_id(column: Column, values: pd.Series, unseen_in_training: bool, rows: Rows) -> bool:
    """Return whether a column that repeats in one set is an id, and not a category.

    Args:
        column: The column.
        values: Its values in that set.
        unseen_in_training: Whether nearly all of these values are absent from the training set.
        rows: All rows.
    """
    distinct = values.nunique()
    if column.is_id or _INDIVIDUAL.fullmatch(column.name):
        return bool(unseen_in_training or distinct >= 10)
    if _ID.search(column.name) and (unseen_in_training or distinct > 50):
        return True
    if unseen_in_training:
        return _relative_distance(column, values, rows) < ALIKE
    return distinct >= 20 and _relative_distance(column, values, rows) < VERY_ALIKE


def _relative_distance(column: Column, values: pd.Series, rows: Rows) -> float:
    """Return how close rows with the same value are, compared with any two rows of one class.

    This is a ratio of mean squared distances. It is 1 if there are too few rows or inputs to tell,
    or if the pairs may be close by chance.
    """
    # Shuffle the rows, sort them by value, and pair adjacent rows that have the same value.
    ordered = values.sample(frac=1, random_state=0).sort_values(kind="stable")
    places, names = ordered.index.to_numpy(), ordered.to_numpy()
    starts = np.arange(0, len(places) - 1, 2)
    starts = rows.sample(starts[names[starts] == names[starts + 1]], PROBED)
    if len(starts) < FEWEST_PAIRS:
        return 1.0
    both = np.concatenate([places[starts], places[starts + 1]])
    inputs = pd.DataFrame(rows.coordinates(both, column.own_inputs))
    by_class = inputs.groupby(rows.classes[both])
    if inputs.shape[1] < 3 or len(both) - by_class.ngroups < 10:
        return 1.0
    variance = np.square(inputs - by_class.transform("mean")).to_numpy().sum()
    between = 2 * variance / (len(both) - by_class.ngroups)
    first, second = np.split(inputs.to_numpy(), 2)
    within = np.square(first - second).sum(axis=1)
    # Even among independent rows, most pairs are closer than the mean. The test allows for 65%.
    closer = int(np.sum(within < between))
    if not between or bdtrc(closer - 1, len(within), 0.65) > LEVEL:
        return 1.0
    return float(within.mean() / between)


def clumped_share(rows: Rows, role: Role) -> float:
    """Return the fraction of a set's rows that lie in clumps without training rows, or else 0.

    The result is 0 unless the evidence is clear: at least half of the rows must lie in such clumps,
    and far more than after shuffling this set together with the training set. Clumps do not count
    if shifting the whole set would bring training rows into them.
    """
    distinct = ~pd.DataFrame({"key": rows.keys, "role": rows.roles}).duplicated().to_numpy()
    held_rows, training_rows = (
        rows.sample(np.flatnonzero(distinct & (rows.roles == each))) for each in (role, Role.TRAIN)
    )
    if min(len(held_rows), len(training_rows)) < 2 * FEWEST_GROUPS:
        return 0.0
    held, training = rows.coordinates(held_rows), rows.coordinates(training_rows)
    observed = _clumps(held, training, rows.classes[held_rows])
    if observed.fraction < 0.5 or observed.clumps < FEWEST_GROUPS:
        return 0.0

    # Try to explain the clumps by a shift of the whole set, from two starting points.
    for start in np.zeros(held.shape[1]), training.mean(axis=0) - held.mean(axis=0):
        shifted = _aligned(held + start, training)
        if _clumps(shifted, training, rows.classes[held_rows]).fraction < 0.4:
            return 0.0

    # Count the clumps that a random split of the same rows has.
    order = np.random.default_rng(0).permutation(len(held_rows) + len(training_rows))
    pooled, classes = (
        np.concatenate([held, training])[order],
        rows.classes[np.r_[held_rows, training_rows]],
    )
    shuffled = _clumps(
        pooled[: len(held_rows)], pooled[len(held_rows) :], classes[order][: len(held_rows)]
    )
    chance = (shuffled.clumps + 1) / (shuffled.clumps + shuffled.others + 2)
    trials = round(observed.clumps) + round(observed.others)
    by_chance = bdtrc(round(observed.clumps) - 1, trials, chance) > LEVEL
    if by_chance or observed.fraction < shuffled.fraction + 0.25:
        return 0.0
    return observed.fraction


@dataclass(frozen=True)
class _Clumps:
    """The clumps in a set.

    Attributes:
        fraction: The fraction of the probed rows that lie in a clump.
        clumps: About how many clumps these rows form.
        others: About how many independent rows or clusters the other probed rows amount to.
    """

    fraction: float
    clumps: float
    others: float


def _clumps(held: np.ndarray, training: np.ndarray, classes: np.ndarray) -> _Clumps:
    """Count the clumps among the first rows of `held`.

    A row is in a clump if it has near neighbours, and few more before the nearest training row
    comes. Where a set is merely denser, that outer shell holds more rows than the inner ball. And
    a clump is small: a class that lies apart as a whole has shifted.
    """
    probed = held[:PROBED]
    to_training = _squared_distances(probed, training).min(axis=1, keepdims=True)
    distances = _squared_distances(probed, held)
    np.fill_diagonal(distances, np.inf)
    inner = np.sum(distances < NEAR**2 * to_training, axis=1)
    shell = np.sum(distances < to_training, axis=1) - inner
    class_sizes = np.bincount(classes)[classes[:PROBED]]
    clumped = (inner > 0) & (shell <= inner / 2) & (inner < class_sizes / 3)
    weights = 1 / (1 + inner * len(probed) / len(held))  # a clump's probed rows add up to about one
    return _Clumps(clumped.mean(), weights[clumped].sum(), weights[~clumped].sum())


def _aligned(held: np.ndarray, training: np.ndarray) -> np.ndarray:
    """Return `held`, shifted as a whole towards its nearest training rows."""
    for _ in range(4):
        probed = held[:PROBED]
        nearest = training[_squared_distances(probed, training).argmin(axis=1)]
        held = held + np.median(nearest - probed, axis=0)
    return held


def _squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the squared distances between all rows of two arrays, (len(first), len(second))."""
    centre = first.mean(axis=0)  # so that a large offset costs no digits
    first, second = first - centre, second - centre
    norms = np.square(first).sum(axis=1)[:, None] + np.square(second).sum(axis=1)
    return np.asarray(norms - 2 * first @ second.T).clip(0)
