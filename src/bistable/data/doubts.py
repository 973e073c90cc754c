"""The doubts that files and data given in Python have in common."""

import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from bistable.core.errors import InputError, did_you_mean

# "None" and "-" are in neither: they name real classes. So, now and then, do the `UNSURE`.
UNSURE = {"?", "na", "n/a", "null"}
NO_LABEL = {"", "#n/a", "nan", "<na>", *UNSURE}


def few(count: int, among: float) -> bool:
    """Return whether so many cases are slips, which get a warning and do not stop the run."""
    return count <= max(1, among / 50)


def check_allowed(allow: Iterable[str], doubts: Collection[str], data: str) -> None:
    """Refuse a name in `data.allow` that is none of the `doubts` about this kind of `data`."""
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
    """Return the columns that have one value in each class, if together they tell all apart."""
    large = pd.Series(classes).groupby(classes).transform("size").to_numpy() >= 5
    if large.sum() < 30:
        return []
    by_class = columns[large].groupby(classes[large])
    least = by_class.min()
    settled = least.eq(by_class.max()).all() & (columns.notna().mean() > 0.5)
    values = least.loc[:, settled & (least.min() < least.max())]
    return [] if values.empty or values.duplicated().any() else list(values.columns)
