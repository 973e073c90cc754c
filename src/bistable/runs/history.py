"""The rows of `metrics.csv`, kept in memory during training."""

from collections.abc import Mapping
from typing import Any, Self

import pandas as pd

from bistable.measurements.table import KEYS, latest


class History:
    """A table of evaluations to which appending takes constant time, however long it is."""

    def __init__(self, table: pd.DataFrame | None = None) -> None:
        self._pieces = [table if table is not None else pd.DataFrame()]
        self._rows = len(self._pieces[0])
        #: The rows of the first evaluation and of the latest one.
        self.first = self.last = self._pieces[0]
        if table is not None and self._rows:
            self.last = latest(table)
            self.first = table[: len(self.last)]

    @classmethod
    def restored(cls, state: Mapping[str, Any]) -> Self:
        """Return the history that a checkpoint stores in its entry `metrics`."""
        table = pd.DataFrame(state["values"].cpu().numpy(), columns=state["columns"])
        return cls(table.astype({key: int for key in KEYS if key in table}))

    def __len__(self) -> int:
        return self._rows

    def append(self, rows: pd.DataFrame) -> None:
        """Add the rows of one evaluation. Earlier columns are kept, and `diverged` stays last."""
        if not self._rows:
            self._pieces, self.first = [], rows
        elif not rows.columns.equals(self.last.columns):
            columns = self.last.columns.union(rows.columns, sort=False).drop("diverged")
            rows = rows.reindex(columns=[*columns, "diverged"])
        self._pieces.append(rows)
        self.last, self._rows = rows, self._rows + len(rows)

    @property
    def table(self) -> pd.DataFrame:
        """All rows as one table. This takes linear time, so avoid it at every evaluation."""
        if len(self._pieces) > 1:
            self._pieces = [pd.concat(self._pieces, ignore_index=True)[self.last.columns]]
        return self._pieces[0]


def as_csv(rows: pd.DataFrame) -> str:
    return str(rows.to_csv(index=False, lineterminator="\n"))
