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
from bistable.statistics.intervals import ROUNDING, Estimate, estimate, estimates

Item = TypeVar("Item")

# Up to this many values of a key are compared each with each.
ALL_PAIRS = 8
# Jobs that differ in these are the same experiment.
NOT_COMPARED = ("seed", "repeats")
# These name a job, and change nothing in it.
LABELS = ("experiment", "folder")


def pairs(items: Sequence[Item]) -> Iterator[tuple[Item, Item]]:
    """Each with each; or each with the first, where that would be too many."""
    if len(items) <= ALL_PAIRS:
        return combinations(items, 2)
    return ((items[0], item) for item in items[1:])


def shared_repeats(first: Run, second: Run) -> tuple[list[int], list[int]]:
    """Where each has the repeats with the same seed and number, and so the same randomness."""
    theirs = {draw: i for i, draw in enumerate(second.draws)}
    own = [i for i, draw in enumerate(first.draws) if draw in theirs]
    return own, [theirs[first.draws[i]] for i in own]


def same_samples(runs: Sequence[Run]) -> bool:
    """Whether they draw from the same ones. Generated samples go by their population.

    Python does not record a population, so there only the samples' fingerprint can tell.
    """
    by_population = not any(run.from_python for run in runs) or all(run.from_python for run in runs)
    sources = {
        repr(run.summary.config["data"].get("source"))
        if run.summary.data.generated and by_population
        else run.summary.fingerprint
        for run in runs
    }
    return len(sources) < 2


def one_task(runs: Sequence[Run]) -> bool:
    """The losses of two problems compare if both classify the same samples."""
    problems = {run.settings.get("problem") for run in runs}
    return same_samples(runs) and (len(problems) == 1 or bool(runs[0].summary.data.classes))


def differences(baseline: Run, run: Run) -> dict[str, Estimate]:
    """`run` minus `baseline` at their ends, by row and by shared repeat that is sound in both."""
    metrics = [name for name in baseline.courses if name in run.courses]
    if not metrics or {baseline.status, run.status} != {"finished"}:
        return {}
    before, after = (
        np.array([job.courses[name][-1] for name in metrics])[:, repeats]
        for job, repeats in zip((baseline, run), shared_repeats(baseline, run), strict=True)
    )
    mean, interval, n = estimates(change := after - before)
    # Differences that are equal but for rounding, such as one more error in each repeat.
    rounding = ROUNDING * np.abs([before, after]).max(0)
    noisy = (np.abs(change - mean[:, None]) > rounding).any(axis=1)
    columns = mean.tolist(), np.where(noisy, interval, np.nan).tolist(), n.tolist()
    found = dict(zip(metrics, map(Estimate, *columns), strict=True))
    for i, name in enumerate(metrics):
        old, new = (job.row_error(name, job.k) for job in (baseline, run))
        if rows := new - old if old and new else old or new:
            found[name] = estimate(change[i], rows)
            if not noisy[i] and not (rows.squares**0.5 > rounding[i]).any():
                found[name] = replace(found[name], interval=math.nan)
    return found


@dataclass(eq=False)
class Comparison:
    """`at` names the values of the other keys that vary in the sweep."""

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
        """As in "UD against TSGD at T = 4"."""
        text = " against ".join(self.sweep.name([self.key], [v]) for v in reversed(self.values))
        return f"{text} at {self.at}" if self.at else text

    @cached_property
    def caveat(self) -> str:
        """What else than the key sets the two jobs apart."""
        said, (before, after) = self.remarks(), (job.settings for job in self.jobs)
        known = (*LABELS, self.key, self.key.replace("data.", "data.source."))
        for key in before | after:
            value, other = before.get(key), after.get(key)
            implied = key.startswith(f"{self.key}.") or key.endswith(("seed", "_target_"))
            if key not in before or key not in after:  # such as the keys of a callback
                implied = key not in self.sweep.table_keys or key.startswith(f"{self.key}.")
            if value != other and IGNORED not in (value, other) and not (key in known or implied):
                said.append(f"{key} is {other} against {value}")
        return "; ".join(said)

    def remarks(self) -> list[str]:
        """The part of the `caveat` that is not about settings."""
        jobs, said = self.jobs, []
        if not shared_repeats(*jobs)[0]:
            said.append("no repeats are paired, since the seeds differ")
        if any(change.lacks == "rows" for change in self.differences.values()):
            said.append("the rows' scores were not kept, so the intervals cover the seeds alone")
        if any(job.diverged for job in jobs):
            said.append("repeats that diverged in either job are left out")
        if any(job.summary.stopped_early for job in jobs):
            said.append(f"at k = {self.run.k} against k = {self.baseline.k}")
        before, after = (job.summary.code for job in jobs)
        said += [
            f"{name} was edited" for name in before if after.get(name) not in (None, before[name])
        ]
        if not same_samples(jobs):
            said.append("the samples differ, so a pair shares only its seed")
        return said


def lines(sweep: Sweep, key: str) -> Iterator[tuple[list[str], list[Run]]]:
    """The other keys, and for each of their settings a job for each value of `key`.

    A job belongs to every value of a key that it ignores.
    """
    others = sweep.others(key)
    if key == "solver":  # one that runs at a single T or K is compared at that
        others = [o for o in others if o not in ("T", "K") or sweep.varies(o, [key])]
    parts = sweep.split(others)
    wide, covered = [at for at in parts if IGNORED in at], set()
    joined = {at: list(part.runs) for at, part in parts.items()}
    for first, at in product(wide, parts):
        if first != at and all(w in (IGNORED, own) for w, own in zip(first, at, strict=True)):
            joined[at] += parts[first].runs
            covered.add(first)
    order = sweep.values(key).index
    for runs in (runs for at, runs in joined.items() if at not in covered):
        by_value = {run.settings.get(key): run for run in reversed(runs)}
        yield others, [by_value[value] for value in sorted(by_value, key=order) if value != IGNORED]


def where(sweep: Sweep, keys: Sequence[str], jobs: Sequence[Run]) -> str:
    """The name of the setting at which the jobs of a line meet."""
    used = ((v for job in jobs if (v := job.settings.get(key)) != IGNORED) for key in keys)
    return sweep.name(keys, [next(values, IGNORED) for values in used])


def compare(sweep: Sweep) -> list[Comparison]:
    """Solvers are always compared each with each, since any of them may come out best."""
    found = {}
    for key in sweep.others(*NOT_COMPARED):
        for others, line in lines(sweep, key):
            jobs = [job for job in line if job.status == "finished"]
            for two in combinations(jobs, 2) if key == "solver" else pairs(jobs):
                found[key, two] = where(sweep, others, two)
    return [Comparison(sweep, key, at, *two) for (key, two), at in found.items()]
