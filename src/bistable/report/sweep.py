"""A set of runs: its parts, and the labels of its jobs and metrics."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from bistable.core.plugin import Plugin
from bistable.core.registry import plugins
from bistable.measurements.metrics import Metric, metric_table, undescribed
from bistable.report import accuracy, columns, names
from bistable.report.columns import Column, Kind
from bistable.report.interfaces import aligned
from bistable.report.keys import Keys
from bistable.report.labels import Labels, resolve_labels
from bistable.report.overfitting import answer_of
from bistable.report.pooling import gather
from bistable.runs.finding import find_runs
from bistable.runs.reading import IGNORED, Run
from bistable.runs.tuning import Tuning


class Sweep:
    """The jobs in the folder of a run or a sweep, or below any folder, as its report sees them.

    A run on its own is a sweep of one.

    Args:
        source: The folder, or runs that have been read already.
        pool: Whether jobs that differ only in their seed count as repeats of one job. By default
            they do if they were launched with `pool=seed`.
        warn: Is called with each warning about the results.
    """

    def __init__(
        self,
        source: str | PathLike[str] | Sequence[Run],
        pool: bool | None = None,
        warn: Callable[[str], None] = warnings.warn,
    ) -> None:
        #: What a reader of its results must be told.
        self.cautions: list[str] = []
        #: The sweep that this one is a `part` of, or else itself.
        self.whole = self
        self._warn = warn
        self._labels = Labels()
        self._short: dict[str, dict[Any, str]] = {}
        runs = find_runs(Path(source)) if isinstance(source, str | PathLike) else source
        #: Of jobs that differ only in what their solver ignores, `runs` has one, and this all.
        self.every = list(aligned(gather(runs, pool, self.warn)))
        for text in self.known_faults():
            self.warn(text)
        distinct = {_essence(run): run for run in reversed(self.every)}
        self.runs = [run for run in self.every if distinct[_essence(run)] is run]
        if same := [run.name for run in self.every if distinct[_essence(run)] is not run]:
            text = "These jobs differ from another only in what their solver ignores"
            self.warn(f"{text}, so they are not shown again: {names.listed(same)}.")

    def warn(self, text: str) -> None:
        """Pass the warning `text` on once, and keep it for the page."""
        if text not in self.whole.cautions:
            self.whole.cautions.append(text)
            self.whole._warn(text)

    def known_faults(self) -> list[str]:
        """Return each known fault of the jobs once. It names its jobs, unless all have it."""
        return self.by_job(lambda job: job.known_faults)

    def by_job(self, texts_of: Callable[[Run], Iterable[str]]) -> list[str]:
        """Return each text that any job has once, followed by its jobs unless all have it."""
        jobs = [job for run in self.every for job in run.jobs]
        affected = defaultdict(list)
        for job in jobs:
            for text in texts_of(job):
                affected[text].append(job.name)
        return [
            text
            if len(job_names) == len(jobs)
            else f"{text} This concerns: {names.listed(job_names, 12)}."
            for text, job_names in affected.items()
        ]

    def __repr__(self) -> str:
        varied = f" over {', '.join(self.keys)}" if self.keys else ""
        jobs = "1 job" if len(self.runs) == 1 else f"{len(self.runs)} jobs"
        return f"<Sweep of {jobs}{varied}>"

    def part(self, runs: Iterable[Run]) -> "Sweep":
        """Return a sweep of some of its `runs`, whose values keep their short names."""
        part = Sweep([])
        part.whole = self.whole
        part.runs = part.every = list(runs)
        return part

    def with_labels(self, labels: Mapping[str, str]) -> "Sweep":
        """Return the same jobs, with your own texts for what figures and tables call things.

        Args:
            labels: A text for each name. A name is a key, as in "inner.lr"; a metric or an axis, as
                in "test_loss" or "k"; or a value, as in "tsgd" or "T:4".
        """
        whole = copy(self.whole)
        whole.whole, whole._labels = whole, Labels()
        whole._labels = resolve_labels(whole, labels)
        return whole if self.whole is self else whole.part(self.runs)

    def label(self, name: str, usual: str = "") -> str:
        """Return the user's text for a key, a metric or an axis, or else the `usual` one."""
        return self.whole._labels.of_names.get(name, usual)

    def axis(self, x: str, usual: str = "") -> str:
        """Return the label of an x axis. That of the steps k also goes by the key K."""
        own = self.label(x) or (x == "k" and self.label("K"))
        return own or usual or names.AXES.get(x, x)

    @cached_property
    def _keys(self) -> Keys:
        return Keys(self.runs, self.tuned)

    @property
    def keys(self) -> list[str]:
        """The keys that tell the runs apart, which are the axes of figures and comparisons."""
        return self._keys.axes

    @property
    def further_keys(self) -> list[str]:
        """The keys that differ between the runs too, but are neither in `keys` nor `tuned`."""
        return self._keys.further

    @property
    def table_keys(self) -> list[str]:
        """The keys that a table for reading has a column for."""
        return self._keys.in_tables

    @cached_property
    def tunings(self) -> list[Tuning]:
        """What `tune` has tried and chosen, for each tuned sweep that the runs are from."""
        return list({id(run.tuning): run.tuning for run in self.runs if run.tuning}.values())

    @cached_property
    def tuned(self) -> list[str]:
        """The keys that `tune` has chosen."""
        return list(dict.fromkeys(key for tuning in self.tunings for key in tuning.keys))

    def in_order(self, runs: Sequence[Run] = ()) -> list[Run]:
        """Return `runs`, by default all of them, sorted by the values of the keys that vary."""
        parts = self.part(runs or self.runs).split(self.keys)
        return [run for part in parts.values() for run in part.runs]

    def others(self, *excluded: str) -> list[str]:
        """Return the keys that vary, without the `excluded` ones."""
        return [key for key in self.keys if key not in excluded]

    def values(self, key: str) -> list[Any]:
        """Return the values of `key`: numbers in rising order, and others in the sweep's order."""
        values = list(dict.fromkeys(run.settings.get(key) for run in self.runs))
        used: list[Any] = [value for value in values if value != IGNORED]
        used = sorted(used) if all(isinstance(value, int | float) for value in used) else used
        return [*used, IGNORED] if IGNORED in values else used

    def split(self, keys: Sequence[str]) -> dict[tuple[Any, ...], "Sweep"]:
        """Return a sweep for each combination of values that `keys` have, in their order."""
        groups = defaultdict(list)
        for run in self.runs:
            groups[tuple(run.settings.get(key) for key in keys)].append(run)
        ranks = [{value: i for i, value in enumerate(self.values(key))} for key in keys]
        order = sorted(groups, key=lambda values: list(map(dict.get, ranks, values)))
        return {values: self.part(groups[values]) for values in order}

    def where(self, key: str, value: Any) -> "Sweep":
        """Return the jobs in which `key` has this `value`."""
        return self.part(run for run in self.runs if run.settings.get(key) == value)

    def varies(self, key: str, fixed: Sequence[str] = ()) -> bool:
        """Return whether `key` has several values where the `fixed` keys have one."""
        return self._keys.varies(key, fixed)

    def having(self, metric: str) -> "Sweep":
        """Return the jobs that have the column `metric`."""
        return self.part(run for run in self.runs if metric in run.metrics)

    def finished(self) -> "Sweep":
        """Return the jobs that have finished."""
        return self.part(run for run in self.runs if run.status == "finished")

    @cached_property
    def metrics(self) -> list[str]:
        """The columns of which any run has a value."""
        return list(dict.fromkeys(name for run in self.runs for name in run.courses))

    @cached_property
    def plugins(self) -> list[Plugin]:
        """The built-in plugins, and the installed ones that any job uses."""
        return plugins(*(run.summary.config for run in self.whole.runs))

    @cached_property
    def known_metrics(self) -> dict[str, Metric]:
        """The table of the package's and the plugins' metrics, worded for these jobs."""
        if self.whole is not self:
            return self.whole.known_metrics
        return {name: self._worded(row) for name, row in metric_table(self.plugins, self).items()}

    def metric(self, name: str) -> Metric:
        """Return the title, direction and definition of the column `name`."""
        if name.endswith("_accuracy") and name in self.accuracies:
            metric = accuracy.described(name, self.known_metrics[self.accuracies[name]])
        else:
            metric = self.known_metrics.get(name) or self._worded(undescribed(name))
        return replace(metric, title=text) if (text := self.label(name)) else metric

    @cached_property
    def accuracies(self) -> dict[str, str]:
        """The accuracies in percent that figures and `results.tex` can show, with their errors."""
        return accuracy.accuracies(self) if self.whole is self else self.whole.accuracies

    def _worded(self, metric: Metric) -> Metric:
        """Return the metric with "{seen}" in its texts replaced by the set that was fitted."""
        sets = self.whole.seen
        word = sets[0] if len(sets) == 1 else "seen"
        return replace(
            metric,
            title=metric.title.replace("{seen}", word),
            hint=metric.hint.replace("{seen}", word),
            axis=metric.axis.replace("{seen}", word),
            definition=metric.definition.replace("{seen}", " or ".join(sets)),
        )

    def added_metrics(self) -> list[str]:
        """Return the columns that users and plugins have added, and that figures should feature."""
        return [name for name in self.metrics if self.metric(name).featured]

    def title(self, metric: str) -> str:
        """Return what figures and sentences call the column `metric`."""
        return self.metric(metric).title

    @cached_property
    def seen(self) -> list[str]:
        """The sets that the results were fitted to: on two levels, the validation set."""
        single = {run.summary.single_level for run in self.runs if run.summary.fingerprint}
        return ["training" if each else "validation" for each in sorted(single)] or ["validation"]

    @property
    def imbalanced(self) -> bool:
        """Whether the classes differ much in size in any job."""
        return any(run.summary.data.imbalanced for run in self.whole.runs)

    def short(self, key: str, value: Any) -> str:
        """Return a `value` of `key` as a text that fits a legend, and that no other value has."""
        whole = self.whole
        if (key, value) in whole._labels.of_values:
            return whole._labels.of_values[key, value]
        if key == "solver":
            return names.solver(value)
        if key not in whole._short:
            whole._short[key] = names.shortened(whole.values(key))
        return whole._short[key][value]

    def name(self, keys: Sequence[str], values: Iterable[Any]) -> str:
        """Return the label of these `values` of `keys`, as in "TSGD, T = 4"."""
        pairs = (pair for pair in zip(keys, values, strict=True) if pair[1] != IGNORED)
        return ", ".join(
            self.whole._labels.of_values.get((key, value))
            or names.setting(key, self.short(key, value), self.label(key))
            for key, value in pairs
        )

    def shared(self, *keys: str) -> str:
        """Return the label of those of the `keys` that have the same value in all jobs."""
        known = [k for k in keys if len(self.values(k)) == 1 and self.setting(k) is not None]
        return self.name(known, map(self.setting, known))

    def name_of(self, run: Run, further: Sequence[str] = ()) -> str:
        """Return the label of a `run`, from the keys that vary and any `further` ones."""
        keys = [*self.keys, *further]
        return self.name(keys, map(run.settings.get, keys))

    def labels(self, run: Run) -> dict[Column, Any]:
        """Return the name of a job, and its value of every key that differs or was tuned."""
        keys = [*self.keys, *self._own_solvers, *self.tuned, *self.further_keys]
        values = {key: run.settings.get(key) for key in keys}
        used = {key: None if value == IGNORED else value for key, value in values.items()}
        return {(Kind.JOB, "job"): run.name} | columns.of_kind(Kind.KEY, used)

    @cached_property
    def _own_solvers(self) -> list[str]:
        """The key with the dotted paths of users' solvers, if those vary. Tables add its column."""
        asked = any("solver._target_=" in o for run in self.runs for o in run.summary.overrides)
        return ["solver._target_"] if asked and self.varies("solver._target_") else []

    def labelled(self, parts: Sequence[tuple[dict[Column, Any], pd.DataFrame]]) -> pd.DataFrame:
        """Put tables below each other, each with its `labels` in front of its own columns."""
        wanted = [column for labels, _ in parts for column in labels]
        wanted += [(Kind.METRIC, name) for _, rows in parts for name in rows.columns]
        name_of = columns.distinct_names(wanted, self.warn)
        tables = []
        for labels, rows in parts:
            front = pd.DataFrame({name_of[c]: value for c, value in labels.items()}, rows.index)
            own = {name: name_of[Kind.METRIC, name] for name in rows.columns}
            tables.append(front.join(rows.rename(columns=own)))
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def table(self) -> pd.DataFrame:
        """Return the `metrics.csv` of all jobs in one table, after `job` and the varied keys."""
        measured = [run for run in self.every if "val_loss" in run.metrics]
        return self.labelled([(self.labels(run), run.metrics) for run in measured])

    def results(self) -> pd.DataFrame:
        """Return `results.csv`: each job's means and intervals at its latest evaluation."""
        rows = []
        for run in self.in_order(self.every):
            row = self.labels(run) | columns.of_kind(Kind.JOB, _state(run))
            for name, value in run.results.items():
                row[Kind.METRIC, name] = value.mean
                row[Kind.INTERVAL, f"{name}_interval"] = value.interval
            rows.append(row | columns.of_kind(Kind.ANSWER, answer_of(run).values()))
        return columns.frame(rows, self.warn)

    def longest(self) -> Run:
        """Return the job that has taken the most steps."""
        return max(self.runs, key=lambda run: (run.k, len(run.steps)))

    def setting(self, key: str) -> Any:
        """Return the value of a `key` that does not vary."""
        return self.runs[0].settings.get(key)


def _state(run: Run) -> dict[str, Any]:
    """Return the columns of `results.csv` that say how far a job got, and what its numbers lack."""
    state: dict[str, Any] = {"status": run.status, "k": run.k}
    state |= {"repeats_used": run.repeats - run.diverged, "repeats_diverged": run.diverged}
    if run.known_faults:
        state["known_faults"] = " ".join(run.known_faults)
    if best := [k for job in run.parts for k in job.summary.best_k or ()]:
        state["best_k"] = sum(best) / len(best)
    if lacks := {value.lacks for value in run.results.values()} - {""}:
        state["intervals_lack"] = min(lacks)
    return state


def _essence(run: Run) -> object:
    """Return a value that is equal for finished jobs that differ only in keys that they ignore."""
    if run.status != "finished" or IGNORED not in run.settings.values():
        return run
    used = {key: value for key, value in run.settings.items() if value != IGNORED}
    return repr((sorted(used.items()), run.summary.fingerprint, run.summary.code))


def load_run(folder: str | Path) -> pd.DataFrame:
    """Return the `metrics.csv` of a run, or those of a sweep's jobs below each other.

    For a sweep, `job` and the keys that vary come first. Rows of a repeat that has diverged are
    included, with 1 in `diverged`. It warns if a known fault of an earlier release affects them.

    Args:
        folder: A run's folder, a sweep's, or any folder above them.
    """
    sweep = Sweep(folder, pool=False, warn=lambda _: None)
    for text in sweep.known_faults():
        warnings.warn(text, stacklevel=2)
    return sweep.runs[0].metrics if sweep.runs[0].path == Path(folder) else sweep.table()
