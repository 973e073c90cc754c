"""Which runs belong together: those that differ only in their seed are repeats of one job."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby
from typing import Any

import numpy as np
import pandas as pd

from bistable.report.names import listed
from bistable.runs.identity import identity
from bistable.runs.reading import Run
from bistable.runs.staleness import other_code_warnings
from bistable.statistics import row_error
from bistable.statistics.row_error import RowError

#: The `seed` of a pooled job, whichever seeds it has, so that this key does not tell jobs apart.
POOLED = "pooled"


class Pooled(Run):
    """Jobs that differ only in their seed, as one run whose repeats are numbered through.

    Its path and summary are those of one of its parts.

    Args:
        parts: The jobs whose repeats count.
        left_out: Jobs that belong to it but add no repeats, such as unfinished ones.
        seeds: The values that its settings show for the keys that follow the seed.
    """

    def __init__(self, parts: list[Run], left_out: list[Run], seeds: dict[str, str]) -> None:
        lead = next((part for part in parts if part.status == "finished"), parts[0])
        # The name is that of one part, with its seed=N replaced by all the seeds.
        stem = re.sub(r"(^|,|(?<=/))seed=\d+", "", lead.name).replace("/,", "/").strip(",")
        joint = "," if stem and not stem.endswith("/") else ""
        super().__init__(lead.path, f"{stem}{joint}seed={_span(parts)}", lead.summary, lead.origin)
        self.tuning = lead.tuning
        self._parts, self.left_out, self.settings = parts, left_out, lead.settings | seeds

    @property
    def parts(self) -> list[Run]:
        return self._parts

    @property
    def jobs(self) -> list[Run]:
        return self.parts + self.left_out

    @cached_property
    def draws(self) -> list[tuple[int, int]]:
        return [draw for part in self.parts for draw in part.draws]

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """The parts' metrics. A job whose repeats all diverged stays diverged at later steps."""
        steps, tables = max(self.parts, key=lambda part: part.k).steps, []
        for part in self.parts:
            table = part.metrics
            if len(later := steps[steps > part.k]) and part.draws:
                rows = [(k, repeat, 1) for k in later for _, repeat in part.draws]
                table = pd.concat([table, pd.DataFrame(rows, columns=["k", "repeat", "diverged"])])
            tables.append(table)
        joined = self._joined(tables)
        return joined.sort_values(["k", "repeat"], ignore_index=True) if len(joined) else tables[0]

    def row_error(self, metric: str, k: int | np.ndarray) -> RowError | None:
        """Return the rows' error over all parts. They share the rows, so it does not shrink."""
        errors = []
        for part in self.parts:
            if part.draws and (error := part.row_error(metric, k)):
                evaluation = np.searchsorted(part.steps, k, side="right") - 1
                not_diverged = (~part.lost).sum(axis=1)[evaluation]
                if not_diverged.any():
                    errors.append(replace(error, repeats=not_diverged))
        return row_error.pooled(errors) if errors else None

    def table(self, name: str, **options: Any) -> pd.DataFrame:
        return self._joined([part.table(name, **options) for part in self.parts])

    def _joined(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        """Put a table of each part below each other, with the repeats numbered through."""
        if all(table.empty for table in tables):
            return pd.DataFrame()
        joined = pd.concat([table for table in tables if len(table)], ignore_index=True)
        if "repeat" in joined:
            first = np.cumsum([0, *(part.repeats for part in self.parts[:-1])])
            joined["repeat"] += np.repeat(first, [len(table) for table in tables])
        return joined


def gather(runs: Sequence[Run], pool: bool | None, warn: Callable[[str], None]) -> Sequence[Run]:
    """Return the runs, with those that differ only in their seed joined as a `Pooled`.

    Seeds are pooled if `pool` is true, or if it is None and any run has `pool=seed`. Jobs with
    other code, other data or another length stay apart, and `warn` is told.
    """
    _warn_if_unlike(runs, warn)
    if pool is None:
        pool = any(run.summary.config["pool"] == "seed" for run in runs)
    if not pool:
        return runs
    following, families = _following_the_seed(runs), defaultdict(list)
    for run in runs:
        config = {k: v for k, v in identity(run.summary.config).items() if k not in following}
        families[repr(sorted(config.items()))].append(run)
    remarks: dict[str, list[Run]] = defaultdict(list)
    pooled = [_pool(sorted(family, key=_seed), following, remarks) for family in families.values()]
    for text, jobs in remarks.items():
        if jobs:
            warn(f"{text}: {listed([job.name for job in jobs])}.")
    return list(chain(*pooled))


def _warn_if_unlike(runs: Sequence[Run], warn: Callable[[str], None]) -> None:
    """Warn if the jobs differ in their code or their samples, which no key would show."""
    versions: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for run in runs:
        summary = run.summary
        for target, digest in summary.code.items():
            versions[f"The code of {target} differs", ""].setdefault(digest, run.name)
        if summary.fingerprint and not summary.data.generated:
            data, keys = summary.config["data"], ("train", "val", "test", "plain", "classes")
            source = repr([data.get("source", run.path), *map(data.get, keys)])
            same = versions["The samples from one data source differ", source]
            same.setdefault(summary.fingerprint, run.name)
    for (what, _), jobs in versions.items():
        if len(jobs) > 1:
            warn(f"{what} between jobs, such as {listed(list(jobs.values()))}.")


def _pool(family: list[Run], seed_keys: set[str], remarks: dict[str, list[Run]]) -> list[Run]:
    """Pool a family of jobs whose configs differ only in `seed_keys`, as far as they are alike.

    Jobs that the user should hear about are added to `remarks`, under the warning's text.
    """
    furthest = max(family, key=lambda run: (run.k, run.repeats))
    ready = [run for run in family if run.summary.ended] or [furthest]
    waiting = [run for run in family if run not in ready]
    remarks["These jobs have not finished, so their repeats are not pooled"] += waiting

    groups = defaultdict(list)
    for run in ready:
        groups[tuple(_kind(run).values())].append(run)
    for aspect in _kind(ready[0]):
        if len({_kind(run)[aspect] for run in ready}) > 1:
            remarks[f"These jobs differ in {aspect}, so they are not all pooled"] += ready
    # If each group is from another folder, that tells them apart. Otherwise their seeds must.
    folders_tell = len({group[0].origin for group in groups.values()}) == len(groups)

    pooled: list[Run] = []
    for group in groups.values():
        parts = [next(same) for _, same in groupby(group, key=_seed)]
        copies = [run for run in group if run not in parts]
        remarks["These jobs have the seed of another, so they add no repeats"] += copies
        if len({part.summary.versions.get("bistable") for part in parts}) > 1:
            remarks["These pooled jobs were run by different versions of bistable"] += parts
        if len(parts) > 1 and _holds_out(parts[0]):
            text = "Each seed holds out other samples, so it is not checked that these pooled jobs"
            remarks[f"{text} read the same files"] += parts
        seeds = dict.fromkeys(seed_keys, POOLED if folders_tell else _span(parts))
        pooled.append(Pooled(parts, copies + ([] if pooled else waiting), seeds))
    return pooled


def _kind(run: Run) -> dict[str, Any]:
    """Return what must be equal, besides the config, for jobs to be pooled.

    A run whose code was edited midway equals no other.
    """
    summary, data = run.summary, run.summary.data
    per_seed = data.generated or _holds_out(run)
    return {
        "their code": run.path if other_code_warnings(summary) else repr(summary.code),
        "their data": repr((data.sizes, data.classes)) if per_seed else summary.fingerprint,
        "their length": summary.k if summary.stopped_early else summary.K,
    }


def _holds_out(run: Run) -> bool:
    """Return whether the seed changes the samples of the source, and so their fingerprint."""
    source = run.summary.config["data"].get("source", {})
    return source.get("seed") == _seed(run) and not (source.get("val") or source.get("trusted"))


def _following_the_seed(runs: Sequence[Run]) -> set[str]:
    """Return `seed`, and each key like `data.source.seed` that equals it in all runs."""
    named = [
        (key, value == _seed(run))
        for run in runs
        for key, value in run.settings.items()
        if key.rpartition(".")[2] in ("seed", "random_state")
    ]
    return {key for key, _ in named} - {key for key, equal in named if not equal}


def _seed(run: Run) -> int:
    seed = run.summary.config["seed"]
    return seed if isinstance(seed, int) else -1  # a job that was refused for it


def _span(parts: list[Run]) -> str:
    """Return the parts' seeds as text, as in "0-3+7"."""
    stretches = groupby(enumerate(map(_seed, parts)), key=lambda entry: entry[1] - entry[0])
    seeds = [[seed for _, seed in stretch] for _, stretch in stretches]
    return "+".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in seeds)
