"""The three parts of Theorem 1, made from a run's measurements."""

from collections.abc import Callable

import pandas as pd

from bistable.plugins.theory import theorem1
from bistable.plugins.theory.statements import AboutStability, Evidence, Statement, Statements


def _statement(
    run: Evidence, beta: str, bound: Callable[[pd.DataFrame], float], absolute: bool = False
) -> Statement:
    """The bound is a function of means over the rows. The jackknife gives each its part in it."""
    rows = run.final
    run.assume(rows[beta].any(), "a neighbour that has moved away from its original")
    whole, n = bound(rows), len(rows)
    without = pd.Series({i: bound(rows.drop(index=i)) if n > 1 else whole for i in rows.index})
    parts = whole + (n - 1) * (without.mean() - without)
    return Statement(run.gap, parts, run.constants.exact, absolute)


def _one(run: Evidence) -> Statement:
    def bound(rows: pd.DataFrame) -> float:
        return theorem1.part_one(run.constants, rows["beta_l1"].mean())

    return _statement(run, "beta_l1", bound, absolute=True)


def _two(run: Evidence) -> Statement:
    def bound(rows: pd.DataFrame) -> float:
        square, risk = rows["beta_l2_sq"].mean(), rows["val_loss"].mean()
        return theorem1.part_two(run.constants, square, risk, run.gamma)

    return _statement(run, "beta_l2_sq", bound)


def _three(run: Evidence) -> Statement:
    def bound(rows: pd.DataFrame) -> float:
        square, risks = rows["beta_l2_sq"].mean(), rows["test_loss"].tolist()
        return theorem1.part_three(run.constants, square, risks, run.gamma)

    return _statement(run, "beta_l2_sq", bound)


THEOREM_1: Statements = {
    "theorem1_I": AboutStability(_one),
    "theorem1_II": AboutStability(_two),
    "theorem1_III": AboutStability(_three),
}
