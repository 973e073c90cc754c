"""Drawing a metric's means and intervals into one panel of a figure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import (
    EngFormatter,
    LogLocator,
    NullFormatter,
)

from bistable.core.errors import did_you_mean
from bistable.report.accuracy import in_percent
from bistable.report.figures.scales import log_y, plain_numbers, ticks
from bistable.report.figures.sheets import ASKED_WIDTH, legend_entries
from bistable.report.series import COURSE, Series, line_keys, positions, series
from bistable.report.styles import COLOURS, Style, styles
from bistable.report.sweep import Sweep
from bistable.runs.files import METERS
from bistable.statistics.intervals import Estimate

# Where a panel can have a legend of its own.
LEGENDS: dict[str, dict[str, Any]] = {
    "right": {"loc": "center left", "bbox_to_anchor": (1.02, 0.5)},
    "below": {"loc": "upper center", "bbox_to_anchor": (0.5, -0.22), "fontsize": "small"},
    "inside": {"fontsize": "small"},
}


class _Accuracy(Series):
    """The line of an error, drawn as an accuracy in percent."""

    def band(self) -> dict[str, np.ndarray]:
        error = super().band()
        return {
            "mean": in_percent(error["mean"]),
            "interval": 100 * error["interval"],
            "low": in_percent(error["high"]),
            "high": in_percent(error["low"]),
        }


@dataclass(frozen=True)
class Panel:
    """A metric against `x`, with a line for each combination of the other keys."""

    sweep: Sweep
    x: str
    metric: str
    title: str = ""
    #: The axes that are logarithmic, as in "xy". An axis of a key's positive values always is.
    log: str = ""
    #: A key whose values keep their colours from panel to panel.
    by: str = ""
    #: Where the panel has a legend of its own, as a key of `LEGENDS`.
    legend: str = ""
    xlabel: str = ""

    def lines(self) -> Iterator[tuple[Series, Style]]:
        """Yield each line with its style."""
        sweep, keys, uses = self.sweep, line_keys(self.sweep, self.x), Counter[int]()
        if self.by:
            keys = [self.by, *(key for key in keys if sweep.varies(key, [self.by]))]
        style_of = styles(sweep, keys)
        error = sweep.accuracies.get(self.metric)
        for line in series(sweep, self.x, error or self.metric, keys):
            if error:
                line = _Accuracy(**vars(line))
            style = style_of[line.at]
            if self.by:
                i = sweep.whole.values(self.by).index(line.at[0])
                style = replace(Style.number(i), dash=i + uses[i])
                uses[i] += 1
            yield line.trained() if self.log and self.x in COURSE else line, style

    def __call__(self, ax: Axes) -> None:
        """Draw the lines and their frame into `ax`."""
        crowds = defaultdict(list)
        for line, style in self.lines():
            if style.group:
                crowds[style].append(line)
            else:
                band(ax, line, line.label, **style.options())
        for style in sorted(crowds, key=lambda style: style.marker):
            _crowd(ax, crowds[style], style)
        self.frame(ax)

    def frame(self, ax: Axes) -> None:
        """Set the scales, ticks, labels and legend around what has been drawn."""
        sweep, x = self.sweep, self.x
        if x not in COURSE:
            places = positions(sweep, x)
            if all(value == place for value, place in places.items()):
                ticks(ax, list(places))
            else:
                ax.set_xticks(list(places.values()), [sweep.short(x, value) for value in places])
        elif "x" in self.log and ax.dataLim.x1 > 0:
            ax.set_xscale("log")
            is_tight = ASKED_WIDTH.get() and ax.dataLim.x1 > 20 * ax.dataLim.minposx
            marked = LogLocator(subs=(1,) if is_tight else (1, 2, 5))
            ax.xaxis.set(major_locator=marked, minor_formatter=NullFormatter())
        if "y" in self.log:
            log_y(ax)
        elif self.metric.endswith("gap"):
            ax.axhline(0, color="#999999", linewidth=0.8, zorder=1)
        plain_numbers(ax)
        if x in METERS[1:]:
            ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        ax.set(xlabel=sweep.axis(x, self.xlabel), ylabel=sweep.title(self.metric))
        if self.title:
            ax.set_title(self.title)
        if self.legend and (count := len(legend_entries([ax]))):
            where = "inside" if ASKED_WIDTH.get() else self.legend
            legend = ax.legend(ncols=1 + count // 13, **LEGENDS[where])
            legend.set_in_layout(where != "inside")


def plot(ax: Axes, sweep: Sweep, x: str, metric: str, log: bool = False) -> Axes:
    """Draw a metric's mean and interval, with a line for each combination of the other swept keys.

    Args:
        ax: The Matplotlib axes to draw into, which are returned.
        sweep: The jobs.
        x: "k", a cost such as "seconds", or a swept key such as "T".
        metric: A column of `metrics.csv`, or an accuracy in percent such as "test_accuracy".
        log: Make the y axis logarithmic.
    """
    if metric not in (known := [*sweep.whole.metrics, *sweep.accuracies]):
        sweep.warn(f"No job has measured {metric!r}.{did_you_mean(metric, known)}")
    Panel(sweep, x, metric, log="y" if log else "")(ax)
    return ax


def band(ax: Axes, line: Series, label: str, **style: Any) -> None:
    """Draw a mean with its interval. A cross marks where repeats have diverged."""
    x = line.x
    mean, _, low, high = line.band().values()
    every = 1 if len(x) <= 8 else len(x) // 5
    ax.plot(x, mean, label=_as_text(label), markevery=((len(x) - 1) % every, every), **style)
    if len(x) == 1:
        ax.errorbar(x, mean, np.abs([mean - low, high - mean]), color=style["color"], capsize=3)
    ax.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)
    _crosses(ax, [line], style["color"])


def _as_text(label: str) -> str:
    """Escape dollar signs, between which Matplotlib would read a formula outside a report."""
    return label.replace("$", r"\$") if matplotlib.rcParams["text.parse_math"] else label


def _crosses(ax: Axes, lines: Sequence[Series], colour: str) -> None:
    """Mark along the top of the panel where each line first loses a repeat to divergence."""
    if at := [x for line in lines for x in line.x[line.lost.any(axis=1)][:1]]:
        ax.plot(at, [0.97] * len(at), "x", color=colour, ms=7, transform=ax.get_xaxis_transform())


def _crowd(ax: Axes, lines: Sequence[Series], style: Style) -> None:
    """Draw the means of many lines that share a style, without bands and with one legend entry."""
    x = np.concatenate([np.append(line.x, np.nan) for line in lines])
    mean = np.concatenate([np.append(line.band()["mean"], np.nan) for line in lines])
    lost = sum(line.lost.any() for line in lines)
    label = _as_text(style.group) + (f" ({lost} with diverged repeats)" if lost else "")
    marker = "." if len(x) == 2 * len(lines) else None  # lines of one point
    ax.plot(x, mean, label=label, linewidth=0.7, alpha=0.7, **style.options(marker=marker))
    _crosses(ax, lines, style.colour)


def dots(ax: Axes, labels: Sequence[str], values: Sequence[Estimate], xlabel: str) -> None:
    """Draw estimates with their intervals, one below the other, and mark the first."""
    for row, value in enumerate(values):
        colour = COLOURS[1] if row == 0 else COLOURS[0]
        ax.errorbar(value.mean, row, xerr=value.interval, fmt="o", capsize=3, color=colour)
    if np.isfinite(values[0].mean):
        ax.axvline(values[0].mean, color=COLOURS[1], linewidth=0.8, linestyle=":")
    if ASKED_WIDTH.get():
        ax.tick_params(labelsize="small")
    ax.set_yticks(range(len(labels)), labels)
    ax.set(xlabel=xlabel, ylim=(len(labels) - 0.5, -0.5))
