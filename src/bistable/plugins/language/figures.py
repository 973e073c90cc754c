"""Weights for sources: the shares, their course, and what they gain over equal weights."""

from collections import Counter
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bistable.core.errors import InputError
from bistable.plugins.language import SHARE
from bistable.plugins.language.report import largest_first, shares, step_of_shares, with_shares
from bistable.report import names, tables
from bistable.report.figures.panels import band
from bistable.report.figures.sheets import Cell, sheet
from bistable.report.series import line_keys, series
from bistable.report.styles import COLOURS, Style
from bistable.report.sweep import Sweep

# The most jobs that are drawn, and the most names along an axis.
MOST_JOBS, MOST_NAMES = 6, 16
GREY = "#999999"


def sources(sweep: Sweep, x: str = "k") -> Figure:
    """Draw a row for each job: its shares, their course, and their gain over equal weights.

    Only the largest sources have a colour, and a line along the steps.
    """
    if not (part := with_shares(sweep)).runs:
        raise InputError(
            "figure=sources needs learned shares. Run with problem=source_weights, and with step "
            "sizes at which a repeat does not diverge."
        )
    jobs = [each.longest() for each in part.split(line_keys(part, x)).values()]
    total = Counter[str]()
    for run in jobs[:MOST_JOBS]:
        total.update({name: share.mean for name, share in shares(run).items()})
    short = names.shortened(list(total))
    labels = {name: sweep.label(f"{SHARE}_{name}", text) for name, text in short.items()}
    styles = {name: Style.number(i) for i, (name, _) in enumerate(total.most_common(len(COLOURS)))}
    rows: list[list[Cell]] = []
    for run in jobs[:MOST_JOBS]:
        job = part.part([run])
        rows.append([partial(_shares, job, sweep.name_of(run), labels, styles)])
        rows[-1] += [partial(_courses, job, x, labels, styles)]
        if "control_loss" in run.courses:
            rows[-1].append(partial(_gain, job, x))
    title = f"Weights for the sources: {tables.basis(part, intervals=False)}"
    if any(share.has_interval for share in shares(jobs[0]).values()):
        title += ", with 95% intervals"
    if len(jobs) > MOST_JOBS:
        title += f". The first {MOST_JOBS} of {len(jobs)} jobs"
    return sheet(title, rows, 10.5, 3 * len(rows) + 0.4)


def _shares(
    job: Sweep, title: str, labels: dict[str, str], styles: dict[str, Style], ax: Axes
) -> None:
    """Draw the largest shares with their intervals, beside the share of equal weights."""
    ranked = largest_first(job.runs[0])
    shown = list(ranked)[:MOST_NAMES]
    for row, name in enumerate(shown):
        colour, share = styles[name].colour if name in styles else GREY, ranked[name]
        ax.errorbar(share.mean, row, xerr=share.interval, fmt="o", capsize=3, color=colour)
    ax.axvline(1 / len(ranked), color=GREY, linewidth=0.8, label="equal weights")
    ax.set_yticks(range(len(shown)), [labels[name] for name in shown])
    which = "Shares" if len(shown) == len(ranked) else f"The largest {len(shown)} of {len(ranked)}"
    ax.set(xlabel=SHARE, xlim=(0, min(ax.get_xlim()[1], 1)), ylim=(len(shown) - 0.5, -0.5))
    ax.set_title(title or f"{which} at k = {step_of_shares(job.runs[0])}")


def _courses(
    job: Sweep, x: str, labels: dict[str, str], styles: dict[str, Style], ax: Axes
) -> None:
    """Draw the share of each source that has a style, along `x`."""
    for name, style in styles.items():
        for line in series(job, x, f"{SHARE}_{name}"):
            band(ax, line, labels[name], **style.options())
    ax.axhline(1 / len(shares(job.runs[0])), color=GREY, linewidth=0.8, zorder=1)
    ax.set(title="Shares along the way", ylabel=SHARE, ylim=(0, min(ax.get_ylim()[1], 1)))
    _along(job, x, ax)


def _gain(job: Sweep, x: str, ax: Axes) -> None:
    """Draw the gain over the control along `x`."""
    for line in series(job, x, "gain"):
        band(ax, line, "", color="black")
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=1)
    loss = job.title("test_loss" if "test_loss" in job.metrics else "heldout_loss")
    ax.set(title="Gain over equal weights at each step", ylabel=f"fall in {loss}")
    _along(job, x, ax)


def _along(job: Sweep, x: str, ax: Axes) -> None:
    """Mark and label the x axis."""
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=x == "k", steps=[1, 2, 5, 10]))
    ax.set_xlabel(job.axis(x))
