"""The estimators side by side."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bistable.report import tables
from bistable.report.figures import panels
from bistable.report.series import series
from bistable.report.styles import Style
from bistable.report.sweep import Sweep


def hypergradients(sweep: Sweep) -> Figure:
    figure, axes = panels.grid(2, 3, f"Hypergradient estimators: {tables.basis(sweep)}")
    styles = {name: Style.number(i) for i, name in enumerate(sweep.values("hypergradient"))}
    exact, reweighting = sweep.having("hypergradient_error"), sweep.having("auroc")
    curves = [
        (exact, "T", "hypergradient_error"),
        (reweighting, "k", "val_loss"),
        (reweighting, "k", "auroc"),
    ]
    for ax, (part, x, metric) in zip(axes[0], curves, strict=True):
        for name, style in styles.items():
            for line in series(part.where("hypergradient", name), x, metric):
                panels.band(ax, line.points(), f"{name} {line.label}".strip(), **style.options())
        panels.label(ax, sweep, x, metric)
        ax.set_title(panels.describe(part, "problem", "T"))
    panels.ticks(axes[0][0], exact.values("T"))
    panels.log_y(axes[0][0])
    panels.legend(axes[0])
    axes[1][0].remove()
    _cost(axes[1][1], reweighting.finished(), styles, "ms_per_step", "ms per step and replica")
    _cost(axes[1][2], reweighting.finished(), styles, "mb_per_replica", "peak MB of one replica")
    return figure


def _cost(ax: Axes, sweep: Sweep, styles: dict[str, Style], key: str, title: str) -> None:
    for run in sweep.runs:
        value = getattr(run.summary.cost, key) or math.nan
        value /= run.summary.replicas if key == "ms_per_step" else 1
        estimator = run.settings["hypergradient"]
        bar = ax.barh(sweep.name_of(run) or estimator, value, color=styles[estimator].colour)
        ax.bar_label(bar, fmt=" %.1f")
    ax.invert_yaxis()
    ax.margins(x=0.22)
    ax.set(xlabel=title, title=panels.describe(sweep, "problem", "T"))
