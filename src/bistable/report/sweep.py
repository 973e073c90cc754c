"""A set of runs, and the keys that tell them apart."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from bistable.core.metrics import SHARE
from bistable.report import names
from bistable.report.pooling import gather
from bistable.runs.finding import find_runs
from bistable.runs.reading import IGNORED, Run
from bistable.runs.tuning import Tuning


class Sweep:
    """The jobs in the folder of a run or a sweep, or below any folder, as its report sees them.

    A run on its own is a sweep of one. `pool` overrules whether the jobs' seeds count as repeats.
    """

    def __init__(
        self,
        source: str | PathLike[str] | Sequence[Run],
        pool: bool | None = None,
        warn: Callable[[str], None] = warnings.warn,
    ) -> None:
        #: What a reader of its results must be told.
        self.cautions: list[str] = []
        self.whole, self._warn = self, warn
        self._short: dict[str, dict[Any, str]] = {}
        runs = find_runs(Path(source)) if isinstance(source, str | PathLike) else source
        #: Of jobs that differ only in what their solver ignores, `runs` has one, and this all.
        self.every = list(gather(runs, pool, self.warn))
        distinct = {_essence(run): run for run in reversed(self.every)}
        self.runs = [run for run in self.every if distinct[_essence(run)] is run]
        if same := [run.name for run in self.every if distinct[_essence(run)] is not run]:
            text = "These jobs differ from another only in what their solver ignores"
            self.warn(f"{text}, so they are not shown again: {names.listed(same)}.")

    def warn(self, text: str) -> None:
        """Once, and on the page too."""
        if text not in self.whole.cautions:
            self.whole.cautions.append(text)
            self.whole._warn(text)

    def __repr__(self) -> str:
        varied = f" over {', '.join(self.keys)}" if self.keys else ""
        return f"<Sweep of {len(self.runs)} job{'s' * (len(self.runs) != 1)}{varied}>"

    def part(self, runs: Iterable[Run]) -> "Sweep":
        """Some of its runs, whose values keep the short names that they have here."""
        part = Sweep([])
        part.whole = self.whole
        part.runs = part.every = list(runs)
        return part

    @cached_property
    def keys(self) -> list[str]:
        """The keys that tell the runs apart.

        What follows from the choices of config groups is left out, so `model=linear,mlp` counts as
        one key, though it changes several. So is what has been `tuned`.
        """
        overrides = (o for run in self.runs for o in run.summary.overrides)
        asked = list(dict.fromkeys(o.lstrip("+~").split("=")[0] for o in overrides))
        asked = ["solver" if key == "solver._target_" else key for key in asked]
        asked = [key for key in asked if key not in self.tuned]
        groups = {group for run in self.runs for group in run.summary.choices}
        choices = self._refine([], [key for key in asked if key in groups])
        keys = [key for key in asked if self.varies(key, [] if key in ("T", "K") else choices)]
        return self._refine(choices + keys, [key for run in self.runs for key in run.settings])

    @cached_property
    def tunings(self) -> list[Tuning]:
        """What `tune` has tried and chosen, for each tuned sweep that the runs are from."""
        return list({id(run.tuning): run.tuning for run in self.runs if run.tuning}.values())

    @cached_property
    def tuned(self) -> list[str]:
        """The keys that `tune` has chosen."""
        return list(dict.fromkeys(key for tuning in self.tunings for key in tuning.keys))

    def _count(self, keys: Sequence[str]) -> int:
        return len({tuple(map(run.settings.get, keys)) for run in self.runs})

    def _refine(self, keys: list[str], candidates: list[str]) -> list[str]:
        count = self._count(keys)
        for key in sorted(dict.fromkeys(candidates), key=lambda key: key == "folder"):
            if count < len(self.runs) and (finer := self._count([*keys, key])) > count:
                keys, count = [*keys, key], finer
        return keys

    def in_order(self, runs: Sequence[Run] = ()) -> list[Run]:
        parts = self.part(runs or self.runs).split(self.keys)
        return [run for part in parts.values() for run in part.runs]

    def others(self, *excluded: str) -> list[str]:
        return [key for key in self.keys if key not in excluded]

    def values(self, key: str) -> list[Any]:
        """Numbers in rising order, and anything else in the order of the sweep."""
        values = list(dict.fromkeys(run.settings.get(key) for run in self.runs))
        used: list[Any] = [value for value in values if value != IGNORED]
        used = sorted(used) if all(isinstance(value, int | float) for value in used) else used
        return used + [IGNORED] * (IGNORED in values)

    def split(self, keys: Sequence[str]) -> dict[tuple[Any, ...], "Sweep"]:
        groups = defaultdict(list)
        for run in self.runs:
            groups[tuple(run.settings.get(key) for key in keys)].append(run)
        ranks = [{value: i for i, value in enumerate(self.values(key))} for key in keys]
        order = sorted(groups, key=lambda values: list(map(dict.get, ranks, values)))
        return {values: self.part(groups[values]) for values in order}

    def where(self, key: str, value: Any) -> "Sweep":
        return self.part(run for run in self.runs if run.settings.get(key) == value)

    def varies(self, key: str, fixed: Sequence[str] = ()) -> bool:
        """Whether `key` has several values where the `fixed` keys have one."""
        return self._count([*fixed, key]) > self._count(fixed)

    def having(self, metric: str) -> "Sweep":
        return self.part(run for run in self.runs if metric in run.metrics)

    def finished(self) -> "Sweep":
        return self.part(run for run in self.runs if run.status == "finished")

    @cached_property
    def metrics(self) -> list[str]:
        """The columns of which any run has a value."""
        return list(dict.fromkeys(name for run in self.runs for name in run.courses))

    def added_metrics(self) -> list[str]:
        """The columns that come from users' own measurements and scores."""
        return [n for n in self.metrics if n not in names.METRICS and n not in self.whole.sources]

    @cached_property
    def sources(self) -> dict[str, str]:
        """The columns that hold a source's share, with its name."""
        return {f"{SHARE}_{name}": name for run in self.runs for name in run.summary.data.groups}

    def title(self, metric: str) -> str:
        """A metric in words. What `gap` subtracts depends on the solvers' levels."""
        if metric == "gap":
            return f"test − {self.whole.seen[0] if len(self.whole.seen) == 1 else 'seen'} loss"
        if metric in self.whole.sources:
            return f"share of {self.whole.sources[metric]}"
        per_token = metric.endswith("_loss") and "val_perplexity" in self.metrics
        return names.METRICS.get(metric, metric) + " per token" * per_token

    @cached_property
    def seen(self) -> list[str]:
        """The sets that the results were fitted to: on two levels, the validation set."""
        single = {run.summary.single_level for run in self.runs if run.summary.fingerprint}
        return ["training" if each else "validation" for each in sorted(single)] or ["validation"]

    def short(self, key: str, value: Any) -> str:
        """A value as text that fits a legend, and differs from that of any other value."""
        whole = self.whole
        if key not in whole._short:
            whole._short[key] = names.shortened(whole.values(key))
        return whole._short[key][value]

    def name(self, keys: Sequence[str], values: Iterable[Any]) -> str:
        """As in "TSGD, T = 4"."""
        pairs = (pair for pair in zip(keys, values, strict=True) if pair[1] != IGNORED)
        return ", ".join(names.setting(key, self.short(key, value)) for key, value in pairs)

    def shared(self, *keys: str) -> str:
        """The `name` of those of the keys that have one value."""
        known = [k for k in keys if len(self.values(k)) == 1 and self.setting(k) is not None]
        return self.name(known, map(self.setting, known))

    def name_of(self, run: Run, further: Sequence[str] = ()) -> str:
        keys = [*self.keys, *further]
        return self.name(keys, map(run.settings.get, keys))

    def labels(self, run: Run) -> dict[str, Any]:
        """The name of a job, and its values of the keys that vary or were tuned."""
        keys = [*self.keys, *self._own_solvers, *self.tuned]
        values = {key: run.settings.get(key) for key in keys}
        return {"job": run.name} | {k: None if v == IGNORED else v for k, v in values.items()}

    @cached_property
    def _own_solvers(self) -> list[str]:
        """Solvers go by their names, and tables add the paths by which they were asked for."""
        asked = any("solver._target_=" in o for run in self.runs for o in run.summary.overrides)
        return ["solver._target_"] if asked and self.varies("solver._target_") else []

    def table(self) -> pd.DataFrame:
        """The `metrics.csv` of all jobs below each other, after `job` and the keys that vary."""
        tables = [
            pd.DataFrame(self.labels(run), index=run.metrics.index).join(run.metrics)
            for run in self.every
            if "val_loss" in run.metrics
        ]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def results(self) -> pd.DataFrame:
        """`results.csv`: each job at its latest evaluation, over `repeats_used` repeats."""
        rows = []
        for run in self.in_order(self.every):
            row = self.labels(run) | {"status": run.status, "k": run.k}
            row |= {"repeats_used": run.repeats - run.diverged, "repeats_diverged": run.diverged}
            if best := [
                k for job in getattr(run, "parts", [run]) for k in job.summary.best_k or ()
            ]:
                row["best_k"] = sum(best) / len(best)
            if lacks := {value.lacks for value in run.results.values()} - {""}:
                row["intervals_lack"] = min(lacks)
            for name, value in run.results.items():
                row |= {name: value.mean, f"{name}_interval": value.interval}
            rows.append(row)
        return pd.DataFrame(rows)

    def longest(self) -> Run:
        return max(self.runs, key=lambda run: (run.k, len(run.steps)))

    def setting(self, key: str) -> Any:
        """The value of a key that does not vary."""
        return self.runs[0].settings.get(key)


def _essence(run: Run) -> object:
    if run.status != "finished" or IGNORED not in run.settings.values():
        return run
    used = {key: value for key, value in run.settings.items() if value != IGNORED}
    return repr((sorted(used.items()), run.summary.fingerprint, run.summary.code))


def load_run(folder: str | Path) -> pd.DataFrame:
    """The `metrics.csv` of a run, or those of a sweep's jobs below each other.

    For a sweep, `job` and the keys that vary come first. Rows of a repeat that has diverged are
    included, with 1 in `diverged`.
    """
    sweep = Sweep(folder, pool=False, warn=lambda _: None)
    return sweep.runs[0].metrics if sweep.runs[0].path == Path(folder) else sweep.table()
