"""The figures of learned weight decay and of few-shot learning."""

from matplotlib.figure import Figure

from bistable.report import tables
from bistable.report.figures import gaps, panels
from bistable.report.figures.gaps import M1, best_gap
from bistable.report.sweep import Sweep

PER = "problem.per"


def weight_decay(sweep: Sweep) -> Figure:
    """The gap and the test loss against the number of penalties, in a column for each m₁."""
    if len(sweep.values(PER)) < 2 or None in sweep.values(PER):
        return gaps.curves(sweep)
    columns = sweep.split([M1])
    title = f"Learned weight decay: {tables.basis(sweep)}"
    figure, axes = panels.grid(2, len(columns), title, sharex=True, sharey="row")
    for row, metric in zip(axes, (best_gap(sweep), "test_loss"), strict=True):
        for ax, (at, part) in zip(row, columns.items(), strict=True):
            panels.plot(ax, part, PER, metric)
            ax.set(title=sweep.name([M1], at), xlabel="one penalty for each")
            ax.margins(x=0.15)
            ax.label_outer()
    panels.legend(axes[0])
    return figure


def few_shot(sweep: Sweep) -> Figure:
    """The gap and the error on novel classes, against K and against each of T and m₁ if swept."""
    swept = [key for key in ("T", M1) if len(sweep.finished().values(key)) > 1]
    if not swept or "novel_error" not in sweep.metrics:
        return gaps.chosen(sweep, ["val_loss", "test_loss", best_gap(sweep), "novel_error"])
    title = f"Few-shot learning: {tables.basis(sweep)}"
    figure, axes = panels.grid(2, 1 + len(swept), title, sharex="col", sharey="row")
    figure.set_figheight(7.2)
    longest = sweep.where("K", sweep.values("K")[-1])
    for column, x in zip(axes.T, ["k", *swept], strict=True):
        for ax, metric in zip(column, (best_gap(sweep), "novel_error"), strict=True):
            panels.plot(ax, sweep if x == "k" else longest, x, metric)
            ax.set(xlabel={"k": "outer steps K", M1: "training tasks m₁"}.get(x, ax.get_xlabel()))
            ax.set_title("" if x == "k" else f"at K = {longest.setting('K')}")
            ax.label_outer()
        if lines := panels.entries(column):
            below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.22), "fontsize": 9}
            column[1].legend(lines.values(), lines, **below)
    return figure
