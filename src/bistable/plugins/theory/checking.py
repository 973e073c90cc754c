"""Checking a finished run's measurements against the statements about its solver and problem."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bistable.core.errors import InputError
from bistable.measurements.table import RowErrors, healthy, latest
from bistable.plugins.theory import single_level_statements as single_level
from bistable.plugins.theory.assumptions import Refusal, assume
from bistable.plugins.theory.bilevel_statements import THEOREM_1
from bistable.plugins.theory.statements import AboutStability, Evidence, Statements
from bistable.solvers.base import Solver
from bistable.solvers.bilevel import BilevelSolver
from bistable.solvers.exact import Exact
from bistable.solvers.sgd import SGD
from bistable.statistics.intervals import estimate, holds

COLUMNS = [
    *("name", "measured", "interval", "bound", "holds", "constants", "metric"),
    *("paired_interval", "repeats", "freedom"),
]


def statements_about(solver: Solver) -> Statements:
    """Return the built-in statements about this kind of solver, and those that it declares."""
    built_in: Statements = {}
    if isinstance(solver, BilevelSolver):
        built_in = THEOREM_1
    elif isinstance(solver, Exact):
        built_in = {"tikhonov": single_level.tikhonov}
    elif isinstance(solver, SGD):
        built_in = {
            "sgd_stability": single_level.sgd_stability,
            "uniform_stability": single_level.uniform_stability,
        }
        if solver.rate == "convex":
            built_in["convex_rate"] = single_level.convex_rate
        elif solver.rate == "strongly_convex":
            built_in["strongly_convex_rate"] = single_level.strongly_convex_rate
    return built_in | solver.statements()


def require_checkable(solver: Solver) -> None:
    """Raise InputError, before training, if no statement about this solver could be checked."""
    statements = statements_about(solver).values()
    if not statements:
        raise InputError(f"{solver.name} declares no statements to check. Set bounds.check=false.")
    if not solver.data.neighbours and all(isinstance(s, AboutStability) for s in statements):
        raise InputError(
            "bounds.check=true needs stability to be measured. Set stability.neighbours."
        )


def check_bounds(
    solver: Solver,
    metrics: pd.DataFrame,
    gamma: float | None = None,
    row_error: RowErrors | None = None,
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the table of `bounds.csv`, and for each statement that does not apply, the reason.

    Args:
        solver: The trained solver.
        metrics: The run's table of metrics, of which the last evaluation is used.
        gamma: γ in Theorem 1. None takes the γ that gives the tightest bound.
        row_error: Gives the error that rows shared between the repeats add to a metric.
    """
    evidence = Evidence(solver, healthy(latest(metrics)), gamma)
    rows, refused = [], {}
    for name, make_statement in statements_about(solver).items():
        try:
            statement = make_statement(evidence)
            assume(statement.metric in evidence.final, f"the column {statement.metric}")
        except Refusal as reason:
            refused[name] = str(reason)
            continue
        values = evidence.final[statement.metric]
        if statement.absolute and values.mean() < 0:
            values = -values
        error = row_error(statement.metric, solver.k) if row_error else None
        measured, paired = estimate(values, error), estimate(values - statement.bound, error)
        widest = replace(measured, interval=max(measured.interval, paired.interval))
        bound = float(np.mean(statement.bound))
        rows.append(
            {
                "name": name,
                "measured": measured.mean,
                "interval": measured.interval,
                "bound": bound,
                "holds": None if measured.lacks else holds(widest, bound),
                "constants": "exact" if statement.exact else "estimated",
                "metric": statement.metric,
                "paired_interval": paired.interval,
                "repeats": measured.n,
                "freedom": measured.freedom or measured.n - 1,
            }
        )
    return pd.DataFrame(rows, columns=COLUMNS), refused
