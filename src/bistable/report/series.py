"""Curves of a metric's mean and interval, as figures and pages draw them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bistable.intervals import estimate
from bistable.metrics import latest
from bistable.report import names
from bistable.report.sweep import Sweep


@dataclass(frozen=True)
class Series:
    """`rows` has the columns `x`, `repeat`, `value` and `diverged`."""

    keys: list[str]
    at: tuple[object, ...]
    rows: pd.DataFrame

    @property
    def label(self) -> str:
        label = names.settings(self.keys, self.at)
        lost = self.rows[self.rows["diverged"] == 1]["repeat"].nunique()
        return (
            f"{label} ({lost} of {self.rows['repeat'].nunique()} diverged)".strip()
            if lost
            else label
        )

    def points(self) -> pd.DataFrame:
        """`x`, `mean` and `interval` over the sound repeats, and whether any had `diverged`."""
        points = []
        for x, rows in self.rows.groupby("x"):
            value = estimate(rows["value"].where(rows["diverged"] == 0))
            points.append((x, value.mean, value.interval, bool(rows["diverged"].any())))
        return pd.DataFrame(points, columns=["x", "mean", "interval", "diverged"])

    def by_repeat(self) -> pd.DataFrame:
        """(repeats, x), without the repeats that diverged anywhere."""
        values = self.rows.assign(value=np.where(self.rows["diverged"], np.nan, self.rows["value"]))
        return values.pivot_table("value", "repeat", "x", dropna=False).dropna()


def series(sweep: Sweep, x: str, metric: str) -> Iterator[Series]:
    """One for each combination of the other keys. `x` is a key, or `k` for the course of a run.

    Along k the longest of the runs that differ in K stands for all, and along a key only runs
    that have ended count.
    """
    keys = sweep.others("K" if x == "k" else x)
    for at, line in sweep.having(metric).split(keys).items():
        if x == "k":
            parts = [line.longest().metrics.assign(x=lambda rows: rows["k"])]
        else:
            ended = (run for run in line.runs if run.status in ("finished", "diverged"))
            by_value = {run.settings[x]: run for run in ended}
            parts = [latest(run.metrics).assign(x=value) for value, run in by_value.items()]
        if parts:
            rows = pd.concat(parts).rename(columns={metric: "value"})
            yield Series(keys, at, rows[["x", "repeat", "value", "diverged"]])
