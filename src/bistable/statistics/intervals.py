"""Means with 95% Student-t intervals over repeats and rows, and the verdicts from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from bistable.statistics.row_error import RowError

#: The chance of any false verdict among all that are decided together.
LEVEL = 0.05
#: Values that differ by less than this share of their size are equal but for rounding in float32.
ROUNDING = 5e-7


@dataclass(frozen=True)
class Estimate:
    """`mean` ± `interval` over `n` repeats. The interval is NaN if nothing tells the noise.

    Attributes:
        freedom: The degrees of freedom, if they are not n − 1.
        lacks: The noise that the interval leaves out: that of the `seeds` with one repeat, or that
            of `rows` which all repeats share, in a folder that has not kept their scores.
    """

    mean: float
    interval: float
    n: int
    freedom: float | None = None
    lacks: Literal["", "seeds", "rows"] = ""

    @property
    def has_interval(self) -> bool:
        """Equal values, such as two counts by chance, tell no more of the noise than one does."""
        return ROUNDING * abs(self.mean) < self.interval < math.inf

    @property
    def can_decide(self) -> bool:
        """Seeds alone can make any mean look certain."""
        return self.has_interval and self.lacks != "rows"

    @property
    def excludes_zero(self) -> bool:
        return self.can_decide and abs(self.mean) > self.interval

    def p_value(self, null: float = 0) -> float:
        """Of the two-sided t-test that the expectation is `null`. NaN unless it `can_decide`."""
        if not self.can_decide:
            return math.nan
        freedom = self.freedom or self.n - 1
        t = abs(self.mean - null) / self.interval * stdtrit(freedom, 0.975)
        return 2 * float(stdtr(freedom, -t))

    def __str__(self) -> str:
        """To the second digit of the interval."""
        if math.isnan(self.mean):
            return "–"
        if not self.has_interval:
            return f"{self.mean:z.4g}"
        digits = max(0, 1 - math.floor(math.log10(self.interval)))
        if digits > 7 or abs(self.mean) > 1e5:
            return f"{self.mean:.2e} ± {self.interval:.1e}"
        return f"{self.mean:z.{digits}f} ± {self.interval:.{digits}f}"


def t_quantile(n: int) -> float:
    return float(stdtrit(n - 1, 0.975))


def estimate(values: ArrayLike, rows: RowError | None = None) -> Estimate:
    """From one value for each repeat, NaN if it has none, and the error of `rows` they share."""
    known = np.asarray(values, dtype=float)
    known = known[~np.isnan(known)]
    n = len(known)
    if not n:
        return Estimate(math.nan, math.nan, 0)
    mean, spread = float(known.mean()), float(known.std(ddof=1)) if n > 1 else math.nan
    seeds = Estimate(mean, t_quantile(n) * spread / n**0.5, n)
    if rows is None:
        return seeds
    if math.isnan(rows.squares):
        return replace(seeds, lacks="rows")
    interval, freedom = _with_rows(np.array(spread**2 / n), np.array(n), rows)
    return Estimate(mean, float(interval), n, float(freedom), "" if n > 1 else "seeds")


def estimates(
    table: np.ndarray, rows: RowError | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `mean`, `interval` and `n` of an `estimate` of each line of a table, all at once.

    A line whose error of `rows` is unknown has no interval, unless that is so for all lines.
    """
    n = (~np.isnan(table)).sum(axis=1)
    with np.errstate(all="ignore"):
        mean = np.nansum(table, axis=1) / n
        variance = np.nansum((table - mean[:, None]) ** 2, axis=1) / (n - 1) / n
        if rows is None or np.isnan(rows.squares).all():
            return mean, np.where(n > 1, stdtrit(n - 1, 0.975) * np.sqrt(variance), np.nan), n
    return mean, np.where(n > 0, _with_rows(variance, n, rows)[0], np.nan), n


def _with_rows(seeds: np.ndarray, n: np.ndarray, rows: RowError) -> tuple[np.ndarray, np.ndarray]:
    """The interval of the sum of both variances, and its degrees of freedom by Satterthwaite."""
    with np.errstate(all="ignore"):
        total = np.where(n > 1, seeds + rows.variance, rows.squares)
        part = np.where((n > 1) & (total > 0), seeds / total, 0)
        freedom = 1 / (part**2 / np.maximum(n - 1, 1) + (1 - part) ** 2 / (rows.rows - 1))
    return stdtrit(freedom, 0.975) * np.sqrt(total), freedom


def ratio(
    above: np.ndarray, below: np.ndarray, rows: tuple[RowError, RowError] | None = None
) -> Estimate:
    """The ratio of two means over paired repeats, with the delta method's interval.

    It is NaN unless the mean `below` can be told from zero. `rows` has the error of each mean.
    """
    known = ~np.isnan(above + below)
    above, below = above[known], below[known]
    if not estimate(below, rows[1] if rows else None).excludes_zero:
        return Estimate(math.nan, math.nan, len(below))
    value = float(above.mean() / below.mean())
    error = (rows[0] - rows[1] * value) * (1 / below.mean()) if rows else None
    return replace(estimate((above - value * below) / below.mean(), error), mean=value)


def holm(*families: Sequence[float]) -> list[list[bool]]:
    """Which p-values are significant, so that any of them is so by chance at most at `LEVEL`.

    This is Holm's (1979) weighted procedure. The families have equal weights, which their members
    share, and with one family it is the plain procedure. NaN stands for no test.
    """
    tested = [
        (p, 1 / size, number, place)
        for number, family in enumerate(families)
        if (size := int(np.isfinite(family).sum()))
        for place, p in enumerate(family)
        if math.isfinite(p)
    ]
    significant = [[False] * len(family) for family in families]
    undecided = sum(weight for _, weight, *_ in tested)
    for p, weight, number, place in sorted(tested, key=lambda test: test[0] / test[1]):
        if p > LEVEL * weight / undecided:
            break
        significant[number][place], undecided = True, undecided - weight
    return significant


def holds(measured: Estimate, bound: float) -> bool | None:
    """True if the whole interval lies below the bound, False if above, and otherwise None."""
    return measured.mean < bound if measured.p_value(bound) < LEVEL else None


def log_slope(x: ArrayLike, values: ArrayLike) -> Estimate:
    """The slope of log(mean) against log(x), for values shaped (repeats, points).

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
    without = [fit(np.delete(table, i, axis=0).mean(axis=0)) for i in range(n)]
    error = math.sqrt((n - 1) * np.var(without))
    return Estimate(fit(table.mean(axis=0)), t_quantile(n) * error, n)
