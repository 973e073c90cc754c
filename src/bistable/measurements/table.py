"""The table of measurements: one row for each evaluation and repeat."""

from collections.abc import Callable, Container

import pandas as pd

from bistable.statistics.intervals import Estimate, estimate
from bistable.statistics.row_error import RowError

KEYS = ["k", "repeat", "diverged"]
#: The title of a table of sources' shares. Each has the column share_NAME.
SHARE = "share"
#: The error that the rows give to a metric at a step, if the repeats share them.
RowErrors = Callable[[str, int], RowError | None]


def free_name(name: str, taken: Container[str]) -> str:
    """Return the name, followed by as many underscores as set it apart from those `taken`."""
    while name in taken:
        name += "_"
    return name


def healthy(metrics: pd.DataFrame) -> pd.DataFrame:
    """The rows that means are taken over. Whoever shows such a mean also shows the others."""
    return metrics[metrics["diverged"] == 0]


def latest(metrics: pd.DataFrame) -> pd.DataFrame:
    return metrics[metrics["k"] == metrics["k"].max()]


def summarise(rows: pd.DataFrame, row_error: RowErrors | None = None) -> dict[str, Estimate]:
    """Each measured column of one evaluation, over the repeats that have not diverged."""
    if not len(rows := healthy(rows)):
        return {}
    k = int(rows["k"].iloc[0])
    estimates = {
        name: estimate(rows[name], row_error(name, k) if row_error else None)
        for name in rows.columns
        if name not in KEYS
    }
    return {name: value for name, value in estimates.items() if value.n}
