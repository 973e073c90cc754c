"""Tables whose columns keep apart, whatever users call their keys and metrics."""

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import Any

import pandas as pd

from bistable.measurements.table import free_name


class Kind(IntEnum):
    """What a column holds. Of two columns that want one name, the earlier kind gets it."""

    JOB = 0
    KEY = 1
    METRIC = 2
    INTERVAL = 3
    ANSWER = 4


#: A column's kind, and the name that it wants.
Column = tuple[Kind, str]
_DESCRIBED = {
    Kind.KEY: "The key",
    Kind.METRIC: "The metric",
    Kind.INTERVAL: "The interval",
    Kind.ANSWER: "The answer's",
}


def of_kind(kind: Kind, values: Mapping[str, Any]) -> dict[Column, Any]:
    """Return the values, each under a `Column` of this kind in place of its name."""
    return {(kind, name): value for name, value in values.items()}


def distinct_names(columns: Sequence[Column], warn: Callable[[str], None]) -> dict[Column, str]:
    """Name each column. One whose name is taken gets underscores after it, and `warn` is told."""
    wanted, used = {name for _, name in columns}, set[str]()
    distinct = {}
    for kind, name in sorted(dict.fromkeys(columns)):
        distinct[kind, name] = free_name(name, wanted | used) if name in used else name
        if name in used:
            warn(
                f"{_DESCRIBED[kind]} {name} is in the column {distinct[kind, name]}, since "
                "another column has its name."
            )
        used.add(distinct[kind, name])
    return distinct


def frame(rows: Sequence[Mapping[Column, Any]], warn: Callable[[str], None]) -> pd.DataFrame:
    """Return the rows as a table, with `distinct_names` for its columns."""
    names = distinct_names([column for row in rows for column in row], warn)
    return pd.DataFrame([{names[column]: value for column, value in row.items()} for row in rows])
