"""Answering "Did cleaning help?" in plain words, from the rows of `comparison.csv`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal

import pandas as pd
from scipy.special import bdtr, ndtri

from bistable.statistics.intervals import LEVEL, holm
from bistable.statistics.power import POWER

#: Whose labels the methods were tested on. The `given` ones may be wrong themselves.
Basis = Literal["test", "trusted", "given"]
#: The words for each basis, and for each method of `comparison.csv`.
SAMPLES = {
    "test": "test samples",
    "trusted": "trusted samples (each held out while it was tested)",
    "given": "held-out samples",
}
METHODS = {
    "scores": "cleaning by scores",
    "pooled": "no cleaning",
    "reweighting": "cleaning by weights",
    "cross_fit": "cleaning by plain cross-fitting",
    "trusted_loss": "cleaning by the trusted model",
    "weighted_model": "the reweighted model itself",
    "unweighted": "the training set alone",
    "trusted_only": "the trusted set alone",
    "oracle": "oracle: without the planted faults",
}
# A gain in accuracy below this is no help.
NEGLIGIBLE = 0.01
#: If a run has this warning, a lack of flags does not show that the labels are right.
BLIND = (
    "The inputs predict the labels no better than chance, so the scores say little. "
    "Use more rows or better features."
)


@dataclass(frozen=True)
class Verdict:
    """The answer to whether cleaning helped, with its reason."""

    answer: Literal["yes", "no", "cannot tell"]
    reason: str

    def __str__(self) -> str:
        return f"Did cleaning help? {self.answer.capitalize()}. {self.reason}"


@dataclass(frozen=True)
class Contest:
    """A paired comparison of cleaning with one other method, on the same test samples.

    Repeats share their samples, so their counts are averaged and not added.

    Args:
        tested: The number of samples.
        right: Those on which cleaning is right.
        gained: Those on which only cleaning is right.
        lost: Those on which only the other method is right.
        decided: Whether the difference is significant, after the correction for several tests.
    """

    tested: int
    right: int
    gained: int
    lost: int
    decided: bool = False

    @property
    def p(self) -> float:
        """The p-value of the exact two-sided sign test."""
        return min(1.0, 2 * float(bdtr(min(self.gained, self.lost), self.gained + self.lost, 0.5)))

    @property
    def greatest_gain(self) -> float:
        """The upper end of the 95% interval of the gain in accuracy (Agresti and Min, 2005)."""
        n, lead = self.tested + 2, self.gained - self.lost
        return (lead + 1.96 * math.sqrt(self.gained + self.lost + 1 - lead**2 / n)) / n

    @property
    def samples_needed(self) -> float:
        """About how many samples would decide against no cleaning, if the rates stayed the same.

        This is the normal approximation to the sign test, at half the level as in `contests`. It is
        infinite for a draw.
        """
        if self.gained == self.lost:
            return math.inf
        margin = float(ndtri(1 - LEVEL / 4) + ndtri(POWER))
        return self.tested * margin**2 * (self.gained + self.lost) / (self.gained - self.lost) ** 2

    def right_counts(self) -> tuple[str, str]:
        """Return as text how often cleaning is right, and how often the other method is."""
        counts = self.right, self.right - self.gained + self.lost
        cleaning, other = (f"{count:,} ({count / self.tested:.1%})" for count in counts)
        return cleaning, other


def contests(comparison: pd.DataFrame) -> dict[str, Contest]:
    """Return the contest of the first method against each of the others, by name.

    The chance of any false decision is at most 5%. Half of that goes to the contest with no
    cleaning, and the baselines divide the rest by Holm's method.
    """
    means = comparison.groupby("method", sort=False)[
        ["accuracy", "tested", "gained", "lost"]
    ].mean()
    tested = round(means["tested"].iloc[0])
    right = round(tested * means["accuracy"].iloc[0])
    by_name = {
        name: Contest(tested, right, round(row["gained"]), round(row["lost"]))
        for name, row in means.iloc[1:].iterrows()
    }
    families = [
        [name for name in by_name if name == "pooled"],
        [name for name in by_name if name != "pooled"],
    ]
    decided = holm(*([by_name[name].p for name in family] for family in families))
    for name, each in zip(chain(*families), chain(*decided), strict=True):
        by_name[name] = replace(by_name[name], decided=each)
    return by_name


def judge(
    comparison: pd.DataFrame, basis: Basis, flagged: int, warnings: Sequence[str] = ()
) -> Verdict:
    """Return whether cleaning beat training the same model with no sample dropped.

    Args:
        comparison: The rows of `comparison.csv`.
        basis: Which labels the methods were tested on.
        flagged: The number of flagged labels.
        warnings: The run's warnings.
    """
    against = contests(comparison)
    contest = against["pooled"]
    if not flagged and BLIND in warnings:
        reason = "No label is flagged, but with these inputs a wrong one would not show."
        return Verdict("cannot tell", reason)
    if not flagged:
        return Verdict("no", "No label is flagged, so the model is the same as without cleaning.")
    cleaned, uncleaned = contest.right_counts()
    verb = "agrees with the labels of" if basis == "given" else "is right on"
    facts = (
        f"Of {contest.tested:,} {SAMPLES[basis]}, the model {verb} {cleaned} after cleaning, and "
        f"{uncleaned} without."
    )
    if basis == "given":
        doubt = "But these labels may be wrong too. To find out, check some rows and trust them."
        return Verdict("cannot tell", f"{facts} {doubt}")
    winners = [
        f" A baseline does better: {METHODS[name]} is right on {each.right_counts()[1]}."
        for name, each in sorted(against.items(), key=lambda pair: pair[1].gained - pair[1].lost)
        if name not in ("pooled", "oracle") and each.decided and each.lost > each.gained
    ]
    rival = winners[0] if winners else ""
    if contest.decided:
        return Verdict("yes" if contest.gained > contest.lost else "no", facts + rival)
    if contest.greatest_gain < NEGLIGIBLE:
        return Verdict("no", f"{facts} Any gain is below one sample in a hundred.{rival}")
    more = "More checked samples"
    if math.isfinite(contest.samples_needed):
        more = f"About {float(f'{contest.samples_needed:.2g}'):,.0f} checked samples"
    doubt = f"That is too close to call. {more} would tell, but more runs would not."
    return Verdict("cannot tell", f"{facts} {doubt}{rival}")
