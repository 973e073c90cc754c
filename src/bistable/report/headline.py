"""The main result of a run or a sweep in a few words, from its summaries alone."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bistable.core.registry import plugins
from bistable.runs.summary import Summary
from bistable.statistics.rounding import rounded


@dataclass(frozen=True)
class Headline:
    """A result as text. If it states a loss, the other fields are the parts of that text."""

    text: str = ""
    job: str = ""
    metric: str = ""
    mean: float = math.nan
    interval: float = math.nan


def headline(jobs: Mapping[str, Summary]) -> Headline:
    """Return the latest loss on new data of the only job or the best one, or else the first error.

    `jobs` are by name. The best job has the least held-out loss, or else validation loss, so the
    test set has no say. Only finished jobs in which no repeat diverged compete, if there are any.
    """
    measured = {name: job for name, job in jobs.items() if _has([job], "val_loss")}
    errors = [job.error for job in jobs.values() if job.error and job.status == "failed"]
    if errors and (len(jobs) == 1 or not measured):
        return Headline(errors[0].partition("\n")[0])
    if not measured:
        return Headline()
    finished = {name: job for name, job in measured.items() if job.status == "finished"}
    groups = _pooled(finished or measured)
    whole = {n: jobs for n, jobs in groups.items() if not any(j.diverged_repeats for j in jobs)}
    groups = whole or groups
    everyone = [job for group in groups.values() for job in group]
    if len(set(map(_task, everyone))) > 1:
        return Headline("not ranked, since the jobs differ in their problem or data")

    chosen_by = "heldout_loss" if _has(everyone, "heldout_loss") else "val_loss"
    name = min(groups, key=lambda name: _result(groups[name], chosen_by)[0])
    best = groups[name]
    for plugin in plugins(best[0].config):
        if text := plugin.headline(best[0]):
            return Headline(f"{text} at {name}" if name else text, name)
    metric = "test_loss" if _has(best, "test_loss") else chosen_by
    mean, interval = _result(best, metric)
    text = f"{metric} {rounded(mean, interval)}" + (f" at {name}" if name else "")
    remarks = ["known fault"] if any(job.known_faults for job in best) else []
    if diverged := sum(len(job.diverged_repeats) for job in best):
        remarks.append(f"{diverged} diverged")
    text += f" ({', '.join(remarks)})" if remarks else ""
    return Headline(text, name, metric, mean, interval)


def _has(jobs: Sequence[Summary], metric: str) -> bool:
    return all(job.results.get(metric, {}).get("mean") is not None for job in jobs)


def _pooled(jobs: Mapping[str, Summary]) -> dict[str, list[Summary]]:
    """Return each job alone by its name, or with `pool=seed` all seeds by a name without it."""
    groups: dict[str, list[Summary]] = defaultdict(list)
    names: dict[tuple[str, ...], str] = {}
    for name, job in jobs.items():
        if job.config.get("pool") == "seed":
            others = tuple(sorted(each for each in job.overrides if not each.startswith("seed=")))
            short = ",".join(part for part in name.split(",") if not part.startswith("seed="))
            name = names.setdefault(others, name if short in groups else short)
        groups[name].append(job)
    return groups


def _task(job: Summary) -> tuple[object, ...]:
    """Return a value that is equal for jobs whose losses can be compared."""
    source = json.dumps(job.config["data"].get("source"), sort_keys=True)
    samples = source if job.data.generated else job.fingerprint
    return samples, None if job.data.classes else job.config["problem"]["_target_"]


def _result(jobs: Sequence[Summary], metric: str) -> tuple[float, float]:
    """Return the mean over all repeats of the jobs. Its interval is known for one job only."""
    results = [job.results[metric] for job in jobs]
    counts = [each["n"] or 0 for each in results]
    mean = sum((each["mean"] or 0) * n for each, n in zip(results, counts, strict=True))
    interval = results[0].get("interval") if len(jobs) == 1 else None
    return mean / sum(counts), math.nan if interval is None else interval
