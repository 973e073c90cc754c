"""Losses and gaps: the paper's two figures and the curves of any run, at a paper's text width."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from bistable.report import names, stops, tables, verdicts
from bistable.report.figures.panels import Panel
from bistable.report.figures.sheets import ASKED_WIDTH, PRINT, TYPE, in_rows, sheet
from bistable.report.request import WIDTHS
from bistable.report.series import line_keys
from bistable.report.styles import CROWD
from bistable.report.sweep import Sweep

# The figure's width and a row's height in inches.
WIDTH, ROW = WIDTHS["text"], 2.05
# The most panels for users' own measurements.
ADDED = 6
# The characters that fit into the titles of one row of panels, at the text's width.
TITLE_CHARACTERS = 96
# A panel with room for fewer characters than this is small.
SMALL = 26
M1, PER = "data.n_val", "problem.per"


def figure1(sweep: Sweep, x: str = "k") -> Figure:
    """Draw the paper's Figure 1: losses and gaps along the steps, and the gap against K·T."""
    loss, error = (stops.unseen(sweep, score) for score in ("loss", "error"))
    metrics = ["val_loss", loss, "train_val_gap", stops.gap(sweep), "gap"]
    last = ("K·T", "swap_gap") if x == "k" and any(verdicts.matches(sweep)) else (x, error)
    return _for_print(sweep, [*((x, metric) for metric in metrics), last, *_added(sweep, x)])


def figure2(sweep: Sweep, x: str = "k") -> Figure:
    """Draw the paper's Figure 2: the validation loss and the gaps, and the gap against m₁."""
    sizes = [(M1, stops.gap(sweep))] if sweep.finished().varies(M1) else []
    wanted = [(x, "val_loss"), (x, stops.gap(sweep)), (x, "gap"), *sizes]
    return _for_print(sweep, wanted + _added(sweep, x))


def curves(sweep: Sweep, x: str = "k") -> Figure:
    """Draw the losses, the gaps and any added metrics of any runs."""
    loss, error = (stops.unseen(sweep, score) for score in ("loss", "error"))
    extra = [name for name in ("excess_loss", "beta_l1", error) if name in sweep.metrics]
    metrics = ["train_loss", "val_loss", loss, "train_val_gap", stops.gap(sweep), *extra[:1]]
    return chosen(sweep, metrics + sweep.added_metrics()[-ADDED:], x)


def chosen(sweep: Sweep, metrics: Sequence[str], x: str = "k") -> Figure:
    """Draw a panel for each of these metrics."""
    return _for_print(sweep, [(x, metric) for metric in metrics])


def weight_decay(sweep: Sweep) -> Figure:
    """Draw the gap and the test loss against the number of penalties, in a column for each m₁."""
    if not sweep.varies(PER) or None in sweep.values(PER):
        return curves(sweep)
    parts, xlabel = sweep.split([M1]).values(), "one penalty for each"
    rows = [
        [Panel(part, PER, metric, part.shared(M1), xlabel=xlabel) for part in parts]
        for metric in (stops.gap(sweep), stops.unseen(sweep))
    ]
    with matplotlib.rc_context({"axes.xmargin": 0.15}):
        return sheet(f"Learned weight decay: {tables.basis(sweep)}", rows, share=True)


def few_shot(sweep: Sweep) -> Figure:
    """Draw the gap and the error on novel classes against K, and against T and m₁ if swept."""
    swept = [key for key in ("T", M1) if sweep.finished().varies(key)]
    if not swept or "novel_error" not in sweep.metrics:
        return chosen(sweep, ["val_loss", stops.unseen(sweep), stops.gap(sweep), "novel_error"])
    longest = sweep.where("K", sweep.values("K")[-1])
    columns = [(sweep, "k", ""), *((longest, x, f"at {longest.shared('K')}") for x in swept)]
    labels = {"k": "outer steps K", M1: "training tasks m₁"}
    rows = [
        [Panel(p, x, metric, at, legend=legend, xlabel=labels.get(x, "")) for p, x, at in columns]
        for metric, legend in ((stops.gap(sweep), ""), ("novel_error", "below"))
    ]
    return sheet(f"Few-shot learning: {tables.basis(sweep)}", rows, height=7.2, share=True)


def _added(sweep: Sweep, x: str) -> list[tuple[str, str]]:
    """Return the axis and the metric of each panel for users' and plugins' metrics."""
    return [(x, metric) for metric in sweep.added_metrics()[-ADDED:]]


def _for_print(sweep: Sweep, wanted: list[tuple[str, str]]) -> Figure:
    """Return a figure for print. `wanted` has each panel's x axis and metric."""
    known, width = [*sweep.metrics, *sweep.accuracies], ASKED_WIDTH.get() or WIDTH
    wanted = [panel for panel in dict.fromkeys(wanted) if panel[1] in known] or wanted[:1]
    columns, row_height = _layout(len(wanted), width)
    characters = int(TITLE_CHARACTERS * width / WIDTH) // columns
    cells = [partial(_panel, sweep, *panel, characters, len(wanted) == 1) for panel in wanted]
    rows = in_rows(cells, columns)
    basis = tables.basis(sweep, intervals=len(sweep.split(line_keys(sweep, "k"))) <= CROWD)
    title = f"{sweep.shared('solver', 'problem', 'data', 'T')}: {basis}".lstrip(": ")
    with matplotlib.rc_context(PRINT):  # type: ignore[arg-type]
        return sheet(title, rows, width, max(row_height * len(rows), min(2.4, 0.66 * width)))


def _layout(panels: int, width: float) -> tuple[int, float]:
    """Return how many of the panels stand side by side at this width, and the height of a row."""
    if width >= 5:
        return 2 if panels == 4 else min(panels, 3), ROW
    if width >= 3 and panels > 3:
        return 2, 1.55
    return 1, 1.7


def _panel(sweep: Sweep, x: str, metric: str, characters: int, is_alone: bool, ax: Axes) -> None:
    """Draw a metric against x for print, with a title of at most `characters` on each line.

    A panel that `is_alone` in its figure has the title on its y axis.
    """
    panel, is_small = Panel(sweep, x, metric), characters < SMALL
    if x == "K·T":
        panel = replace(panel, log="xy", xlabel="K·T" if is_small else "")
    elif x == M1:  # these lines stand for other keys than those along the steps
        panel = replace(panel, log="y" if metric == "swap_gap" else "", legend="inside")
    elif x == "k":
        panel = replace(panel, xlabel="steps K" if "training" in sweep.seen else "outer steps K")
    panel(ax)
    facts = sweep.metric(metric)
    title = names.capitalised(facts.title) if facts.title != metric else metric
    if metric == "gap":
        is_single_level = sweep.seen == ["training"]
        title = "Plain estimate of the gap" if is_single_level else "The paper's gap estimate"
        reach = max(map(abs, ax.get_ylim()))
        if ax.get_ylim()[0] < -reach / 2:  # noise around zero must not look like a fall
            ax.set_ylim(-reach, reach)
    if ax.get_yscale() == "log" and ax.get_ylim()[1] > 50 * ax.get_ylim()[0]:
        ax.yaxis.set_major_formatter(_power)
    if x == "K·T":
        title = "Gap by twins, against K·T"
        ax.xaxis.set(major_locator=LogLocator(), major_formatter=_power)
        ax.set_xlim(left=min(ax.get_xlim()[0], ax.get_xlim()[1] / 10))  # so that it has a mark
    elif x == M1:
        title = f"{title}, against m₁"
    else:
        most = 3 if is_small else 5
        ax.xaxis.set_major_locator(MaxNLocator(most, integer=x == "k", steps=[1, 2, 2.5, 5, 10]))
    title = sweep.label(metric, title)
    if is_alone:
        ax.set_ylabel(textwrap.fill(title, 32))
    elif is_small:  # the title must do without a label of the y axis, and leave room for its letter
        lines = textwrap.fill(f"(a) {title}", characters - 4)
        ax.set(title=lines.removeprefix("(a)").lstrip(), ylabel="")
    else:
        ax.set(title=textwrap.fill(title, characters), ylabel=facts.axis)
    ax.tick_params(labelsize=TYPE - 1, length=2.5, width=0.6, pad=2)
    ax.tick_params(which="minor", length=1.2, width=0.4)
    ax.yaxis.get_offset_text().set_fontsize(TYPE - 1)


def _power(value: float, _: object) -> str:
    """Format a tick as a power of ten, in plain text."""
    return "10" + f"{math.log10(value):.0f}".translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


FIGURES = (figure1, figure2, curves, weight_decay, few_shot)
