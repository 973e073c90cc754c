"""Laying out a figure: rows of cells, each of which draws into its axes, and one legend."""

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Cell = Callable[[Axes], object] | None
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


def legend_entries(axes: Sequence[Axes]) -> dict[str, Any]:
    """Return each label in these panels once, with its line, in the order of the fullest panel."""
    by_panel = sorted(
        (ax.get_legend_handles_labels() for ax in axes), key=lambda entries: -len(entries[0])
    )
    return {label: line for entries in by_panel for line, label in zip(*entries, strict=True)}


def _legend(figure: Figure) -> None:
    """Add a legend below the panels, for the lines that no panel names. The figure grows by it."""
    named = legend_entries([ax for ax in figure.axes if ax.get_legend()])
    if lines := {k: line for k, line in legend_entries(figure.axes).items() if k not in named}:
        points = matplotlib.rcParams["font.size"]
        characters = int(130.5 * figure.get_figwidth() / points)  # that fit on one line
        labels = [textwrap.fill(label, characters - 10) for label in lines]
        columns = min(len(labels), max(1, characters // (max(map(len, labels)) + 9)))
        columns = math.ceil(len(labels) / math.ceil(len(labels) / columns))  # even rows
        figure.legend(lines.values(), labels, loc="outside lower center", ncols=columns)
        height = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
        figure.set_figheight(figure.get_figheight() + 0.02125 * points * height + 0.1)
