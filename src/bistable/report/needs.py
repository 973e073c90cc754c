"""What it would take to decide a test that is inconclusive, as a number and in words."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from bistable.statistics.intervals import Estimate
from bistable.statistics.power import LADDER, repeats_needed

# The repeats that are suggested in place of a single one.
A_START = 5


@dataclass(frozen=True)
class Need:
    """What an inconclusive test needs.

    Attributes:
        repeats: The number of repeats in all. It is infinite if no practical number would do, and
            NaN if the results so far do not tell.
        kind: "estimate" if that number comes from the measured mean and spread, and "minimum" if
            fewer repeats allow no test at all. "rows" if it is infinite since the rows' noise
            remains.
    """

    repeats: float = math.nan
    kind: Literal["estimate", "minimum", "rows"] = "estimate"

    def __str__(self) -> str:
        """Return it in a few words, for a table."""
        if math.isnan(self.repeats):
            return "–"
        if math.isinf(self.repeats):
            return "more rows instead" if self.kind == "rows" else f"over {LADDER[-1]}"
        return f"{'at least' if self.kind == 'minimum' else 'about'} {self.repeats}"


def need_of(measured: Estimate, threshold: float, level: float, fewest: int = 2) -> Need:
    """Return what a two-sided t-test at `level` needs to tell the mean from `threshold`.

    No test is made with fewer repeats than `fewest`.
    """
    if math.isnan(measured.mean) or measured.lacks == "rows":
        return Need()
    if measured.n < fewest:
        return Need(max(fewest, A_START), "minimum")
    if not measured.has_interval:
        return Need()
    repeats = repeats_needed(measured, threshold, level)
    return Need(repeats, "rows" if math.isinf(repeats) and measured.row_fraction else "estimate")


def counts(needs: Iterable[Need]) -> list[int]:
    """Return the finite numbers of repeats among the needs, in rising order.

    A finding has them as `repeats_needed` among its numbers, and the report then says how to add
    repeats.
    """
    return sorted(int(each.repeats) for each in needs if math.isfinite(each.repeats))


def would_decide(needs: Sequence[Need]) -> str:
    """Say what would decide these tests, which the sentence before has called undecided."""

    def which(count: int) -> str:
        if count < len(needs):
            return f"{count} of them"
        return "it" if count == 1 else "them"

    sentences = []
    if estimated := counts(each for each in needs if each.kind == "estimate"):
        span = " to ".join(map(str, dict.fromkeys((estimated[0], estimated[-1]))))
        sentences.append(f"About {span} repeats would decide {which(len(estimated))}.")
    if fewest := counts(each for each in needs if each.kind == "minimum"):
        sentences.append(f"Use at least {fewest[-1]} repeats to test {which(len(fewest))}.")
    if count := needs.count(Need(math.inf)):
        sentences.append(f"Even {LADDER[-1]} repeats may not decide {which(count)}.")
    if count := needs.count(Need(math.inf, "rows")):
        sentences.append(f"It would take more rows of data to decide {which(count)}, not repeats.")
    return " ".join(sentences)
