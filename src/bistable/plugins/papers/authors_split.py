"""`experiment=authors_split`: how much of the authors' gap at T = 32 is the luck of their split."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bistable.plugins.papers import zhang
from bistable.plugins.papers.drawing import Beside
from bistable.plugins.papers.published import Published
from bistable.report import names, tables
from bistable.report.figures.panels import Panel, band
from bistable.report.figures.sheets import Cell, sheet
from bistable.report.section import Finding, Section
from bistable.report.series import series
from bistable.report.styles import COLOURS
from bistable.report.sweep import Sweep

# At each step: the validation loss, the test loss, the test error and the gap.
CURVE = {
    500: (1.132, 1.127, 0.278, -0.005),
    1000: (1.188, 1.205, 0.349, 0.016),
    1500: (1.238, 1.263, 0.371, 0.025),
    2000: (1.378, 1.430, 0.399, 0.052),
    2500: (1.559, 1.636, 0.427, 0.077),
    3000: (1.693, 1.785, 0.439, 0.092),
    3500: (1.805, 1.906, 0.442, 0.101),
    4000: (1.893, 2.011, 0.447, 0.118),
    4500: (1.973, 2.094, 0.447, 0.121),
    5000: (2.037, 2.167, 0.450, 0.130),
}
PUBLISHED = Published(
    zhang.source("fig1_summary.csv", seeds=3)
    + " That data=authors_split is their split is inferred from the agreement.",
    zhang.SETTING | {"solver": "tsgd", "T": 32, "data.noise": 0},
    zhang.rows({"data": "authors_split", "outer.lr": 5}, CURVE),
)


def sections(sweep: Sweep) -> list[Section]:
    """Return the authors' numbers beside ours, and what the other jobs show of their gap."""
    settings = sweep.finished().split(sweep.others("data", "outer.lr")).values()
    findings = [finding for jobs in settings for finding in _luck(jobs)]
    return [PUBLISHED.section(sweep), Section(findings=findings)]


def _luck(jobs: Sweep) -> Iterator[Finding]:
    """Set the gap on the authors' split against that without outer steps, and that by twins."""
    theirs = jobs.where("solver", "tsgd").where("data", "authors_split")
    still = theirs.where("outer.lr", 0).runs
    for run in (run for run in theirs.runs if run not in still and still):
        numbers = {"gap": run.results["gap"], "without_outer_steps": still[0].results["gap"]}
        where = jobs.whole.name_of(run)
        text = (
            f"On the authors' split, the test loss exceeds the validation loss by {numbers['gap']}"
        )
        detail = (
            f"Without outer steps, where the true gap is zero, it does so by "
            f"{numbers['without_outer_steps']}."
        )
        for fresh in _with_twins(jobs.where("outer.lr", run.settings["outer.lr"])).runs[:1]:
            numbers["swap_gap"] = fresh.results["swap_gap"]
            detail += f" On fresh splits, the gap by twins is {numbers['swap_gap']}."
        text = names.noted(f"{text} at k = {run.k}", where if len(theirs.runs) > 2 else "")
        yield Finding("luck_of_the_split", f"{text}.", detail, numbers=numbers)


def _with_twins(sweep: Sweep) -> Sweep:
    return sweep.part(run for run in sweep.runs if "swap_gap" in run.results)


def authors_split(sweep: Sweep) -> Figure:
    """Draw the curves on the authors' split with their points, and the gaps of fresh splits."""
    theirs, fresh = sweep.where("data", "authors_split"), _with_twins(sweep)
    cells: list[Cell] = []
    if theirs.runs:
        titles = {"val_loss": "Their split: the loss", "gap": "Their split: the paper's gap"}
        cells += [
            Beside(Panel(theirs, "k", metric, title, xlabel="outer steps K"), PUBLISHED, "authors")
            for metric, title in titles.items()
        ]
    if fresh.runs or not cells:
        cells.append(partial(_fresh_splits, fresh if fresh.runs else sweep))
    figure = sheet(f"The luck of one split: {tables.basis(sweep)}", [cells], height=3.6)
    if len(figure.axes) == 3:
        figure.axes[2].sharey(figure.axes[1])
        figure.axes[2].autoscale(axis="y")
    return figure


def _fresh_splits(sweep: Sweep, ax: Axes) -> None:
    """Draw the paper's gap of each repeat, and the mean gap by twins."""
    for line in series(sweep, "k", "gap"):
        labels = ["the paper's gap on one fresh split"] + [None] * (np.shape(line.values)[1] - 1)
        ax.plot(line.x, line.values, color="#999999", linewidth=0.7, label=labels)
    for i, line in enumerate(series(sweep, "k", "swap_gap")):
        colour = COLOURS[(1 + i) % len(COLOURS)]
        band(ax, line, names.noted("the gap by twins", line.label), color=colour)
    Panel(sweep, "k", "gap", "Fresh splits", xlabel="outer steps K").frame(ax)
    ax.set_ylabel("gap")
