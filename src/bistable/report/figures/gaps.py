"""Losses and gaps at a paper's text width: its two figures, and the curves of any run."""

import math
import textwrap
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator, NullFormatter

from bistable.report import names, product, tables
from bistable.report.figures import panels
from bistable.report.series import line_keys
from bistable.report.styles import CROWD
from bistable.report.sweep import Sweep

# In inches and points. Two-column papers have a text width of 6.75 to 7 inches.
WIDTH, ROW, TYPE = 6.75, 2.05, 8
PRINT = {
    "font.size": TYPE,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
}
# What the axis of a gap shows, where the panel's title has its name.
DIFFERENCES = {
    "train_val_gap": "validation − training loss",
    "swap_gap": "unseen − seen loss",
}
# The most panels for users' own measurements.
ADDED = 6
M1 = "data.n_val"

# The x axis and the metric of a panel.
Panel = tuple[str, str]


def best_gap(sweep: Sweep) -> str:
    return "swap_gap" if "swap_gap" in sweep.metrics else "gap"


def figure1(sweep: Sweep, x: str = "k") -> Figure:
    metrics = ["val_loss", "test_loss", "train_val_gap", "swap_gap", "gap"]
    last = ("K·T", "swap_gap") if x == "k" and product.matches(sweep) else (x, "test_error")
    return _sheet(sweep, [*((x, metric) for metric in metrics), last, *_added(sweep, x)])


def figure2(sweep: Sweep, x: str = "k") -> Figure:
    wanted = [(x, "val_loss"), (x, "swap_gap"), (x, "gap")]
    if len(sweep.finished().values(M1)) > 1:
        wanted.append((M1, best_gap(sweep)))
    return _sheet(sweep, wanted + _added(sweep, x))


def curves(sweep: Sweep, x: str = "k") -> Figure:
    extra = [name for name in ("excess_loss", "beta_l1", "test_error") if name in sweep.metrics]
    metrics = ["train_loss", "val_loss", "test_loss", "train_val_gap", best_gap(sweep), *extra[:1]]
    return _sheet(sweep, [(x, metric) for metric in metrics] + _added(sweep, x))


def chosen(sweep: Sweep, metrics: Sequence[str], x: str = "k") -> Figure:
    return _sheet(sweep, [(x, metric) for metric in metrics])


def _added(sweep: Sweep, x: str) -> list[Panel]:
    return [(x, metric) for metric in sweep.added_metrics()[-ADDED:]]


def _sheet(sweep: Sweep, wanted: list[Panel]) -> Figure:
    wanted = [panel for panel in wanted if panel[1] in sweep.metrics] or wanted[:1]
    columns = 2 if len(wanted) == 4 else min(len(wanted), 3)
    rows = -(-len(wanted) // columns)
    with matplotlib.rc_context(PRINT):  # type: ignore[arg-type]
        layout = ConstrainedLayoutEngine(wspace=0.06, hspace=0.05)
        figure = Figure(figsize=(WIDTH, max(ROW * rows, 2.4)), layout=layout)
        for place, (x, metric) in enumerate(wanted, 1):
            _panel(figure.add_subplot(rows, columns, place), sweep, x, metric, 96 // columns)
        # Lines against m1 stand for other keys than those along the steps.
        apart = [ax for ax, (x, _) in zip(figure.axes, wanted, strict=True) if x == M1]
        _legend(figure, [ax for ax in figure.axes if ax not in apart])
        if panels.entries(apart):
            apart[0].legend(fontsize=TYPE - 1).set_in_layout(False)
        subject = panels.describe(sweep, "solver", "problem", "data", "T")
        crowded = len(sweep.split(line_keys(sweep, "k"))) > CROWD
        basis = f"means of {tables.repeats(sweep.runs)}" if crowded else tables.basis(sweep)
        figure.suptitle(textwrap.fill(f"{subject}: {basis}".lstrip(": "), 100), fontsize=TYPE + 1)
    return figure


def _panel(ax: Axes, sweep: Sweep, x: str, metric: str, characters: int) -> None:
    logarithmic = x == "K·T" or (x == M1 and metric == "swap_gap")
    panels.plot(ax, sweep, x, metric, log=logarithmic)
    title = sweep.title(metric)
    title = names.capitalised(title) if metric in names.METRICS else title
    ylabel = DIFFERENCES.get(metric, sweep.title(metric) if metric == "gap" else "")
    if metric == "gap":
        plain = all(run.summary.single_level for run in sweep.runs)
        title = "Plain estimate of the gap" if plain else "The paper's gap estimate"
        reach = max(map(abs, ax.get_ylim()))
        if ax.get_ylim()[0] < -reach / 2:  # noise around zero must not look like a fall
            ax.set_ylim(-reach, reach)
    if ax.get_yscale() == "log" and ax.get_ylim()[1] > 50 * ax.get_ylim()[0]:
        ax.yaxis.set_major_formatter(_power)
    if x == "K·T":
        title = "Gap by twins, against K·T"
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(_power)
        ax.xaxis.set_minor_formatter(NullFormatter())
        ax.set_xlim(left=min(ax.get_xlim()[0], ax.get_xlim()[1] / 10))  # so that it has a mark
    elif x == M1:
        title = f"{title}, against m₁"
    else:
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=x == "k", steps=[1, 2, 2.5, 5, 10]))
    ax.set_title(textwrap.fill(title, characters))
    ax.set(xlabel=_steps(sweep) if x == "k" else ax.get_xlabel(), ylabel=ylabel or _unit(metric))
    ax.tick_params(labelsize=TYPE - 1, length=2.5, width=0.6, pad=2)
    ax.tick_params(which="minor", length=1.2, width=0.4)
    ax.yaxis.get_offset_text().set_fontsize(TYPE - 1)


def _power(value: float, _: object) -> str:
    return "10" + f"{math.log10(value):.0f}".translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def _steps(sweep: Sweep) -> str:
    return "steps K" if any(run.summary.single_level for run in sweep.runs) else "outer steps K"


def _unit(metric: str) -> str:
    kind = metric.rpartition("_")[2]
    return kind if metric in names.METRICS and kind in ("loss", "error") else ""


def _legend(figure: Figure, axes: Sequence[Axes]) -> None:
    """Below the panels, in as many columns as fit. The figure grows by its height."""
    lines = panels.entries(axes)
    if lines:
        labels = [textwrap.fill(label, 100) for label in lines]
        columns = min(len(labels), max(1, 110 // (max(map(len, labels)) + 9)))
        columns = math.ceil(len(labels) / math.ceil(len(labels) / columns))  # even rows
        figure.legend(lines.values(), labels, loc="outside lower center", ncols=columns)
        height = -(-sum(label.count("\n") + 1 for label in labels) // columns)
        figure.set_figheight(figure.get_figheight() + 0.17 * height + 0.1)
