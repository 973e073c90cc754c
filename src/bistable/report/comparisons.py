"""Paired differences between jobs that differ in one key."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from typing import Any, TypeVar

import numpy as np

from bistable.report.sweep import Sweep
from bistable.runs.reading import IGNORED, Run
from bistable.statistics.intervals import Estimate, estimate, estimates
from bistable.statistics.rounding import ROUNDING

Item = TypeVar("Item")

# Up to this many values of a key are compared each with each.
ALL_PAIRS = 8
# Jobs that differ in these are the same experiment.
NOT_COMPARED = ("seed", "repeats")
# These name a job, and change nothing in it.
LABELS = ("experiment", "folder")


def pairs(items: Sequence[Item]) -> Iterator[tuple[Item, Item]]:
    """Return all pairs of the items, or if they are many, the first item with each other one."""
    if len(items) <= ALL_PAIRS:
        return combinations(items, 2)
    return ((items[0], item) for item in items[1:])


def shared_repeats(first: Run, second: Run) -> tuple[list[int], list[int]]:
    """Return the indices, in each run, of the repeats with the same seed and number.

    Such repeats share their randomness, so they can be paired.
    """
    in_second = {draw: i for i, draw in enumerate(second.draws)}
    in_first = [i for i, draw in enumerate(first.draws) if draw in in_second]
    return in_first, [in_second[first.draws[i]] for i in in_first]


def same_samples(runs: Sequence[Run]) -> bool:
    """Return whether the runs draw from the same samples, or from the same population.

    A run from Python does not record its population. So between it and a run of the command line,
    only the samples' fingerprint can tell.
    """
    by_population = len({run.from_python for run in runs}) < 2
    sources = {
        repr(run.summary.config["data"].get("source"))
        if run.summary.data.generated and by_population
        else run.summary.fingerprint
        for run in runs
    }
    return len(sources) < 2


def one_task(runs: Sequence[Run]) -> bool:
    """Return whether the runs' losses can be compared.

    They can if the runs have the same samples, and either the same problem or classes to predict.
    """
    problems = {run.settings.get("problem") for run in runs}
    return same_samples(runs) and (len(problems) == 1 or bool(runs[0].summary.data.classes))


def differences(baseline: Run, run: Run) -> dict[str, Estimate]:
    """Return each metric of `run` minus that of `baseline` at their ends, if both have finished.

    The difference is paired by row, and by each shared repeat that has diverged in neither.
    """
    metrics = [name for name in baseline.courses if name in run.courses]
    if not metrics or {baseline.status, run.status} != {"finished"}:
        return {}
    before, after = (
        np.array([job.courses[name][-1] for name in metrics])[:, repeats]
        for job, repeats in zip((baseline, run), shared_repeats(baseline, run), strict=True)
    )
    change = after - before  # (metrics, shared repeats)
    mean, interval, n = estimates(change)
    # Differences that are equal but for rounding, such as one more error in each repeat.
    rounding = ROUNDING * np.abs([before, after]).max(0)
    noisy = (np.abs(change - mean[:, None]) > rounding).any(axis=1)
    columns = mean.tolist(), np.where(noisy, interval, np.nan).tolist(), n.tolist()
    changes = dict(zip(metrics, map(Estimate, *columns), strict=True))
    for i, name in enumerate(metrics):
        old, new = (job.row_error(name, job.k) for job in (baseline, run))
        rows = (new - old) if old and new else (old or new)
        if rows:
            changes[name] = estimate(change[i], rows)
            if not noisy[i] and not (rows.squares**0.5 > rounding[i]).any():
                changes[name] = replace(changes[name], interval=math.nan)
    return changes


@dataclass(eq=False)
class Comparison:
    """Two finished jobs that differ in one key, and the paired differences of their metrics.

    Attributes:
        at: The values of the sweep's other keys, as in "T = 4".
        values: The key's value in `baseline` and in `run`.
        differences: Each metric of `run` minus that of `baseline`.
    """

    sweep: Sweep
    key: str
    at: str
    baseline: Run
    run: Run

    def __post_init__(self) -> None:
        self.jobs = self.baseline, self.run
        self.values: list[Any] = [job.settings.get(self.key) for job in self.jobs]
        self.differences = differences(*self.jobs)

    @property
    def name(self) -> str:
        """The pair's label, as in "UD against TSGD at T = 4"."""
        text = " against ".join(reversed(self._labels))
        return f"{text} at {self.at}" if self.at else text

    @property
    def _labels(self) -> list[str]:
        """What `baseline` and `run` are called in this pair, as in "TSGD" or "T = 4"."""
        return [self.sweep.name([self.key], [value]) for value in self.values]

    def _each(self, before: object, after: object) -> str:
        """Say what the two jobs have, as in "0.25 for UD and 0.5 for TSGD"."""
        return f"{after} for {self._labels[1]} and {before} for {self._labels[0]}"

    @cached_property
    def caveat(self) -> str:
        """Everything besides the key that sets the two jobs apart, as text."""
        reasons, (before, after) = self.remarks(), (job.settings for job in self.jobs)
        expected = (*LABELS, self.key, self.key.replace("data.", "data.source."))
        for key in before | after:
            value, other = before.get(key), after.get(key)
            implied = key.startswith(f"{self.key}.") or key.endswith(("seed", "_target_"))
            if key not in before or key not in after:  # such as the keys of a callback
                implied = key not in self.sweep.table_keys or key.startswith(f"{self.key}.")
            if (
                value != other
                and IGNORED not in (value, other)
                and not (key in expected or implied)
            ):
                reasons.append(f"{key} is {self._each(*(_value(job, key) for job in self.jobs))}")
        meets = [job.summary.y_meets_val for job in self.jobs]
        if sum(meets) == 1:
            label = self._labels[meets.index(True)]
            reasons.append(f"only {label} trains its model on the validation samples")
        return "; ".join(reasons)

    def remarks(self) -> list[str]:
        """Return the parts of the `caveat` that are not about settings."""
        jobs, reasons = self.jobs, []
        if not shared_repeats(*jobs)[0]:
            reasons.append("no repeats are paired, since the seeds differ")
        if any(change.lacks == "rows" for change in self.differences.values()):
            reasons.append("the rows' scores were not kept, so the intervals cover the seeds alone")
        if any(job.diverged for job in jobs):
            reasons.append("repeats that diverged in either job are left out")
        if any(job.summary.stopped_early for job in jobs):
            reasons.append(f"the last step is {self._each(self.baseline.k, self.run.k)}")
        before, after = (job.summary.code for job in jobs)
        reasons += [
            f"the code of {name} differs"
            for name in before
            if after.get(name) not in (None, before[name])
        ]
        if not same_samples(jobs):
            reasons.append("the samples differ, so paired repeats share only their seed")
        return reasons


def _value(run: Run, key: str) -> str:
    """Return a job's value of a key as it is written in a config, or say that it has none."""
    if key not in run.settings:
        return "not set"
    return "null" if run.settings[key] is None else str(run.settings[key])


def lines(sweep: Sweep, key: str) -> Iterator[tuple[list[str], list[Run]]]:
    """Yield each line of jobs along `key`: the other keys, and a job for each value of `key`.

    There is a line for each setting of the other keys. A job belongs to every value of a key that
    it ignores.
    """
    others = sweep.others(key)
    if key == "solver":  # one that runs at a single T or K is compared at that
        others = [o for o in others if o not in ("T", "K") or sweep.varies(o, [key])]
    parts = sweep.split(others)
    # A setting with an ignored key joins every setting that agrees with it on the other keys.
    with_ignored, covered = [at for at in parts if IGNORED in at], set()
    joined = {at: list(part.runs) for at, part in parts.items()}
    for first, at in product(with_ignored, parts):
        if first != at and all(w in (IGNORED, value) for w, value in zip(first, at, strict=True)):
            joined[at] += parts[first].runs
            covered.add(first)
    order = sweep.values(key).index
    for runs in (runs for at, runs in joined.items() if at not in covered):
        by_value = {run.settings.get(key): run for run in reversed(runs)}
        yield others, [by_value[value] for value in sorted(by_value, key=order) if value != IGNORED]


def where(sweep: Sweep, keys: Sequence[str], jobs: Sequence[Run]) -> str:
    """Return the label of the values of `keys` that the jobs of one line have in common."""
    used = ((v for job in jobs if (v := job.settings.get(key)) != IGNORED) for key in keys)
    return sweep.name(keys, [next(values, IGNORED) for values in used])


def compare(sweep: Sweep) -> list[Comparison]:
    """Return the pairs of jobs that differ in one key.

    Solvers are always compared each with each, since any of them may come out best.
    """
    labels = {}
    for key in sweep.others(*NOT_COMPARED):
        for others, line in lines(sweep, key):
            jobs = [job for job in line if job.status == "finished"]
            compared = combinations(jobs, 2) if key == "solver" else pairs(jobs)
            for two in compared:
                labels[key, two] = where(sweep, others, two)
    return [Comparison(sweep, key, at, *two) for (key, two), at in labels.items()]
