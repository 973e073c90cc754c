"""Checks of the data that the file readers share with data given in Python.

A *doubt* is a sign that the data are not what the user meant. It stops the run unless `data.allow`
names it.
"""

import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from bistable.core.errors import InputError, did_you_mean

# Labels that mean "no label". Those in `UNSURE` sometimes name a real class. "None" and "-" often
# do, and so are in neither set.
UNSURE = {"?", "na", "n/a", "null"}
NO_LABEL = {"", "#n/a", "nan", "<na>", *UNSURE}


def few(count: int, among: float) -> bool:
    """Return whether `count` cases are few enough to be only warned of: one, or 2% of `among`."""
    return count <= max(1, among / 50)


def check_allowed(allow: Iterable[str], doubts: Collection[str], data: str) -> None:
    """Raise InputError for a name in `data.allow` that is not a doubt about this kind of `data`."""
    for name in allow:
        if name != "all" and name not in doubts:
            raise InputError(
                f"data.allow has no {name!r} for {data}.{did_you_mean(str(name), doubts)} "
                f"Choose from all, {', '.join(sorted(doubts))}."
            )


def placeholder(classes: Sequence[str], codes: str = "-(1|9+)") -> str | None:
    """Return the class that probably stands for "no label", if there is one.

    A code such as -1 is a real class beside just one other class, or beside another negative one.
    """
    negative = [name for name in classes if re.match(r"-\d", name)]
    if len(negative) == 1 and len(classes) > 2 and re.fullmatch(codes, negative[0]):
        return negative[0]
    return None


def restating(columns: pd.DataFrame, classes: np.ndarray) -> list[object]:
    """Return the columns that leak the label, or an empty list.

    These are the columns that are constant within each class, provided that together they tell all
    classes apart. Classes of fewer than five rows are ignored.
    """
    in_large_class = pd.Series(classes).groupby(classes).transform("size").to_numpy() >= 5
    if in_large_class.sum() < 30:
        return []
    by_class = columns[in_large_class].groupby(classes[in_large_class])
    minima = by_class.min()
    is_constant = minima.eq(by_class.max()).all() & (columns.notna().mean() > 0.5)
    values = minima.loc[:, is_constant & (minima.min() < minima.max())]
    return [] if values.empty or values.duplicated().any() else list(values.columns)
