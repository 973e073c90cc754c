"""Runs with folds: the seen and the unseen loss along the steps, and what stopping gains."""

import math
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, SymmetricalLogLocator

from bistable.core.errors import InputError
from bistable.report import names, stops, tables
from bistable.report.figures.gaps import ADDED, M1
from bistable.report.figures.panels import Panel, band
from bistable.report.figures.sheets import Cell, in_rows, sheet
from bistable.report.overfitting import CONTROL, HELDOUT, Gain, answer_of, least_at
from bistable.report.series import COURSE, line_keys, series
from bistable.report.styles import COLOURS, CROWD
from bistable.report.sweep import Sweep
from bistable.runs.reading import Run

GREY = "#999999"
LINES = {
    "val": ("validation", COLOURS[1], "--"),
    "heldout": ("held out", COLOURS[0], "-"),
    "test": ("test", COLOURS[2], ":"),
}
# Each rule to stop by, with the metric whose least value it takes, and its colour.
RULES = {
    "at K": (None, GREY),
    "at the least val_loss": ("val_loss", COLOURS[1]),
    "at best_k, by the folds": (HELDOUT, COLOURS[0]),
    "at the best step in hindsight": ("test_loss", COLOURS[2]),
}
#: If hindsight gains less than this in test loss, the figure gives no fraction of it.
LEAST_GAIN = 0.05


def overfitting(sweep: Sweep, x: str = "k") -> Figure:
    """Draw the seen and the unseen loss of each job, and for a single job its error too.

    Of a crowd of jobs, it shows those with the least held-out loss.
    """
    folded = _folded(sweep, "overfitting")
    keys, title = line_keys(folded, x), "Have I overfitted the validation set?"
    jobs = {at: part.longest() for at, part in folded.split(keys).items()}
    shown = sorted(jobs.values(), key=lambda run: stops.kept(run).mean)[:CROWD]
    cells: list[Cell] = [
        partial(_losses, folded.part([run]), x, "loss", folded.name(keys, at))
        for at, run in jobs.items()
        if run in shown
    ]
    if len(jobs) == 1:
        scores = [score for score in ("error", "mae") if f"heldout_{score}" in folded.metrics]
        cells += [partial(_losses, folded.part(shown), x, score, "") for score in scores]
    if len(jobs) > CROWD:
        title += f" The best {CROWD} of {len(jobs)} jobs."
    cells += [Panel(folded, x, metric) for metric in folded.added_metrics()[-ADDED:]]
    rows = in_rows(cells, 2 if len(cells) == 4 else 3)
    return sheet(f"{title}\n{names.capitalised(tables.basis(folded))}", rows)


def _folded(sweep: Sweep, figure: str) -> Sweep:
    """Return the jobs that have folds, or raise `InputError` if none has."""
    if not (folded := stops.with_folds(sweep)).runs:
        raise InputError(f"figure={figure} needs folds. Run again with folds=5.")
    return folded


def _losses(job: Sweep, x: str, score: str, title: str, ax: Axes) -> None:
    """Draw one job's `score` on each set along `x`, and mark where to stop."""
    run, answer = job.runs[0], answer_of(job.runs[0])
    assert answer.stop is not None
    best, end = answer.stop.k, answer.stop.end
    for on, (label, colour, dashes) in LINES.items():
        for line in series(job, x, f"{on}_{score}"):
            band(ax, line, job.label(f"{on}_loss", label), color=colour, linestyle=dashes)
    place = dict(zip(run.steps, COURSE[x](run), strict=True))
    if score == "loss" and answer.gain:
        _control(job, x, answer.gain, place, ax)
    stop, on_axis = place[best], ax.get_xaxis_transform()
    ax.axvline(stop, color="black", linewidth=0.9, label="where to stop")
    best_steps = [place[k] for k in least_at(run)]
    label, low = "each repeat's best_k", [0.02] * len(best_steps)
    ax.plot(best_steps, low, "k^", label=label, alpha=0.6, clip_on=False, transform=on_axis)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=x == "k", steps=[1, 2, 5, 10]))
    if x == "k" and best < end / 8:  # or the fall would lie on the axis
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        marked = SymmetricalLogLocator(base=10, linthresh=1, subs=(1, 3) if end < 999 else (1,))
        ax.xaxis.set(major_locator=marked, minor_locator=NullLocator())
    side = -1 if stop > 0.7 * place[end] else 1
    text, ha = f"k = {best}", "left" if side > 0 else "right"
    ax.annotate(text, (stop, 1), (4 * side, -2), on_axis, "offset points", ha=ha, va="top")
    ylabel = "mean absolute error" if score == "mae" else score
    ax.set(xlabel=job.axis(x), ylabel=ylabel, title=title or names.capitalised(ylabel))


def _control(job: Sweep, x: str, gain: Gain, place: dict[int, float], ax: Axes) -> None:
    """Draw the control's loss on new data, and mark its best step."""
    for line in series(job, x, CONTROL):
        label = job.label(CONTROL, "control, without learning x")
        band(ax, line, label, color=GREY, linestyle="-.")
    if gain.control_k is not None:
        label = "the control's best step"
        ax.plot(place[gain.control_k], gain.control_loss, "o", color=GREY, label=label)


def stopping(sweep: Sweep) -> Figure:
    """Draw the test loss of each job under each rule to stop by, with a panel for each problem."""
    folded = sweep.part(r for r in _folded(sweep, "stopping").runs if "test_loss" in r.courses)
    if not folded.runs:
        raise InputError("figure=stopping needs a test set. Give one, or use figure=overfitting.")
    parts = folded.split(["problem"] if folded.varies("problem") else []).values()
    cells = [partial(_rules, part) for part in parts]
    return sheet(f"Where to stop: {tables.basis(folded)}", in_rows(cells, 2), 9.5)


def _rules(sweep: Sweep, ax: Axes) -> None:
    """Draw a group of bars for each job, with a bar for each rule."""
    runs, width = sweep.in_order(), 0.8 / len(RULES)
    for i, (label, (metric, colour)) in enumerate(RULES.items()):
        losses = [
            run.estimate("test_loss", least_at(run, metric) if metric else None) for run in runs
        ]
        places = np.arange(len(runs)) + width * (i - (len(RULES) - 1) / 2)
        means, errors = [each.mean for each in losses], [each.interval for each in losses]
        bars = ax.bar(places, means, width, yerr=errors, color=colour, label=label, ecolor="#333")
        ax.bar_label(bars, fmt="%.2f", label_type="center", rotation=90, color="white", size=8)
    keys = sweep.keys or [M1]
    labels = [
        f"{sweep.name(keys, map(run.settings.get, keys))}\n{_fraction_gained(run)}" for run in runs
    ]
    ax.set_xticks(range(len(runs)), labels)
    ax.set(ylabel=sweep.title("test_loss"), title=sweep.shared("problem"))
    ax.grid(False, axis="x")


def _fraction_gained(run: Run) -> str:
    """Say how much stopping at `best_k` gains over K, as a fraction of what hindsight gains."""
    end, best, least = (
        run.estimate("test_loss", k).mean for k in (None, least_at(run), least_at(run, "test_loss"))
    )
    if math.isnan(end) or end - least < LEAST_GAIN:
        return "little to gain"
    return f"{(end - best) / (end - least):.0%} of the gain"


FIGURES = (overfitting, stopping)
