"""The parts that all figures are made of."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from bistable.report import names
from bistable.report.series import Series, series
from bistable.report.sweep import Sweep

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
DASHES, MARKERS = ("-", "--", ":", "-."), "osD^v"
STYLE = {
    "font.size": 10,
    "axes.titlesize": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 5),
    "grid.color": "#ebebeb",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
}


def grid(rows: int, columns: int, title: str, **options: Any) -> tuple[Figure, Any]:
    """Leaves room for legends on the right."""
    size = max(3.1 * columns + 2, 8), 2.7 * rows + 0.6
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(title, fontsize=12, wrap=True)
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def bands(sweep: Sweep) -> str:
    counts = sweep.values("repeats")
    if counts == [1]:
        return "one repeat, so no intervals"
    return f"means of {' or '.join(map(str, counts))} repeats with 95% intervals"


def describe(sweep: Sweep, *keys: str) -> str:
    """The values of those keys that all runs share."""
    shared = [key for key in keys if len(sweep.values(key)) == 1 and sweep.setting(key) is not None]
    return names.settings(shared, [sweep.setting(key) for key in shared])


def band(ax: Axes, points: pd.DataFrame, label: str, **style: Any) -> None:
    """A mean with its interval. A cross marks where repeats have diverged."""
    x, mean, interval = (points[name].to_numpy(dtype=float) for name in ("x", "mean", "interval"))
    marker = style.pop("marker", "o")
    [line] = ax.plot(x, mean, label=label, marker=marker if len(x) <= 8 else None, **style)
    colour = line.get_color()
    if len(x) == 1:
        ax.errorbar(x, mean, interval, color=colour, capsize=3)
    ax.fill_between(x, mean - interval, mean + interval, color=colour, alpha=0.15, linewidth=0)
    if points["diverged"].any():
        first = [x[points["diverged"].to_numpy(dtype=bool)][0]]
        ax.plot(first, [0.97], "x", color=colour, ms=8, transform=ax.get_xaxis_transform())


def styles(lines: Sequence[Series]) -> list[dict[str, Any]]:
    """Colour follows the last key, as a gradient if that is a number; dashes follow the others."""
    lasts = list(dict.fromkeys(line.at[-1:] for line in lines))
    firsts = list(dict.fromkeys(line.at[:-1] for line in lines))
    palette: list[Any] = list(COLOURS * len(lasts))
    if len(lasts) > 1 and all(isinstance(last[0], int | float) for last in lasts):
        lasts.sort()
        palette = list(colormaps["viridis"](np.linspace(0.85, 0, len(lasts))))
    return [
        {
            "color": palette[lasts.index(line.at[-1:])],
            "linestyle": DASHES[firsts.index(line.at[:-1]) % len(DASHES)],
            "marker": MARKERS[firsts.index(line.at[:-1]) % len(MARKERS)],
        }
        for line in lines
    ]


def plot(ax: Axes, sweep: Sweep, x: str, metric: str, log: bool = False) -> None:
    """A metric against k or a key, with a line for each combination of the other keys."""
    lines = list(series(sweep, x, metric))
    for line, style in zip(lines, styles(lines), strict=True):
        points = line.points()
        band(ax, points[points["x"] > 0] if log and x == "k" else points, line.label, **style)
    if x != "k":
        ticks(ax, sweep.values(x))
    if log:
        log_y(ax)
    elif metric.endswith("gap"):
        ax.axhline(0, color="#999999", linewidth=0.8, zorder=1)
    label(ax, x, metric)


def label(ax: Axes, x: str, metric: str) -> None:
    ax.set(xlabel=names.AXES.get(x, x), ylabel=names.METRICS.get(metric, metric))


def ticks(ax: Axes, values: Sequence[float]) -> None:
    """A logarithmic x axis, marked at the swept values."""
    if len(values) and min(values) > 0:
        ax.set_xscale("log")
    ax.set_xticks(values, [f"{value:g}" for value in values])
    ax.set_xticks([], minor=True)


def log_y(ax: Axes) -> None:
    """Logarithmic, within limits that the means set: an interval may reach below zero."""
    means = [
        y
        for line in ax.lines
        if line.get_marker() != "x"
        for y in np.ravel(line.get_ydata())
        if 0 < y < np.inf
    ]
    if not means:
        return
    low, high = min(means) / 2.5, max(means) * 2.5
    ax.set_ylim(low, high)
    ax.set_yscale("log")
    if high / low < 50:
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter(lambda value, _: f"{value:g}")
    ax.yaxis.set_minor_formatter(NullFormatter())


def legend(row: Sequence[Axes]) -> None:
    """One for a row of panels, beside it."""
    entries: dict[str, Any] = {}
    for ax in row:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        columns = 1 + len(entries) // 13
        row[-1].legend(
            entries.values(), entries, loc="center left", bbox_to_anchor=(1.02, 0.5), ncols=columns
        )


def bars(ax: Axes, labels: Sequence[str], values: Sequence[Any], title: str, mark: int = 0) -> None:
    """Estimates as dots with their intervals, one below the other. One of them is marked."""
    for row, value in enumerate(values):
        ax.errorbar(
            value.mean, row, xerr=value.interval, fmt="o", capsize=3, color=COLOURS[row == mark]
        )
    if np.isfinite(values[mark].mean):
        ax.axvline(values[mark].mean, color=COLOURS[1], linewidth=0.8, linestyle=":")
    ax.set_yticks(range(len(labels)), labels)
    ax.set(xlabel=title, ylim=(len(labels) - 0.5, -0.5))


def bound_points(sweep: Sweep, x: str, name: str) -> pd.DataFrame:
    """A statement's `bound` in each finished run, against a key."""
    rows = [
        (run.settings[x], row["bound"])
        for run in sweep.finished().runs
        for row in run.table("bounds.csv").to_dict("records")
        if row["name"] == name
    ]
    return pd.DataFrame(sorted(rows), columns=["x", "bound"])
