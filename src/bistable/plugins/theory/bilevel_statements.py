"""The three parts of Theorem 1 of Zhang et al. (2024), applied to a run's measurements."""

from collections.abc import Callable

import pandas as pd

from bistable.plugins.theory import theorem1
from bistable.plugins.theory.statements import AboutStability, Evidence, Statement, Statements


def _statement(
    run: Evidence, beta: str, bound: Callable[[pd.DataFrame], float], absolute: bool = False
) -> Statement:
    """Return the statement that the gap is at most `bound`, with the bound's own noise.

    The bound is a function of means over the repeats. Each repeat gets a jackknife pseudo-value, so
    that the bound's error can be paired with the gap's.

    Args:
        run: The run's evidence.
        beta: The column of stability that the bound uses.
        bound: Computes the bound from rows of metrics.
        absolute: Whether the bound is on the absolute value of the gap.
    """
    rows = run.final
    run.assume(rows[beta].any(), "a neighbour that has moved away from its original")
    whole, n = bound(rows), len(rows)
    leave_one_out = pd.Series(
        {i: bound(rows.drop(index=i)) if n > 1 else whole for i in rows.index}
    )
    pseudo_values = whole + (n - 1) * (leave_one_out.mean() - leave_one_out)
    return Statement(run.gap, pseudo_values, run.constants.exact, absolute)


def _part_one(run: Evidence) -> Statement:
    def bound(rows: pd.DataFrame) -> float:
        return theorem1.part_one(run.constants, rows["beta_l1"].mean())

    return _statement(run, "beta_l1", bound, absolute=True)


def _part_two(run: Evidence) -> Statement:
    def bound(rows: pd.DataFrame) -> float:
        square, risk = rows["beta_l2_sq"].mean(), rows["val_loss"].mean()
        return theorem1.part_two(run.constants, square, risk, run.gamma)

    return _statement(run, "beta_l2_sq", bound)


def _part_three(run: Evidence) -> Statement:
    def bound(rows: pd.DataFrame) -> float:
        square, risks = rows["beta_l2_sq"].mean(), rows["test_loss"].tolist()
        return theorem1.part_three(run.constants, square, risks, run.gamma)

    return _statement(run, "beta_l2_sq", bound)


THEOREM_1: Statements = {
    "theorem1_I": AboutStability(_part_one),
    "theorem1_II": AboutStability(_part_two),
    "theorem1_III": AboutStability(_part_three),
}
