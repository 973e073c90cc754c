"""Every question that a report answers by a test. They are decided together."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from bistable.report import names, stops
from bistable.report.comparisons import Comparison, compare, pairs, shared_repeats
from bistable.report.needs import Need, need_of
from bistable.report.sweep import Sweep
from bistable.runs.reading import Run
from bistable.statistics.intervals import Estimate, holm_levels, ratio
from bistable.statistics.row_error import RowError, summed

# Each swept key with its claim, and the sign of the change in the gap that it predicts.
CLAIMS = {
    "K": ("The gap grows with K", 1),
    "T": ("The gap grows with T", 1),
    "data.n_val": ("The gap shrinks with m₁", -1),
}
#: Two gaps count as equal if their ratio lies this close to 1.
MARGIN = 0.25
# Much of a gap can lie in rare samples, such as those with wrong labels. Fewer neighbours than
# this, over all repeats, often have none of them, and so a narrow interval around too low a mean.
ENOUGH_NEIGHBOURS = 100
OPEN = "inconclusive"
# The `words` of a claim that holds if its estimate lies above, or below, the threshold.
IF_ABOVE, IF_BELOW = ("contradicted", "supported", OPEN), ("supported", "contradicted", OPEN)


@dataclass(frozen=True)
class Question:
    """A two-sided t-test of whether a true mean lies below or above a threshold.

    Args:
        estimate: The measured mean, with its interval.
        threshold: The value that it is compared with.
        words: The verdicts for below, for above, and for undecided.
        cells: Its row in a table of verdicts.
        fewest_repeats: No test is made with fewer repeats than this.
    """

    estimate: Estimate
    threshold: float = 0
    words: tuple[str, str, str] = field(default=("lower", "higher", OPEN), compare=False)
    cells: dict[str, Any] = field(default_factory=dict, compare=False)
    fewest_repeats: int = field(default=2, compare=False)


class Verdicts:
    """All tests of a report, corrected so that the chance of any false verdict is at most 5%.

    Attributes:
        comparisons: The pairs of jobs that differ in one key.
        claims: The paper's claims about the gap, at every setting of the other keys.
        headlines: Those of the claims that the findings tell.
        matches: Whether jobs with equal K·T have equal gaps.
        agreements: Whether the estimates of the gap differ from each other.
        asked_by: The questions of each plugin, by its name.
    """

    def __init__(self, sweep: Sweep) -> None:
        self.comparisons = compare(sweep)
        self.headlines, self.claims = _claims(sweep, self.comparisons)
        self.matches = list(matches(sweep))
        self.asked_by = {plugin.name: list(plugin.questions(sweep)) for plugin in sweep.plugins}
        self.agreements = list(_agreements(sweep))
        changes = [Question(d) for each in self.comparisons for d in each.differences.values()]
        families = [self.headlines, self.claims, self.matches, *self.asked_by.values()]
        loss = stops.unseen(sweep)
        races = [each.differences for each in self.comparisons if each.key == "solver"]
        leads = [Question(changes[loss]) for changes in races if loss in changes]
        self._levels = _levels([*families, self.agreements, leads, changes])
        self._decided = {each for each, level in self._levels.items() if _p_value(each) <= level}
        self._main = {*self.claims, *leads}

    def of(self, asked: Question | Estimate) -> str:
        """Return the verdict on a question, or on one of the comparisons' paired differences."""
        asked = asked if isinstance(asked, Question) else Question(asked)
        below, above, undecided = asked.words
        if asked not in self._decided:
            return undecided
        return above if asked.estimate.mean > asked.threshold else below

    def need(self, asked: Question | Estimate) -> Need:
        """Return what it would take to decide a question, or one of the paired differences."""
        asked = asked if isinstance(asked, Question) else Question(asked)
        if self.of(asked) != OPEN:
            return Need()
        level = self._levels.get(asked, math.nan)  # one with a NaN equals no key, and has no test
        return need_of(asked.estimate, asked.threshold, level, asked.fewest_repeats)

    def needs(self, questions: Iterable[Question | Estimate] | None = None) -> list[Need]:
        """Return the `need` of those `questions` that are inconclusive. By default all count."""
        asked = self._levels if questions is None else questions
        return [self.need(each) for each in asked if self.of(each) == OPEN]

    def is_main(self, change: Estimate) -> bool:
        """Return whether a paired difference is tested as a claim of the paper or a solver's lead.

        Those families are smaller than that of all differences, so their correction is milder.
        """
        return Question(change) in self._main

    def table(self, questions: Sequence[Question]) -> pd.DataFrame:
        """Return the questions' cells and verdicts as text, without the columns that are empty."""
        rows = []
        for each in questions:
            verdict = self.of(each)
            need = self.need(each) if verdict == OPEN else ""
            rows.append(each.cells | {"verdict": verdict, "repeats needed": need})
        table = pd.DataFrame(rows).map(str)
        return table.loc[:, table.ne("").any()]


def _levels(families: Iterable[Sequence[Question]]) -> dict[Question, float]:
    """Return the level that each question's p-value must reach under Holm's correction.

    A question that several families ask belongs to the first, so that it has one answer.
    """
    disjoint: list[list[Question]] = []
    for family in families:
        earlier = set().union(*disjoint)
        disjoint.append([each for each in family if each not in earlier])
    levels = holm_levels(*(list(map(_p_value, family)) for family in disjoint))
    return dict(zip(chain(*disjoint), chain(*levels), strict=True))


def _p_value(asked: Question) -> float:
    """Return the test's p-value, or NaN if the repeats are too few or the rows' noise unknown."""
    if asked.estimate.n < asked.fewest_repeats:
        return math.nan
    return asked.estimate.p_value(asked.threshold)


def about_the_gap(run: Run) -> bool:
    """Return whether the paper's claims apply: to a bilevel job with twins that has reached K."""
    is_complete = run.status == "finished" and not run.summary.stopped_early
    is_bilevel = run.summary.learns_x and not run.summary.single_level
    return is_complete and "swap_gap" in run.courses and is_bilevel


def _claims(
    sweep: Sweep, comparisons: Sequence[Comparison]
) -> tuple[list[Question], list[Question]]:
    """Return the headline tests of the paper's claims, and the tests at all settings.

    Each test compares the two ends of an axis. A headline is taken where the theory predicts the
    largest gap: the claim about K, for example, at the largest T and the smallest m1.
    """
    lines = defaultdict(list)
    for each in comparisons:
        if each.key in CLAIMS and all(map(about_the_gap, each.jobs)) and None not in each.values:
            lines[each.key, each.at].append(each)
    ends = [max(line, key=lambda each: np.ptp(each.values)) for line in lines.values()]
    ends.sort(key=lambda each: list(CLAIMS).index(each.key))

    def strength(each: Comparison) -> list[float]:
        keys = [key for key in sweep.others(each.key) if key in CLAIMS]
        values = each.run.settings | {"T": each.run.T}
        return [CLAIMS[key][1] * (values.get(key) or math.inf) for key in keys]

    strongest = {
        (each.key, *map(each.run.settings.get, sweep.others(*CLAIMS))): each
        for each in sorted(ends, key=strength)
    }
    return [_claim(each) for each in ends if each in strongest.values()], list(map(_claim, ends))


def _claim(ends: Comparison) -> Question:
    """Ask whether the gap changes between the two ends of an axis as the paper claims."""
    (claim, sign), (first, last) = CLAIMS[ends.key], ends.values
    change, at = ends.differences["swap_gap"], f" at {ends.at}" if ends.at else ""
    span = f"{names.setting(ends.key, first)} to {last}{at}"
    cells = {"from": span, "claim": claim, "verdict": "", "change in the gap by twins": change}
    words = IF_ABOVE if sign * (last - first) > 0 else IF_BELOW
    return Question(change, 0, words, cells)


def matches(sweep: Sweep) -> Iterator[Question]:
    """Yield equivalence tests of whether the gap depends on K and T only through their product.

    For two values of T, a test takes the ratio of the gaps, each summed over the K·T that both jobs
    reached. If a schedule depends on the length of a run, both jobs must be equally long, since
    their step sizes would differ otherwise.
    """
    usable = sweep.part(filter(about_the_gap, sweep.runs))
    keys = usable.others("K", "T")
    for at, line in usable.split(keys).items():
        for jobs in pairs([part.longest() for part in line.split(["T"]).values()]):
            low, high = (job.steps * job.T for job in jobs)
            is_scheduled = any(job.summary.schedule_depends_on_K for job in jobs)
            products = np.intersect1d(low[low > 0], high)
            if not len(products) or (is_scheduled and low[-1] != high[-1]):
                continue
            below, above = (
                job.courses["swap_gap"][np.isin(reached, products)][:, repeats].sum(axis=0)
                for job, reached, repeats in zip(
                    jobs, (low, high), shared_repeats(*jobs), strict=True
                )
            )
            of_below, of_above = (_error_of_sum(job, products // job.T) for job in jobs)
            value = ratio(above, below, (of_above, of_below) if of_above and of_below else None)
            where = f" at {sweep.name(keys, at)}" if keys else ""
            name = " against ".join(f"T = {job.T}" for job in reversed(jobs)) + where
            span = f" to {products[-1]} ({len(products)} values)" if len(products) > 1 else ""
            cells = {"jobs": name, "ratio of the gaps": value, "K·T": f"{products[0]}{span}"}
            if value.mean > 1:
                yield Question(value, 1 + MARGIN, IF_BELOW, cells)
            else:
                yield Question(value, 1 - MARGIN, IF_ABOVE, cells)


def _error_of_sum(run: Run, steps: np.ndarray) -> RowError | None:
    """Return the rows' error of `swap_gap` summed over these steps, if the repeats share rows."""
    errors = [error for k in steps if (error := run.row_error("swap_gap", int(k)))]
    return summed(errors, [1] * len(errors)) if errors else None


def _agreements(sweep: Sweep) -> Iterator[Question]:
    """Ask whether `gap` and `replace_one_gap` stray from `swap_gap`. All have one expectation."""
    for run in sweep.finished().in_order():
        if {"swap_gap", "replace_one_gap", "gap"} <= run.results.keys():
            for name in ("replace_one_gap", "gap"):
                change = run.difference((name, None), ("swap_gap", None))
                cells = {"job": sweep.name_of(run) or run.name, "estimate": sweep.title(name)}
                cells |= {"value": str(run.results[name]), "by twins": str(run.results["swap_gap"])}
                fewest = fewest_repeats(run, name)
                decidable = change.can_decide and change.n >= fewest
                words = "lower", "higher", "no clear difference" if decidable else OPEN
                yield Question(change, 0, words, cells | {"difference": change}, fewest)


def fewest_repeats(run: Run, metric: str) -> int:
    """Return how many repeats a test of this metric takes: two, or enough for the neighbours."""
    if metric != "replace_one_gap":
        return 2
    return max(2, math.ceil(ENOUGH_NEIGHBOURS / max(run.settings["stability.neighbours"], 1)))
