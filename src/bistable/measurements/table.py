"""The table of metrics, which has one row for each evaluation and repeat."""

from collections.abc import Callable, Container

import pandas as pd

from bistable.statistics.intervals import Estimate, estimate
from bistable.statistics.row_error import RowError

KEYS = ["k", "repeat", "diverged"]
#: Returns the sampling error that shared rows add to a metric at step k, or None if there is none.
RowErrors = Callable[[str, int], RowError | None]


def free_name(name: str, taken: Container[str]) -> str:
    """Return the name, followed by as many underscores as set it apart from those `taken`."""
    while name in taken:
        name += "_"
    return name


def healthy(metrics: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the repeats that have not diverged.

    Means are taken over these rows. Whatever shows such a mean must also say how many diverged.
    """
    return metrics[metrics["diverged"] == 0]


def latest(metrics: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the last evaluation."""
    return metrics[metrics["k"] == metrics["k"].max()]


def summarise(rows: pd.DataFrame, row_error: RowErrors | None = None) -> dict[str, Estimate]:
    """Return the mean and interval of each metric in the `rows` of one evaluation.

    Repeats that have diverged are left out, and so are metrics without any value.
    """
    rows = healthy(rows)
    if not len(rows):
        return {}
    k = int(rows["k"].iloc[0])
    estimates = {
        name: estimate(rows[name], row_error(name, k) if row_error else None)
        for name in rows.columns
        if name not in KEYS
    }
    return {name: value for name, value in estimates.items() if value.n}
