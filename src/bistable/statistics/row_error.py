"""The error that a mean has from the draw of its rows, where all repeats share them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

# Each validation row trains the copies that score the others. Their covariance adds a part of the
# order 1/n to a held-out mean's error. The factor is from simulation: see tests' test_coverage.py.
ENTANGLED = 7


@dataclass(frozen=True, eq=False)
class RowError:
    """That of one mean, or with arrays for its numbers, of each mean along a course.

    Attributes:
        squares: The sum of the squared `parts`. Over n rows that every repeat has, it is v/n, with
            v the variance between rows of their score averaged over the repeats. NaN if unknown.
        rows: Those of the smallest set in the mean.
        share: The part of the available rows that each repeat draws.
        repeats: Those that the scores are averaged over.
        parts: What each row adds to the mean's deviation, if that was kept.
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
        """Without that of each repeat's own choice of rows, which the spread between them has.

        R repeats that each draw n of N rows have `squares` of v/N + v(1/n − 1/N)/R.
        """
        drawn = self.repeats * self.share
        return self.squares * drawn / (drawn + 1 - self.share)

    def __mul__(self, factor: float) -> Self:
        parts = None if self.parts is None else factor * self.parts
        return replace(self, squares=factor**2 * self.squares, parts=parts)

    def __sub__(self, other: "RowError") -> "RowError":
        """Row by row. Rows that cannot be paired count as independent."""
        parts = _combined([self, other], [1, -1])
        squares = self.squares + other.squares if parts is None else parts @ parts
        return _like([self, other], squares, parts)


#: Of a mean whose rows' scores were not recorded.
UNKNOWN = RowError(math.nan)


def held_out_widening(rows: float) -> float:
    """Return the factor by which the error of a held-out mean over so many rows is widened."""
    return 1 + ENTANGLED / rows


def summed(errors: Sequence[RowError], weights: Sequence[Any]) -> RowError:
    """Of a weighted sum of means that rise and fall together, such as those of several steps."""
    parts = _combined(errors, weights)
    each = zip(errors, weights, strict=True)
    most = sum(np.where(weight > 0, weight * error.squares**0.5, 0) for error, weight in each) ** 2
    return _like(errors, most if parts is None else parts @ parts, parts)


def pooled(errors: Sequence[RowError]) -> RowError:
    """Of the mean over the repeats of several jobs."""
    total = sum(error.repeats for error in errors)
    whole = summed(errors, [error.repeats / np.maximum(total, 1) for error in errors])
    return whole if whole.parts is None else replace(whole, repeats=total)


def _combined(errors: Sequence[RowError], weights: Sequence[Any]) -> np.ndarray | None:
    parts = [error.parts for error in errors if error.parts is not None]
    if len(parts) < len(errors) or len({error.pool for error in errors}) > 1:
        return None
    return np.asarray(np.asarray(weights) @ np.stack(parts))


def _like(errors: Sequence[RowError], squares: Any, parts: np.ndarray | None) -> RowError:
    """Where they differ, with the numbers that give the widest interval."""
    rows, share, repeats = (
        np.broadcast_arrays(*(getattr(error, name) for error in errors))
        for name in ("rows", "share", "repeats")
    )
    widest = np.min(rows, axis=0), np.max(share, axis=0), np.max(repeats, axis=0)
    return RowError(squares, *widest, parts, errors[0].pool)
