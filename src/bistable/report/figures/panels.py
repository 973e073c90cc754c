"""The parts that all figures are made of."""

from collections import defaultdict
from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import (
    LogFormatterMathtext,
    LogFormatterSciNotation,
    LogLocator,
    NullFormatter,
)

from bistable.report.names import AXES
from bistable.report.series import COURSE, Series, line_keys, positions, series
from bistable.report.styles import COLOURS, Style, styles
from bistable.report.sweep import Sweep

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
    "legend.handlelength": 2.8,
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


def describe(sweep: Sweep, *keys: str) -> str:
    """The values of those keys that all runs share."""
    shared = [key for key in keys if len(sweep.values(key)) == 1 and sweep.setting(key) is not None]
    return sweep.name(shared, map(sweep.setting, shared))


def band(ax: Axes, points: pd.DataFrame, label: str, **style: Any) -> None:
    """A mean with its interval. A cross marks where repeats have diverged."""
    x, mean, low, high = (points[n].to_numpy(dtype=float) for n in ("x", "mean", "low", "high"))
    every = 1 if len(x) <= 8 else len(x) // 5
    style.setdefault("marker", "o")
    [line] = ax.plot(x, mean, label=label, markevery=((len(x) - 1) % every, every), **style)
    colour = line.get_color()
    if len(x) == 1:
        ax.errorbar(x, mean, np.abs([mean - low, high - mean]), color=colour, capsize=3)
    ax.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    _crosses(ax, x[points["diverged"].to_numpy(dtype=bool)][:1], colour)


def _crosses(ax: Axes, at: Any, colour: Any) -> None:
    if len(at):
        ax.plot(at, [0.97] * len(at), "x", color=colour, ms=7, transform=ax.get_xaxis_transform())


def _crowd(ax: Axes, lines: Sequence[Series], style: Style) -> None:
    """The means alone, as one broken line."""
    columns = [line.columns() for line in lines]
    x, mean = (np.concatenate([np.append(c[n], np.nan) for c in columns]) for n in ("x", "mean"))
    lost = [c["x"][c["diverged"]][0] for c in columns if c["diverged"].any()]
    label = style.group + (f" ({len(lost)} with diverged repeats)" if lost else "")
    options = style.options()
    options["marker"] = "." if len(x) == 2 * len(lines) else None  # lines of one point
    ax.plot(x, mean, label=label, linewidth=0.7, alpha=0.7, **options)
    _crosses(ax, lost, style.colour)


def plot(ax: Axes, sweep: Sweep, x: str, metric: str, log: bool = False) -> None:
    """A metric against `k`, `seconds` or a key, with a line for each combination of the others."""
    style_of, crowds = styles(sweep, line_keys(sweep, x)), defaultdict(list)
    for line in series(sweep, x, metric):
        line, style = line.trained() if log and x in COURSE else line, style_of[line.at]
        if style.group:
            crowds[style].append(line)
        else:
            band(ax, line.points(), line.label, **style.options())
    for style in sorted(crowds, key=lambda style: style.marker):
        _crowd(ax, crowds[style], style)
    if x not in COURSE:
        places = positions(sweep, x)
        if all(value == place for value, place in places.items()):
            ticks(ax, list(places))
        else:
            ax.set_xticks(list(places.values()), [sweep.short(x, value) for value in places])
    if log:
        log_y(ax)
    elif metric.endswith("gap"):
        ax.axhline(0, color="#999999", linewidth=0.8, zorder=1)
    plain_numbers(ax)
    label(ax, sweep, x, metric)


def label(ax: Axes, sweep: Sweep, x: str, metric: str) -> None:
    ax.set(xlabel=AXES.get(x, x), ylabel=sweep.title(metric))


def ticks(ax: Axes, values: Sequence[float]) -> None:
    """A logarithmic x axis, marked at the swept values if they are few."""
    if len(values) and min(values) > 0:
        ax.set_xscale("log")
    if len(values) <= 8:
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
    ax.yaxis.set_minor_formatter(NullFormatter())


class _PlainMinor(LogFormatterSciNotation):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"


def plain_numbers(ax: Axes) -> None:
    """Matplotlib marks logarithmic axes by formulas, which `STYLE` would print as their source."""
    for axis in ax.xaxis, ax.yaxis:
        if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
            axis.set_major_formatter(lambda value, _: f"{value:g}")
        if isinstance(axis.get_minor_formatter(), LogFormatterMathtext):
            axis.set_minor_formatter(_PlainMinor())


def entries(axes: Sequence[Axes]) -> dict[str, Any]:
    """For a legend: each label in these panels once, with its line."""
    found: dict[str, Any] = {}
    for ax in axes:
        handles, labels = ax.get_legend_handles_labels()
        found |= dict(zip(labels, handles, strict=True))
    return found


def legend(row: Sequence[Axes]) -> None:
    """One for a row of panels, beside it."""
    if lines := entries(row):
        place: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1.02, 0.5)}
        row[-1].legend(lines.values(), lines, ncols=1 + len(lines) // 13, **place)


def letter(figure: Figure) -> None:
    """Put (a), (b) and so on before the titles of its panels."""
    axes = [ax for ax in figure.axes if ax.get_label() != "<colorbar>"]
    for mark, ax in zip(ascii_lowercase, axes if axes[1:] else (), strict=False):
        title = ax.get_title()
        ax.set_title("")
        ax.set_title(f"({mark}) {title}", loc="left", fontsize=ax.xaxis.label.get_fontsize())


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
    """A statement's `bound` against a key. For pooled jobs it is the mean of theirs."""
    rows = [
        (run.k if x == "K" else run.settings[x], row["bound"])
        for run in sweep.runs
        for row in run.bounds
        if row["name"] == name
    ]
    return pd.DataFrame(rows, columns=["x", "bound"]).groupby("x", as_index=False).mean()
