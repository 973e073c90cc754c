"""Drawing published numbers as points on our curves."""

from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes

from bistable.plugins.papers.published import Published
from bistable.report.figures.panels import Panel, band

#: How a published number is marked. Our own lines have no markers in these panels.
POINT: dict[str, Any] = {"marker": "o", "markersize": 6, "markerfacecolor": "white", "ls": "none"}


@dataclass(frozen=True)
class Beside:
    """A panel along the steps, with the published numbers as points in the colours of our lines."""

    panel: Panel
    published: Published
    #: What the legend calls the points.
    label: str = "published"

    def __call__(self, ax: Axes) -> None:
        """Draw the lines, the points and their frame into `ax`."""
        metric, any_points = self.panel.metric, False
        for line, style in self.panel.lines():
            band(ax, line, line.label, **style.options(marker=None))
            for run, row in self.published.pairs(line.part):
                if metric in row.values:
                    ax.plot(row.k or run.k, row.values[metric], color=style.colour, **POINT)
                    any_points = True
        if any_points:
            ax.plot([], [], color="black", label=self.label, **POINT)
        self.panel.frame(ax)
