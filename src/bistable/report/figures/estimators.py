"""The estimators side by side."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bistable.report import names
from bistable.report.figures import panels
from bistable.report.series import series
from bistable.report.sweep import Sweep


def hypergradients(sweep: Sweep) -> Figure:
    figure, axes = panels.grid(2, 3, f"Hypergradient estimators: {panels.bands(sweep)}")
    colours = dict(zip(sweep.values("hypergradient"), panels.COLOURS, strict=False))
    exact, reweighting = sweep.having("hypergradient_error"), sweep.having("auroc")
    curves = [
        (exact, "T", "hypergradient_error"),
        (reweighting, "k", "val_loss"),
        (reweighting, "k", "auroc"),
    ]
    for ax, (part, x, metric) in zip(axes[0], curves, strict=True):
        for name, colour in colours.items():
            # lowrank lies on top of unrolled.
            style = {"color": colour, "linestyle": ":" if name == "lowrank" else "-"}
            for line in series(part.where("hypergradient", name), x, metric):
                panels.band(ax, line.points(), f"{name} {line.label}".strip(), **style)
        panels.label(ax, x, metric)
        ax.set_title(panels.describe(part, "problem", "T"))
    panels.ticks(axes[0][0], exact.values("T"))
    panels.log_y(axes[0][0])
    panels.legend(axes[0])
    axes[1][0].remove()
    _cost(axes[1][1], reweighting.finished(), colours, "ms_per_step", "ms per step and replica")
    _cost(axes[1][2], reweighting.finished(), colours, "mb_per_replica", "peak MB of one replica")
    return figure


def _cost(ax: Axes, sweep: Sweep, colours: dict[str, str], key: str, title: str) -> None:
    for run in sweep.runs:
        value = getattr(run.summary.cost, key) or math.nan
        value /= run.summary.replicas if key == "ms_per_step" else 1
        name = (
            names.settings(sweep.keys, [run.settings[k] for k in sweep.keys])
            or run.settings["hypergradient"]
        )
        ax.bar_label(
            ax.barh(name, value, color=colours[run.settings["hypergradient"]]), fmt=" %.1f"
        )
    ax.invert_yaxis()
    ax.margins(x=0.22)
    ax.set(xlabel=title, title=panels.describe(sweep, "problem", "T"))
