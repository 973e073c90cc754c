"""Solvers, estimators and regularizers side by side, and the grids of their step sizes."""

import math
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from bistable.report import names, stops, tables
from bistable.report.comparisons import differences
from bistable.report.figures.panels import Panel, dots
from bistable.report.figures.scales import log_y
from bistable.report.figures.sheets import Cell, in_rows, sheet
from bistable.report.series import label_by
from bistable.report.styles import Style
from bistable.report.sweep import Sweep
from bistable.runs.reading import Run
from bistable.statistics.intervals import Estimate

UNKNOWN = Estimate(math.nan, math.nan, 0)


def solvers(sweep: Sweep) -> Figure:
    """Draw each solver's progress, its gap against its loss, and its differences from the first."""
    fit, cost = (stops.unseen(sweep), "auroc"), (stops.gap(sweep), "beta_l1")
    courses = ("samples", fit[0]), ("seconds", fit[0]), ("samples", fit[1])
    rows: list[list[Cell]] = [
        [Panel(sweep, x, metric, log="x", by="solver") for x, metric in courses],
        [partial(_against_the_loss, sweep, metric) for metric in cost],
        [partial(_against_the_first, sweep, metric) for metric in fit + cost],
    ]
    return sheet(f"Solvers on the same samples: {tables.basis(sweep)}", rows, 11.5, 9.6)


def benchmark_bilevel(sweep: Sweep) -> Figure:
    """Draw each solver's error and AUROC against the fraction of its steps."""
    metrics = stops.unseen(sweep, "error"), "auroc"
    row = [Panel(sweep, "k/K", metric, by="solver") for metric in metrics]
    return sheet(f"The cleaning task of benchmark_bilevel: {tables.basis(sweep)}", [row], 10, 3.7)


def regularizers(sweep: Sweep) -> Figure:
    """Draw each job's difference from the first, paired since repeats differ more than jobs do."""
    metrics = [name for name in ("swap_gap", "beta_l1", "val_error") if name in sweep.metrics]
    row = [partial(_against_the_first, sweep, metric) for metric in metrics]
    title = f"What each regularizer changes, paired by repeat: {tables.basis(sweep)}"
    return sheet(title, [row], 11.3, 1.8 + 0.3 * max(len(sweep.runs), 4))


def hypergradients(sweep: Sweep) -> Figure:
    """Draw each estimator's error against T, how well it learns, and its time and memory."""
    exact, learning = sweep.having("hypergradient_error"), sweep.having("auroc")
    curves: list[Cell] = [
        Panel(part, x, metric, part.shared("problem", "T"), log, by="hypergradient")
        for part, x, metric, log in (
            (exact, "T", "hypergradient_error", "y"),
            (learning, "k", "val_loss", ""),
            (learning, "k", "auroc", ""),
        )
    ]
    costs = {"ms_per_step": "ms per step and replica", "mb_per_replica": "peak MB of one replica"}
    bars = [partial(_cost, learning.finished(), *cost) for cost in costs.items()]
    return sheet(f"Hypergradient estimators: {tables.basis(sweep)}", [curves, [None, *bars]], 10.5)


def _style(sweep: Sweep, key: str, run: Run) -> Style:
    """Return the style that a run's line has in a `Panel` that is coloured by `key`."""
    return Style.number(sweep.whole.values(key).index(run.settings.get(key)))


def _against_the_loss(sweep: Sweep, metric: str, ax: Axes) -> None:
    """Draw a point for each job: its final `metric` against its loss on new data."""
    loss = stops.unseen(sweep)
    for run in sweep.runs:
        x, y = (run.results.get(name, UNKNOWN) for name in (loss, metric))
        style = _style(sweep, "solver", run).options(linestyle="none", markersize=7)
        ax.errorbar(x.mean, y.mean, y.interval, x.interval, elinewidth=0.8, **style)
    if all(run.results.get(metric, UNKNOWN).mean > 0 for run in sweep.runs):
        log_y(ax)
    ax.set(xlabel=sweep.title(loss), ylabel=sweep.title(metric))


def _against_the_first(sweep: Sweep, metric: str, ax: Axes) -> None:
    """Draw a dot for each job: its paired difference in `metric` from the first job."""
    first, alone = sweep.runs[0], len(sweep.values("solver")) == len(sweep.runs)
    keys = ["solver"] if alone else sweep.keys
    labels = [label_by(sweep, r, keys) for r in sweep.runs]
    changes = [differences(first, run).get(metric, UNKNOWN) for run in sweep.runs]
    dots(ax, labels, changes, "paired difference")
    ax.tick_params(labelleft=ax.get_subplotspec().is_first_col())  # type: ignore[union-attr]
    title = sweep.title(metric).removeprefix("generalization ")
    ax.set_title(f"{title}\n{labels[0]}: {first.results.get(metric, UNKNOWN)}")


def _cost(sweep: Sweep, key: str, xlabel: str, ax: Axes) -> None:
    """Draw a bar for each job, with the entry `key` of its summary's costs."""
    for run in sweep.runs:
        value = getattr(run.summary.cost, key) or math.nan
        if key == "ms_per_step":
            value /= run.summary.replicas
        name = sweep.name_of(run) or run.settings["hypergradient"]
        bar = ax.barh(name, value, color=_style(sweep, "hypergradient", run).colour)
        ax.bar_label(bar, fmt=" %.1f")
    ax.invert_yaxis()
    ax.margins(x=0.22)
    ax.set(xlabel=xlabel, title=sweep.shared("problem", "T"))


def step_sizes(sweep: Sweep) -> Figure:
    """Draw the loss at each pair of step sizes, in a grid for each setting of the other keys."""
    keys = sweep.others("inner.lr", "outer.lr", "K", "T", "eval_every") or ["solver"]
    complete = sweep.part(run for run in sweep.runs if not math.isnan(_loss(sweep, run)))
    losses = [_loss(sweep, run) for run in complete.runs] or [0.0]
    scale = min(losses), float(np.quantile(losses, 0.8))
    cells = [
        partial(_table, part, part.shared(*keys), *scale) for part in sweep.split(keys).values()
    ]
    basis = tables.basis(complete, intervals=False)
    loss = names.capitalised(sweep.title(stops.chosen_by(sweep)))
    title = f"{loss} for each pair of step sizes, the least framed: {basis}"
    return sheet(title, in_rows(cells, 5), max(2.7 * min(len(cells), 5), 8))


def _loss(sweep: Sweep, run: Run) -> float:
    """Return a job's final loss, or NaN unless all its repeats reached the end."""
    is_complete = run.status == "finished" and not run.diverged
    return run.results.get(stops.chosen_by(sweep), UNKNOWN).mean if is_complete else math.nan


def _table(sweep: Sweep, title: str, low: float, high: float, ax: Axes) -> None:
    """Draw one grid of losses and frame the least. All grids are shaded from `low` to `high`."""
    inner, outer = sweep.values("inner.lr"), sweep.values("outer.lr")
    losses = np.full((len(inner), len(outer)), np.nan)
    for run in sweep.runs:
        at = inner.index(run.settings["inner.lr"]), outer.index(run.settings["outer.lr"])
        losses[at] = loss = _loss(sweep, run)
        digits = 3 if loss < 10 else 0
        text = "×" if math.isnan(loss) else f"{loss:.{digits}f}"
        ax.text(*at[::-1], text, ha="center", va="center", fontsize=8)
    ax.imshow(losses, cmap="Blues_r", vmin=2 * low - high, vmax=high, aspect="auto", origin="lower")
    if not np.isnan(losses).all():
        row, column = np.unravel_index(np.nanargmin(losses), losses.shape)
        ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, lw=2, clip_on=False))
    ax.set_yticks(range(len(inner)), list(map(_brief, inner)))
    ax.set_xticks(range(len(outer)), [_brief(lr) if len(outer) > 1 else "" for lr in outer])
    xlabel, ylabel = (sweep.label(key, key) for key in ("outer.lr", "inner.lr"))
    ax.set(xlabel=xlabel if len(outer) > 1 else "", ylabel=ylabel, title=title)
    ax.grid(False)


def _brief(lr: float) -> str:
    return f"{lr:g}" if lr < 10_000 else f"{lr / 1000:g}k"


FIGURES = (solvers, step_sizes, benchmark_bilevel, hypergradients, regularizers)
