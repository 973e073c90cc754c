"""Every question that a report answers by a test. They are decided together."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bistable.report import names, stops
from bistable.report.comparisons import Comparison, compare, pairs, shared_repeats
from bistable.report.sweep import Sweep
from bistable.runs.reading import Run
from bistable.statistics.intervals import Estimate, holm, ratio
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
IF_ABOVE, IF_BELOW = ("contradicted", "supported", OPEN), ("supported", "contradicted", OPEN)


@dataclass(frozen=True)
class Question:
    """Does what `estimate` estimates lie below or above `threshold`?

    `words` are the verdicts for below, for above and for neither. `cells` are its row in a table.
    """

    estimate: Estimate
    threshold: float = 0
    words: tuple[str, str, str] = field(default=("lower", "higher", OPEN), compare=False)
    cells: dict[str, Any] = field(default_factory=dict, compare=False)


class Verdicts:
    """The chance that any of them is false is at most 5%, however many there are."""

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
        self._decided = _decide([*families, self.agreements, leads, changes])

    def of(self, asked: Question | Estimate) -> str:
        """An estimate alone is one of the paired differences."""
        asked = asked if isinstance(asked, Question) else Question(asked)
        above = bool(asked.estimate.mean > asked.threshold)
        return asked.words[above if asked in self._decided else -1]

    def table(self, questions: Sequence[Question]) -> pd.DataFrame:
        """As text, without the columns that are empty."""
        rows = [each.cells | {"verdict": self.of(each)} for each in questions]
        table = pd.DataFrame(rows).map(str)
        return table.loc[:, table.ne("").any()]


def _decide(families: Iterable[Sequence[Question]]) -> set[Question]:
    """A question that several families ask belongs to the first, so that it has one answer."""
    own: list[list[Question]] = []
    for family in families:
        earlier = set().union(*own)
        own.append([each for each in family if each not in earlier])
    found = holm(*(list(map(_p_value, family)) for family in own))
    return {q for both in zip(own, found, strict=True) for q, yes in zip(*both, strict=True) if yes}


def _p_value(asked: Question) -> float:
    """What one repeat shows may be the luck of its seed, however many rows it has."""
    return math.nan if asked.estimate.lacks else asked.estimate.p_value(asked.threshold)


def about_the_gap(run: Run) -> bool:
    """The paper's claims are about jobs on two levels, with twins, that have run to the end."""
    whole = run.status == "finished" and not run.summary.stopped_early
    return whole and "swap_gap" in run.courses and not run.summary.single_level


def _claims(
    sweep: Sweep, comparisons: Sequence[Comparison]
) -> tuple[list[Question], list[Question]]:
    """The headlines, where the other claims' keys predict the largest gap, and all settings."""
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
    (claim, sign), (first, last) = CLAIMS[ends.key], ends.values
    change, at = ends.differences["swap_gap"], f" at {ends.at}" if ends.at else ""
    span = f"{names.setting(ends.key, first)} to {last}{at}"
    cells = {"from": span, "verdict": "", "change in the gap by twins": change, "claim": claim}
    words = IF_ABOVE if sign * (last - first) > 0 else IF_BELOW
    return Question(change, 0, words, cells)


def matches(sweep: Sweep) -> Iterator[Question]:
    """Does the gap depend on K and T only through their product? A test of equivalence.

    For two values of T it takes the ratio of the gaps, each summed over the K·T that both reached.
    """
    usable = sweep.part(filter(about_the_gap, sweep.runs))
    keys = usable.others("K", "T")
    for at, line in usable.split(keys).items():
        for jobs in pairs([part.longest() for part in line.split(["T"]).values()]):
            low, high = (job.steps * job.T for job in jobs)
            if not len(products := np.intersect1d(low[low > 0], high)):
                continue
            below, above = (
                job.courses["swap_gap"][np.isin(own, products)][:, repeats].sum(axis=0)
                for job, own, repeats in zip(jobs, (low, high), shared_repeats(*jobs), strict=True)
            )
            of_below, of_above = (_error_of_sum(job, products // job.T) for job in jobs)
            value = ratio(above, below, (of_above, of_below) if of_above and of_below else None)
            where = f" at {sweep.name(keys, at)}" if keys else ""
            name = " over ".join(f"T = {job.T}" for job in reversed(jobs)) + where
            span = f" to {products[-1]}, {len(products)} values" if len(products) > 1 else ""
            cells = {"jobs": name, "ratio of the gaps": value, "K·T": f"{products[0]}{span}"}
            if value.mean > 1:
                yield Question(value, 1 + MARGIN, IF_BELOW, cells)
            else:
                yield Question(value, 1 - MARGIN, IF_ABOVE, cells)


def _error_of_sum(run: Run, steps: np.ndarray) -> RowError | None:
    errors = [error for k in steps if (error := run.row_error("swap_gap", int(k)))]
    return summed(errors, [1] * len(errors)) if errors else None


def _agreements(sweep: Sweep) -> Iterator[Question]:
    """`gap` and `replace_one_gap` have the expectation of `swap_gap`. Do they stray from it?"""
    for run in sweep.finished().in_order():
        if {"swap_gap", "replace_one_gap", "gap"} <= run.results.keys():
            for name in ("replace_one_gap", "gap"):
                change = run.difference((name, None), ("swap_gap", None))
                cells = {"job": sweep.name_of(run) or run.name, "estimate": sweep.title(name)}
                cells |= {"value": str(run.results[name]), "by twins": str(run.results["swap_gap"])}
                tested = testable(change, run, name)
                decidable = tested.has_interval and not tested.lacks
                words = "lower", "higher", "no clear difference" if decidable else OPEN
                yield Question(tested, 0, words, cells | {"difference": change})


def testable(value: Estimate, run: Run, metric: str) -> Estimate:
    """Without its interval, if that cannot be trusted."""
    few = value.n * run.settings["stability.neighbours"] < ENOUGH_NEIGHBOURS
    return replace(value, interval=math.nan) if metric == "replace_one_gap" and few else value
