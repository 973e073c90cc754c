"""The sampling error that a mean has from its rows, when all repeats score the same rows.

The spread between repeats does not show this error, and more repeats do not reduce it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

# Each validation row also trains the folds that score the other rows, so held-out scores are
# correlated. That widens the error of their mean over n rows by about ENTANGLED / n. The constant
# comes from the simulation in test_coverage.py.
ENTANGLED = 7


@dataclass(frozen=True, eq=False)
class RowError:
    """The rows' sampling error of one mean, or of a series of means if its numbers are arrays.

    Attributes:
        squares: The sum of the squared `parts`, or NaN if unknown. If every repeat has the same n
            rows, it is v/n, where v is the variance between rows of their score averaged over the
            repeats.
        rows: The number of rows in the smallest set that the mean involves.
        share: The fraction of the available rows that each repeat uses. It is 1 if all repeats have
            the same rows. It has nothing to do with a source's share of a mixture.
        repeats: The number of repeats that the scores are averaged over.
        parts: Each row's contribution to the mean's deviation, shaped (rows,), if it was kept.
        pool: The fingerprint of the samples, which tells whether two `parts` have the same rows.
    """

    squares: Any
    rows: Any = math.inf
    share: Any = 1.0
    repeats: Any = 1
    parts: np.ndarray | None = None
    pool: str | None = None

    @property
    def variance(self) -> Any:
        """The variance that comes from the pool of rows as a whole.

        R repeats that each use n of N rows have `squares` of v/N + v(1/n − 1/N)/R. This is the
        first term. The second comes from each repeat's choice of rows, and is in the spread between
        the repeats already.
        """
        uses_per_row = self.repeats * self.share
        return self.squares * uses_per_row / (uses_per_row + 1 - self.share)

    def __mul__(self, factor: float) -> Self:
        """Return the error of the mean times `factor`."""
        parts = None if self.parts is None else factor * self.parts
        return replace(self, squares=factor**2 * self.squares, parts=parts)

    def __sub__(self, other: "RowError") -> "RowError":
        """Return the error of a difference: paired by row if possible, or else as independent."""
        parts = _combined_parts([self, other], [1, -1])
        squares = self.squares + other.squares if parts is None else parts @ parts
        return _merged([self, other], squares, parts)


#: The error of a mean whose rows' scores were not recorded.
UNKNOWN = RowError(math.nan)


def held_out_widening(rows: float) -> float:
    """Return the factor by which the error of a held-out mean over so many rows is widened."""
    return 1 + ENTANGLED / rows


def summed(errors: Sequence[RowError], weights: Sequence[Any]) -> RowError:
    """Return the error of a weighted sum of correlated means, such as those of several steps.

    If their rows cannot be paired, the means count as perfectly correlated, which is an upper
    bound.
    """
    parts = _combined_parts(errors, weights)
    pairs = zip(errors, weights, strict=True)
    bound = (
        sum(np.where(weight > 0, weight * error.squares**0.5, 0) for error, weight in pairs) ** 2
    )
    return _merged(errors, bound if parts is None else parts @ parts, parts)


def pooled(errors: Sequence[RowError]) -> RowError:
    """Return the error of a mean over all repeats of several jobs, given the error of each job."""
    total = sum(error.repeats for error in errors)
    whole = summed(errors, [error.repeats / np.maximum(total, 1) for error in errors])
    return whole if whole.parts is None else replace(whole, repeats=total)


def _combined_parts(errors: Sequence[RowError], weights: Sequence[Any]) -> np.ndarray | None:
    """Return the weighted sum of the errors' `parts`, or None if their rows cannot be paired."""
    parts = [error.parts for error in errors if error.parts is not None]
    if len(parts) < len(errors) or len({error.pool for error in errors}) > 1:
        return None
    return np.asarray(np.asarray(weights) @ np.stack(parts))


def _merged(errors: Sequence[RowError], squares: Any, parts: np.ndarray | None) -> RowError:
    """Return a `RowError` with these `squares` and `parts`, and the other numbers of `errors`.

    Where the errors differ, it takes the numbers that give the widest interval.
    """
    rows, share, repeats = (
        np.broadcast_arrays(*(getattr(error, name) for error in errors))
        for name in ("rows", "share", "repeats")
    )
    widest = np.min(rows, axis=0), np.max(share, axis=0), np.max(repeats, axis=0)
    return RowError(squares, *widest, parts, errors[0].pool)
