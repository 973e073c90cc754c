"""What a job logs at an evaluation, and which of it has a panel or a place in the summary."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from bistable.core.registry import plugins
from bistable.measurements.metrics import metric_table
from bistable.measurements.table import KEYS, RowErrors, summarise
from bistable.tracking.keys import AXES, OF_STEP, keys_of

#: The most panels under `Main/`, which dashboards sort first.
FIRST_SCREEN = 8
#: The first of these errors that a job has is on the first screen.
ERRORS = ("test_error", "novel_error", "test_mae", "heldout_error", "heldout_mae")
#: So are these. If a job has too many, the last ones give way.
LOSSES_AND_GAPS = (
    *("val_loss", "test_loss", "heldout_loss", "train_loss"),
    *("swap_gap", "fold_gap", "train_val_gap", "gap", "replace_one_gap", "excess_loss"),
)
HISTOGRAMS = ("weights/right", "weights/wrong")
# `wandb leet` ignores `hidden`, but it draws no key whose x axis is never logged.
NO_PANEL: dict[str, Any] = {"hidden": True, "step_metric": "choose_an_axis", "step_sync": False}


class Dashboard:
    """The keys of one job in W&B.

    Args:
        columns: The columns of its `metrics.csv` that have values.
        config: Its config, which tells the plugins that it uses.

    Attributes:
        keys: The key of each metric.
        main: The metrics that are repeated under `Main/`.
        own: The metrics that have a panel under their own key, after the first screen. These are
            the ones that the user or the user's data has named, and those that a plugin features.
    """

    def __init__(self, columns: Iterable[str], config: Mapping[str, Any]) -> None:
        self.keys = keys_of(name for name in columns if name not in KEYS)
        errors = [name for name in ERRORS if name in self.keys]
        self.main = errors[:1] + [name for name in LOSSES_AND_GAPS if name in self.keys]
        known = metric_table(plugins(config))
        self.own = [name for name in self.keys if name not in known or known[name].featured]

    def record(
        self, rows: pd.DataFrame, row_error: RowErrors, weights: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        """Return one evaluation's means, the ends of their intervals and any histograms, by key."""
        import wandb

        record: dict[str, Any] = {"k": int(rows["k"].iloc[0])}
        record["diverged"] = int(rows["diverged"].sum())
        for name, value in summarise(rows, row_error).items():
            key = self.keys[name]
            record[key] = value.mean
            if name in self.main:
                record[f"Main/{key}"] = value.mean
            if math.isfinite(value.interval) and value.lacks != "rows":
                record[f"within/low/{key}"] = value.mean - value.interval
                record[f"within/high/{key}"] = value.mean + value.interval
        if weights:
            for key in HISTOGRAMS:
                counts = weights[key.removeprefix("weights/")], weights["edges"]
                record[key] = wandb.Histogram(np_histogram=counts)
        return record

    def definitions(self) -> dict[str, dict[str, Any]]:
        """Return the arguments of `define_metric` for each key that the job can log.

        The summary keeps the axes, the means and `diverged`, which one would sort runs by.
        """
        main = [f"Main/{self.keys[name]}" for name in self.main]
        ends = [f"within/{end}/{key}" for key in self.keys.values() for end in ("low", "high")]
        drawn = {*main[:FIRST_SCREEN], *(self.keys[name] for name in self.own), *HISTOGRAMS}

        def panel(key: str) -> dict[str, Any]:
            return {"step_metric": "k"} if key in drawn else NO_PANEL

        # W&B sums up each field of a histogram on its own.
        fields = [f"{key}.{field}" for key in HISTOGRAMS for field in ("_type", "bins", "values")]
        definitions = {key: panel(key) for key in (*AXES, "diverged", *self.keys.values())}
        for key in (*main, *ends, *OF_STEP, *HISTOGRAMS, *fields):
            definitions[key] = panel(key) | {"summary": "none"}
        return definitions
