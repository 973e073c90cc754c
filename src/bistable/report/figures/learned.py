"""The learned hyperparameters, from each job's `learned.csv`."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bistable.report import names, stops, tables
from bistable.report.figures import sheets
from bistable.report.styles import COLOURS
from bistable.report.sweep import Sweep
from bistable.runs.files import LEARNED, damaged
from bistable.runs.reading import Run
from bistable.statistics.intervals import estimates

# The most jobs that are drawn, and the most names along an axis.
MOST_JOBS, MOST_NAMES = 4, 24


def learned(sweep: Sweep) -> Figure | None:
    """Draw a row of learned quantities for each job, or return None if no job has any.

    Of many jobs, it shows the best one for each set of quantities.
    """
    by_run = {run: table for run in sweep.in_order() if len(table := _rows_to_draw(run))}
    if not by_run:
        return None
    runs, which, loss = list(by_run), "", stops.chosen_by(sweep)
    if len(runs) > MOST_JOBS:
        best: dict[tuple[object, ...], Run] = {}
        for run in sorted(runs, key=lambda run: run.estimate(loss).mean):
            best.setdefault((*by_run[run]["quantity"].unique(), *by_run[run]["name"].unique()), run)
        runs = [run for run in runs if run in list(best.values())[:MOST_JOBS]]
        which = f"\nin the job of each kind that has the lowest {sweep.title(loss)}"
    columns, rows = max(by_run[run]["quantity"].nunique() for run in runs), []
    for run in runs:
        quantities = [table for _, table in by_run[run].groupby("quantity", sort=False)]
        titles = [sweep.name_of(run), *[""] * (len(quantities) - 1)]
        cells = [partial(_draw, *each) for each in zip(quantities, titles, strict=True)]
        rows.append([*cells, *[None] * (columns - len(cells))])
    intervals = any(by_run[run]["row"].isna().any() for run in runs)  # pictures have none
    title = f"What was learned: {tables.basis(sweep.part(runs), intervals)}{which}"
    return sheets.sheet(title, rows, max(3.1 * columns + 2, 8))


def _rows_to_draw(run: Run) -> pd.DataFrame:
    """Return the rows of `learned.csv` of the repeats that have not diverged."""
    table = run.table(LEARNED, dtype={"name": str})
    if table.empty or "val_loss" not in run.results:
        return pd.DataFrame()
    if not {"quantity", "repeat", "name", "at", "row", "value"} <= set(table):
        raise damaged(run.path / LEARNED, ValueError("columns are missing"))
    # A value that is also the metric QUANTITY_NAME has its whole course drawn elsewhere.
    table = table[~(table["quantity"] + "_" + table["name"].fillna("")).isin(list(run.results))]
    return table[table["repeat"].isin(np.flatnonzero(~run.lost[-1]))].fillna({"name": ""})


def _draw(rows: pd.DataFrame, title: str, ax: Axes) -> None:
    """Draw one quantity: as a picture, as a curve over numbers, or as a dot for each name.

    A quantity called "weight by loss" has these two words on its axes.
    """
    quantity = str(rows["quantity"].iloc[0])
    value, _, argument = quantity.partition(" by ")
    ax.set_title(title)
    if rows["row"].notna().any():
        picture = rows.pivot_table("value", "row", "at")
        bar = ax.inset_axes((1.04, 0, 0.05 * min(len(picture) / picture.shape[1], 1), 1))
        ax.figure.colorbar(ax.imshow(picture), cax=bar, label=quantity)
        ax.set(xticks=[], yticks=[])
        return
    place = "at" if rows["at"].notna().any() else "name"
    table = rows.pivot_table("value", place, "repeat", sort=False)
    mean, interval, _ = estimates(table.to_numpy())
    if place == "at":
        ax.plot(table.index, mean, color=COLOURS[0])
        ax.fill_between(table.index, mean - interval, mean + interval, alpha=0.15, linewidth=0)
        ax.set(xlabel=argument, ylabel=value)
        return
    ax.errorbar(mean, range(len(table)), xerr=interval, fmt="o", capsize=3, color=COLOURS[0])
    labels, step = list(names.shortened(list(table.index)).values()), len(table) // MOST_NAMES + 1
    ax.set_yticks(range(0, len(table), step), labels[::step])
    ax.set(xlabel=quantity, ylim=(len(table) - 0.5, -0.5))
