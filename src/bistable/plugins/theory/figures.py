"""Stability and gaps beside the theory: under bounds, and beside the shapes of the rate table."""

from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bistable.plugins.theory.assumptions import Refusal
from bistable.plugins.theory.rates import STATEMENTS, log_rate
from bistable.plugins.theory.report import bounds_of
from bistable.report import tables
from bistable.report.figures.gaps import M1
from bistable.report.figures.panels import Panel, band
from bistable.report.figures.scales import ticks
from bistable.report.figures.sheets import in_rows, sheet
from bistable.report.series import series
from bistable.report.styles import Style
from bistable.report.sweep import Sweep
from bistable.statistics.intervals import log_slope

REGIMES = {"strongly_convex": "SC", "convex": "C", "non_convex": "NC"}
NORMS = {"beta_l1": "l1", "beta_l2_sq": "l2"}
GAPS = {"swap_gap": "by twins", "replace_one_gap": "by replacing one sample"}
FORMULAS = {
    "tikhonov": "2ρ²/(λm)",
    "sgd_stability": "(2ρ²/m) Σα",
    "convex_rate": "Bρ/√K",
    "strongly_convex_rate": "ρ²(1 + log K)/(4λK)",
}


def stability(sweep: Sweep) -> Figure:
    """Draw the stability and the gap against k, m1 and T.

    Along each axis, the other keys stand at the middle m1 and at each solver's largest T.
    """
    solvers = sweep.split(["solver"]).values()
    longest = sweep.part(run for p in solvers for run in p.where("T", p.values("T")[-1]).runs)
    rows = []
    for x, part in {"k": _middle(longest), M1: longest, "T": _middle(sweep)}.items():
        fixed = [part.shared(M1) if x == "k" else part.shared(M1, "K")]
        if x != "T":
            fixed.append("the largest T")
        title = f"at {', '.join(filter(None, fixed))}"
        logs = {"beta_l1": "y", "beta_l2_sq": "y", "swap_gap": ""}
        rows.append([Panel(part, x, metric, title, log, "solver") for metric, log in logs.items()])
    return sheet(f"On-average argument stability: {tables.basis(sweep)}", rows)


def _middle(sweep: Sweep) -> Sweep:
    """Return the jobs with the middle one of the swept values of m1."""
    return sweep.where(M1, sweep.values(M1)[len(sweep.values(M1)) // 2])


def regimes(sweep: Sweep) -> Figure:
    """Draw the stability against k and m1 for each problem, beside the paper's rates."""
    title = (
        f"Stability in the three regimes, with fitted slopes: {tables.basis(sweep)}\n"
        "Thin lines: the rate table's shapes at C1 … C6 = 1, from the first point on. No verdict."
    )
    parts = sweep.split(["problem"]).values()
    rows = [
        [partial(_regime, _middle(part) if x == "k" else part, x, metric) for part in parts]
        for x in ("k", M1)
        for metric in NORMS
    ]
    return sheet(title, rows, height=13)


def _regime(sweep: Sweep, x: str, metric: str, ax: Axes) -> None:
    """Draw one problem's lines with their fitted slopes, and each rate from the first point on."""
    panel = Panel(sweep, x, metric, log="y", by="solver")
    title, lines = sweep.shared("problem", M1 if x == "k" else "K"), list(panel.lines())
    for line, style in lines:
        band(ax, line, line.label, **style.options(linestyle="-", linewidth=2))
    panel.frame(ax)
    for line, style in ((line, style) for line, style in lines if len(line.x)):
        # Along k evenly in the logarithm, or the late steps would decide the fit.
        fitted = (np.log2(line.x / line.x[0]) % 1 == 0) | (x != "k")
        not_diverged = ~np.isnan(line.values).any(axis=0)
        slope = log_slope(line.x[fitted], line.values[fitted].T[not_diverged])
        title += f"\nslope of {line.name} {slope}"
        ticks(ax, list(line.x[fitted]))
        K, T, m1 = (line.part.values(key)[-1] for key in ("K", "T", M1))
        regime = REGIMES.get(sweep.setting("problem"), "")
        at = np.geomspace(line.x[0], line.x[-1], 200)
        sizes = [(v, T, m1) if x == "k" else (K, T, v) for v in at]
        for statement, dashes in zip(STATEMENTS.get(line.at[0], ()), ("--", ":"), strict=False):
            with suppress(Refusal):
                logs = np.array([log_rate(statement, regime, NORMS[metric], *s) for s in sizes])
                shape = line.band()["mean"][0] * np.exp(np.minimum(logs - logs[0], 50))
                ax.plot(at, shape, dashes, color=style.colour, linewidth=1, label=statement)
    ax.set_title(title)


def theorem1(sweep: Sweep) -> Figure:
    """Draw the gap against K under the bounds of Theorem 1, in a panel for each other setting."""

    def cell(part: Sweep, ax: Axes) -> None:
        for line in series(part, "K", "swap_gap"):
            band(ax, line, f"by twins {line.label}".strip(), color="#222222", marker="o")
        for i, numeral in enumerate(("I", "II", "III")):
            if len(bound := _bound(part, "K", f"theorem1_{numeral}")):
                style = Style.number(i).options()
                ax.plot(bound, label=f"bound {numeral}", fillstyle="none", **style)
        title = part.shared("problem", "model", *sweep.others("K", "problem", "model"))
        Panel(part, "K", "swap_gap", title, log="y").frame(ax)

    cells = [partial(cell, part) for part in sweep.split(sweep.others("K")).values()]
    title = f"The gap under the bounds of Theorem 1 that apply: {tables.basis(sweep)}"
    return sheet(title, in_rows(cells, 3))


def tikhonov(sweep: Sweep) -> Figure:
    """Draw the exact minimiser's gap under its bound, against λ and against m."""
    keys = ("solver.tikhonov", "data.n_train")
    row = [partial(_under_bound, sweep, x, "replace_one_gap", "tikhonov", "") for x in keys]
    return sheet(f"Stability of the exact minimiser: {tables.basis(sweep)}", [row], 11.5, 3.8)


def sgd_stability(sweep: Sweep) -> Figure:
    """Draw the uniform stability of SGD under its bound, beside the estimates of its gap."""

    def gaps(part: Sweep, title: str, ax: Axes) -> None:
        for i, (metric, name) in enumerate(GAPS.items()):
            for line in series(part, "K", metric):
                band(ax, line, f"{name} {line.label}".strip(), **Style.number(i).options())
        Panel(part, "K", "swap_gap", title, legend="right").frame(ax)
        ax.set_ylabel("generalization gap")

    rows = []
    for part in sweep.split(sweep.others("K")).values():
        title = part.shared("data", *sweep.others("K", "data"))
        left = partial(_under_bound, part, "K", "uniform_stability", "sgd_stability", title)
        rows.append([left, partial(gaps, part, title)])
    return sheet(f"Stability of SGD: {tables.basis(sweep)}", rows, 11.5)


def sgd_convergence(sweep: Sweep) -> Figure:
    """Draw the excess loss against K under its bound, in a panel for each rate."""
    row = [
        partial(_under_bound, part, "K", "excess_loss", f"{rate}_rate", part.shared("solver.rate"))
        for (rate,), part in sweep.split(["solver.rate"]).items()
    ]
    return sheet(f"Convergence of the averaged iterate: {tables.basis(sweep)}", [row], 12, 3.8)


def _under_bound(sweep: Sweep, x: str, metric: str, name: str, title: str, ax: Axes) -> None:
    """Draw each measured line, and the bound `name` dashed in the same colour."""
    panel = Panel(sweep, x, metric, title, log="y", legend="right")
    for line, style in panel.lines():
        band(ax, line, line.label or "measured", **style.options(linestyle="-"))
        ax.plot(_bound(line.part, x, name), "--_", color=style.colour, linewidth=1.2)
    if name in FORMULAS:
        ax.plot([], [], "--", color="#555555", linewidth=1.2, label=f"bound {FORMULAS[name]}")
    panel.frame(ax)


def _bound(sweep: Sweep, x: str, name: str) -> pd.Series:
    """Return a statement's bound against a key. For pooled jobs it is the mean of their bounds."""
    rows = [
        (run.k if x == "K" else run.settings[x], row["bound"])
        for run in sweep.runs
        for row in bounds_of(run)
        if row["name"] == name
    ]
    return pd.DataFrame(rows, columns=["x", "bound"]).groupby("x")["bound"].mean()
