"""The scales and ticks of a panel's axes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import (
    LogFormatterMathtext,
    LogFormatterSciNotation,
    LogLocator,
    NullFormatter,
)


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
