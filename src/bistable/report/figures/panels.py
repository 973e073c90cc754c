"""A figure is a table of cells, each of which draws into its axes. Most are a `Panel`."""

import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import (
    EngFormatter,
    LogFormatterMathtext,
    LogFormatterSciNotation,
    LogLocator,
    NullFormatter,
)

from bistable.core.errors import did_you_mean
from bistable.report.accuracy import in_percent
from bistable.report.series import COURSE, Series, line_keys, positions, series
from bistable.report.styles import COLOURS, Style, styles
from bistable.report.sweep import Sweep
from bistable.runs.files import METERS
from bistable.statistics.intervals import Estimate

Cell = Callable[[Axes], object] | None
# Where a panel can have a legend of its own.
LEGENDS: dict[str, dict[str, Any]] = {
    "right": {"loc": "center left", "bbox_to_anchor": (1.02, 0.5)},
    "below": {"loc": "upper center", "bbox_to_anchor": (0.5, -0.22), "fontsize": "small"},
    "inside": {"fontsize": "small"},
}
# The font size in points, and the other settings of a figure that is printed at its own size.
TYPE = 8
PRINT = {
    "font.size": TYPE,
    "axes.titlesize": TYPE,
    "figure.titlesize": TYPE + 1,
    "figure.constrained_layout.wspace": 0.06,
    "figure.constrained_layout.hspace": 0.05,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
}
# In inches: the least width of a panel, and the height of a row, at a width that the user asks for.
LEAST_WIDTH, ROW_HEIGHT = 2.1, 1.8
#: The width in inches that the user has asked for, which every `sheet` takes in place of its own.
ASKED_WIDTH: ContextVar[float | None] = ContextVar("asked_width", default=None)


@contextmanager
def at_width(width: float | None) -> Iterator[None]:
    """Draw every `sheet` for print at this width in inches. With None, each keeps its own."""
    token = ASKED_WIDTH.set(width)
    try:
        with matplotlib.rc_context(PRINT if width else {}):  # type: ignore[arg-type]
            yield
    finally:
        ASKED_WIDTH.reset(token)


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
        if self.legend and (count := len(_entries([ax]))):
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


def sheet(
    title: str,
    rows: Sequence[Sequence[Cell]],
    width: float = 0,
    height: float = 0,
    share: bool = False,
) -> Figure:
    """Return a figure of rows of cells, with one legend below them.

    If the user has asked for a width, the figure gets that, and rows that do not fit are broken.

    Args:
        title: The figure's heading.
        rows: Each row fills the width. A cell that is None stays empty.
        width: In inches. By default it follows from the number of cells, as does `height`.
        share: Give the cells of each row one y axis.
    """
    size = width or max(3.3 * max(map(len, rows)), 8), height or 2.7 * len(rows) + 0.6
    asked = ASKED_WIDTH.get()
    if asked and asked != width:
        fitting = max(1, int(asked / LEAST_WIDTH))
        if max(map(len, rows)) > fitting:
            rows, share = _broken(rows, fitting), False
        size = asked, max(ROW_HEIGHT * len(rows) + 0.3, size[1] * asked / size[0])
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(title, wrap=True)
    grid = figure.add_gridspec(len(rows), math.lcm(*map(len, rows)))
    for r, row in enumerate(rows):
        span, ax = grid.ncols // len(row), None
        for c, cell in enumerate(row):
            if cell:
                ax = figure.add_subplot(
                    grid[r, c * span : (c + 1) * span], sharey=ax if share else None
                )
                cell(ax)
                if asked and asked != width:
                    _wrap_texts(ax, asked / len(row))
                if share:
                    ax.label_outer()
    _legend(figure)
    return figure


def _broken(rows: Sequence[Sequence[Cell]], most: int) -> list[list[Cell]]:
    """Rearrange the cells in rows of at most `most`. Rows of unequal lengths stay apart."""
    filled: list[list[Cell]] = [[cell for cell in row if cell] for row in rows]
    if len(set(map(len, rows))) == 1:
        filled = [[cell for row in filled for cell in row]]
    broken = []
    for cells in filter(None, filled):
        broken += in_rows(cells, math.ceil(len(cells) / math.ceil(len(cells) / most)))
    return broken


def _wrap_texts(ax: Axes, inches: float) -> None:
    """Break the lines of a panel's title and of its axes' labels, so that they fit its size."""

    def wrapped(text: str, characters: float) -> str:
        return "\n".join(textwrap.fill(line, int(characters)) for line in text.split("\n"))

    ax.set_title(wrapped(ax.get_title(), 13 * inches))
    ax.set_xlabel(wrapped(ax.get_xlabel(), 13 * inches))
    ax.set_ylabel(wrapped(ax.get_ylabel(), 14 * ROW_HEIGHT))


def in_rows(cells: Sequence[Cell], most: int) -> list[list[Cell]]:
    """Arrange cells in rows of at most `most`, and pad the last row with empty ones."""
    columns = min(len(cells), most)
    padded = [*cells, *[None] * (-len(cells) % columns)]
    return [padded[i : i + columns] for i in range(0, len(padded), columns)]


def _entries(axes: Sequence[Axes]) -> dict[str, Any]:
    """Return each label in these panels once, with its line, in the order of the fullest panel."""
    by_panel = sorted(
        (ax.get_legend_handles_labels() for ax in axes), key=lambda entries: -len(entries[0])
    )
    return {label: line for entries in by_panel for line, label in zip(*entries, strict=True)}


def _legend(figure: Figure) -> None:
    """Add a legend below the panels, for the lines that no panel names. The figure grows by it."""
    named = _entries([ax for ax in figure.axes if ax.get_legend()])
    if lines := {k: line for k, line in _entries(figure.axes).items() if k not in named}:
        points = matplotlib.rcParams["font.size"]
        characters = int(130.5 * figure.get_figwidth() / points)  # that fit on one line
        labels = [textwrap.fill(label, characters - 10) for label in lines]
        columns = min(len(labels), max(1, characters // (max(map(len, labels)) + 9)))
        columns = math.ceil(len(labels) / math.ceil(len(labels) / columns))  # even rows
        figure.legend(lines.values(), labels, loc="outside lower center", ncols=columns)
        height = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
        figure.set_figheight(figure.get_figheight() + 0.02125 * points * height + 0.1)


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


def ticks(ax: Axes, values: Sequence[float]) -> None:
    """Mark the x axis at the values if they are few, and make it logarithmic if all are above 0."""
    if len(values) and min(values) > 0:
        ax.set_xscale("log")
    if len(values) <= 8:
        ax.set_xticks(values, [f"{value:g}" for value in values])
    ax.set_xticks([], minor=True)


def log_y(ax: Axes) -> None:
    """Make the y axis logarithmic. The means set its limits, as an interval may reach below 0."""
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
    for line in ax.lines:  # or a line plunges to the axis at each mean that is not positive
        line.set_ydata(np.ma.masked_less_equal(line.get_ydata(), 0))
    if high / low < 50:
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_minor_formatter(NullFormatter())


class _PlainMinor(LogFormatterSciNotation):
    """Labels the same minor ticks as Matplotlib does, but with plain numbers."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"


def plain_numbers(ax: Axes) -> None:
    """Label logarithmic axes with plain numbers, since `STYLE` turns Matplotlib's formulas off."""
    for axis in ax.xaxis, ax.yaxis:
        if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
            axis.set_major_formatter(lambda value, _: f"{value:g}")
        if isinstance(axis.get_minor_formatter(), LogFormatterMathtext):
            axis.set_minor_formatter(_PlainMinor())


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
