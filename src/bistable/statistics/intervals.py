"""Means with 95% Student-t intervals over repeats and rows, and the tests that rest on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from bistable.statistics.rounding import is_interval, rounded
from bistable.statistics.row_error import RowError

#: The significance level: the chance of any false positive among tests that are decided together.
LEVEL = 0.05


@dataclass(frozen=True)
class Estimate:
    """A mean over repeats, with its 95% confidence interval.

    Attributes:
        mean: The mean.
        interval: Half the width of the interval. It is NaN if the noise cannot be estimated.
        n: The number of repeats.
        freedom: The degrees of freedom, if they are not n − 1.
        lacks: The noise that the interval leaves out. It is "seeds" with a single repeat, and
            "rows" if all repeats share their rows and the run has not kept the rows' scores.
        row_fraction: The fraction of the variance that comes from rows that all repeats share.
    """

    mean: float
    interval: float
    n: int
    freedom: float | None = None
    lacks: Literal["", "seeds", "rows"] = ""
    row_fraction: float = field(default=0.0, compare=False, repr=False)

    @property
    def has_interval(self) -> bool:
        """Whether the interval is finite and more than rounding.

        Repeats can be equal by chance, as counts often are. That does not show that there is no
        noise.
        """
        return is_interval(self.mean, self.interval)

    @property
    def can_decide(self) -> bool:
        """Whether the interval can support a test.

        It cannot without the rows' error, since enough seeds make any mean look certain.
        """
        return self.has_interval and self.lacks != "rows"

    @property
    def excludes_zero(self) -> bool:
        """Whether the mean differs significantly from zero."""
        return self.can_decide and abs(self.mean) > self.interval

    def p_value(self, null: float = 0) -> float:
        """Return the two-sided t-test's p-value for the mean `null`, or NaN unless `can_decide`."""
        if not self.can_decide:
            return math.nan
        freedom = self.freedom or self.n - 1
        t = abs(self.mean - null) / self.interval * stdtrit(freedom, 0.975)
        return 2 * float(stdtr(freedom, -t))

    def __str__(self) -> str:
        """Format as "mean ± interval", rounded to the interval's second significant digit."""
        return rounded(self.mean, self.interval)


def t_quantile(n: int) -> float:
    """Return the factor from a standard error to a 95% interval, for a mean of `n` values."""
    return float(stdtrit(n - 1, 0.975))


def estimate(values: ArrayLike, rows: RowError | None = None) -> Estimate:
    """Return the mean over repeats, with its interval.

    Args:
        values: One value for each repeat. NaNs are left out.
        rows: The sampling error of the rows, if all repeats share them.
    """
    known = np.asarray(values, dtype=float)
    known = known[~np.isnan(known)]
    n = len(known)
    if not n:
        return Estimate(math.nan, math.nan, 0)
    mean = float(known.mean())
    std = float(known.std(ddof=1)) if n > 1 else math.nan
    over_seeds = Estimate(mean, t_quantile(n) * std / n**0.5, n)
    if rows is None:
        return over_seeds
    if math.isnan(rows.squares):
        return replace(over_seeds, lacks="rows")
    interval, freedom = _with_rows(np.array(std**2 / n), np.array(n), rows)
    if n == 1:
        return Estimate(mean, float(interval), n, float(freedom), "seeds")
    of_rows = float(rows.variance / (rows.variance + std**2 / n)) if rows.variance > 0 else 0.0
    return Estimate(mean, float(interval), n, float(freedom), row_fraction=of_rows)


def estimates(
    table: np.ndarray, rows: RowError | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return what `estimate` gives for each line of `table`, as arrays `mean`, `interval`, `n`.

    `table` is shaped (lines, repeats). A line whose error of `rows` is unknown has no interval,
    unless that is so for all lines.
    """
    n = (~np.isnan(table)).sum(axis=1)
    with np.errstate(all="ignore"):
        mean = np.nansum(table, axis=1) / n
        variance = np.nansum((table - mean[:, None]) ** 2, axis=1) / (n - 1) / n
        if rows is None or np.isnan(rows.squares).all():
            return mean, np.where(n > 1, stdtrit(n - 1, 0.975) * np.sqrt(variance), np.nan), n
    return mean, np.where(n > 0, _with_rows(variance, n, rows)[0], np.nan), n


def _with_rows(
    seed_variance: np.ndarray, n: np.ndarray, rows: RowError
) -> tuple[np.ndarray, np.ndarray]:
    """Return the interval for the seeds' and the rows' variance together, and its freedom.

    The degrees of freedom are Satterthwaite's approximation.
    """
    with np.errstate(all="ignore"):
        total = np.where(n > 1, seed_variance + rows.variance, rows.squares)
        seed_fraction = np.where((n > 1) & (total > 0), seed_variance / total, 0)
        freedom = 1 / (
            seed_fraction**2 / np.maximum(n - 1, 1) + (1 - seed_fraction) ** 2 / (rows.rows - 1)
        )
    return stdtrit(freedom, 0.975) * np.sqrt(total), freedom


def ratio(
    numerator: np.ndarray, denominator: np.ndarray, rows: tuple[RowError, RowError] | None = None
) -> Estimate:
    """Return the ratio of two means over paired repeats, with the delta method's interval.

    It is NaN unless the denominator differs significantly from zero. `rows` has the rows' error of
    the numerator and of the denominator.
    """
    known = ~np.isnan(numerator + denominator)
    numerator, denominator = numerator[known], denominator[known]
    if not estimate(denominator, rows[1] if rows else None).excludes_zero:
        return Estimate(math.nan, math.nan, len(denominator))
    value = float(numerator.mean() / denominator.mean())
    error = (rows[0] - rows[1] * value) * (1 / denominator.mean()) if rows else None
    return replace(
        estimate((numerator - value * denominator) / denominator.mean(), error), mean=value
    )


def holm(*families: Sequence[float]) -> list[list[bool]]:
    """Return which p-values are significant, at a family-wise error rate of `LEVEL`.

    This is Holm's (1979) weighted procedure. The families have equal weights, which their members
    share, and with one family it is the plain procedure. NaN stands for no test.
    """
    return [
        [bool(p <= level) for p, level in zip(family, levels, strict=True)]
        for family, levels in zip(families, holm_levels(*families), strict=True)
    ]


def holm_levels(*families: Sequence[float]) -> list[list[float]]:
    """Return the level that `holm` holds each p-value to, or NaN where there is no test."""
    tests = []
    for family_index, family in enumerate(families):
        size = int(np.isfinite(family).sum())
        tests += [(p, 1 / size, family_index, i) for i, p in enumerate(family) if math.isfinite(p)]
    levels = [[math.nan] * len(family) for family in families]
    remaining_weight, has_stopped = sum(weight for _, weight, *_ in tests), False
    for p, weight, family_index, i in sorted(tests, key=lambda test: test[0] / test[1]):
        levels[family_index][i] = LEVEL * weight / remaining_weight
        has_stopped = has_stopped or p > levels[family_index][i]
        if not has_stopped:
            remaining_weight -= weight
    return levels


def holds(measured: Estimate, bound: float) -> bool | None:
    """Return True if the whole interval lies below `bound`, False if above, and otherwise None."""
    return measured.mean < bound if measured.p_value(bound) < LEVEL else None


def log_slope(x: ArrayLike, values: ArrayLike) -> Estimate:
    """Return the slope of log(mean) against log(x), for `values` shaped (repeats, points).

    The interval is the jackknife's over repeats, since one repeat's points are not independent.
    """
    table = np.asarray(values, dtype=float)
    n = len(table)

    def fit(means: np.ndarray) -> float:
        return float(np.polyfit(np.log(x), np.log(means), 1)[0]) if (means > 0).all() else math.nan

    if n == 0 or table.shape[1] < 2:
        return Estimate(math.nan, math.nan, n)
    if n == 1:
        return Estimate(fit(table[0]), math.nan, n)
    leave_one_out = [fit(np.delete(table, i, axis=0).mean(axis=0)) for i in range(n)]
    error = math.sqrt((n - 1) * np.var(leave_one_out))
    return Estimate(fit(table.mean(axis=0)), t_quantile(n) * error, n)
