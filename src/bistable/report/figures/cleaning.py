"""Did reweighting help?"""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bistable.intervals import estimate
from bistable.report import names, tables
from bistable.report.figures import gaps, panels
from bistable.report.styles import COLOURS
from bistable.report.sweep import Sweep
from bistable.runs.reading import Run


def clean(sweep: Sweep) -> Figure:
    runs = [run for run in sweep.runs if run.summary.cleaning]
    if not runs:
        return gaps.figure1(sweep)
    figure, axes = panels.grid(
        len(runs), 2, f"Did reweighting help? {tables.basis(sweep).capitalize()}"
    )
    figure.set_size_inches(11.5, 0.6 + 3.2 * len(runs))
    for (left, right), run in zip(axes, runs, strict=True):
        accuracies = run.table("comparison.csv").groupby("method", sort=False)["accuracy"]
        methods = {names.METHODS[method]: estimate(values) for method, values in accuracies}
        panels.bars(left, list(methods), list(methods.values()), "test accuracy")
        left.set_xlim(right=min(left.get_xlim()[1], 1.01))
        left.set_title(sweep.name_of(run) if len(runs) > 1 else "")
        _weights(right, run)
    return figure


def _weights(ax: Axes, run: Run) -> None:
    counts = run.summary.weights
    assert counts is not None
    kinds = (
        {"right": "right labels", "wrong": "wrong labels"}
        if any(counts["wrong"])
        else {"right": "all labels"}
    )
    for colour, (kind, label) in zip(COLOURS, kinds.items(), strict=False):
        ax.stairs(counts[kind], counts["edges"], fill=True, alpha=0.6, color=colour, label=label)
    ax.axvline(run.settings["clean.threshold"], color="#555555", linestyle="--", label="threshold")
    counted = "one seed's" if len(run.jobs) > 1 else "all"
    ax.set(xlabel="learned weight", ylabel=f"training samples of {counted} repeats")
    panels.legend([ax])
