"""The figure of a cleaning run, which shows whether cleaning helped."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bistable.plugins.cleaning.report import CleaningReport, cleanings
from bistable.plugins.cleaning.verdict import METHODS
from bistable.report import names
from bistable.report.figures import gaps, panels, sheets
from bistable.report.styles import COLOURS
from bistable.report.sweep import Sweep
from bistable.statistics.intervals import estimate

# The most classes whose names fit on an axis.
NAMED = 20


def clean(sweep: Sweep) -> Figure:
    """Draw a row for each job: the methods' accuracies, the samples' scores, and the noise."""
    if not (reports := cleanings(sweep)):
        return gaps.figure1(sweep)
    answer = f" {reports[0].verdict.answer.capitalize()}" if len(reports) == 1 else ""
    has_noise = any(report.noise.size for report in reports)
    others = [_histogram, _noise] if has_noise else [_histogram]
    rows = [
        [partial(_accuracies, each, sweep.name_of(each.run)), *(partial(c, each) for c in others)]
        for each in reports
    ]
    return sheets.sheet(f"Did cleaning help?{answer}", rows, 13, 0.6 + 3.4 * len(reports))


def _accuracies(report: CleaningReport, title: str, ax: Axes) -> None:
    """Draw the accuracy of cleaning and of each baseline."""
    accuracies = report.results.groupby("method", sort=False)["accuracy"]
    methods = {METHODS[method]: estimate(values) for method, values in accuracies}
    xlabel = f"accuracy on {report.tested_on.partition(' (')[0]}"
    panels.dots(ax, list(methods), list(methods.values()), xlabel)
    ax.set_title(title)
    ax.set_xlim(right=min(ax.get_xlim()[1], 1.01))


def _histogram(report: CleaningReport, ax: Axes) -> None:
    """Draw the histogram of the samples' scores, or else of their weights, with the threshold."""
    run, scores = report.run, report.summary.scores
    counts = scores or run.summary.weights
    assert counts is not None
    kinds = (
        {"right": "right labels", "wrong": "wrong labels"}
        if any(counts["wrong"])
        else {"right": "all labels"}
    )
    for colour, (kind, label) in zip(COLOURS, kinds.items(), strict=False):
        ax.stairs(counts[kind], counts["edges"], fill=True, alpha=0.6, color=colour, label=label)
    ax.axvline(run.settings["clean.threshold"], 0, 0.7, color="#555555", ls="--", label="threshold")
    if scores:
        ax.set(xlabel="score", ylabel="training samples", yscale="log")
        ax.set_ylim(0.7, 10 * ax.get_ylim()[1])
    else:
        counted = "one seed's" if len(run.jobs) > 1 else "all"
        ax.set(xlabel="learned weight", ylabel=f"training samples of {counted} repeats")
    ax.legend(loc="upper center")


def _noise(report: CleaningReport, ax: Axes) -> None:
    """Draw the estimated fraction of each true class that has each wrong label."""
    if not (counts := report.noise).size:
        ax.set_axis_off()
        return
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    np.fill_diagonal(fractions, np.nan)
    colours = {"cmap": "Oranges", "vmin": 0, "vmax": max(np.nanmax(fractions), 0.05)}
    title = "estimated fraction of the true class"
    ax.figure.colorbar(ax.imshow(fractions, **colours), label=title, format=PercentFormatter(1, 0))
    ax.set(xlabel="wrong label", ylabel="true class")
    ax.grid(False)
    if len(classes := report.run.summary.data.classes) <= NAMED:
        labels, ticks = list(names.shortened(classes).values()), range(len(classes))
        ax.set_xticks(ticks, labels, rotation=90 if max(map(len, labels)) > 2 else 0)
        ax.set_yticks(ticks, labels)
