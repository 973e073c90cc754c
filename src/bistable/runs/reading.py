"""A run folder as it lies on disk, finished or not."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from bistable.errors import InputError
from bistable.intervals import Estimate
from bistable.metrics import KEYS, healthy, latest, summarise
from bistable.runs.files import METRICS, SUMMARY, damaged, in_use
from bistable.runs.identity import identity
from bistable.runs.repair import restore_metrics
from bistable.runs.summary import Manifest, Summary


@dataclass(eq=False)
class Run:
    """`status` is the summary's, or `pending` for a job of a sweep that has not started."""

    path: Path
    name: str
    summary: Summary

    @cached_property
    def status(self) -> str:
        status = self.summary.status
        return "interrupted" if status == "running" and not in_use(self.path) else status

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The choice of each config group and the value of each key that affects the results."""
        summary = self.summary
        flat = summary.choices | identity(summary.config)
        flat["K"] = summary.K or flat["K"]
        if summary.solver and not flat["solver._target_"].startswith("bistable."):
            flat["solver"] = summary.solver
        return {key: str(v) if isinstance(v, list) else v for key, v in flat.items()}

    def table(self, name: str, **options: Any) -> pd.DataFrame:
        """One of the folder's CSV files; empty if it has none."""
        try:
            return pd.read_csv(self.path / name, **options)
        except FileNotFoundError:
            return pd.DataFrame()
        except (OSError, ValueError) as error:
            raise damaged(self.path / name, error) from None

    @cached_property
    def metrics(self) -> pd.DataFrame:
        restore_metrics(self.path, self.summary, warnings.warn)
        metrics = self.table(METRICS, dtype=float)
        if metrics.empty:
            return pd.DataFrame(columns=KEYS)
        if not set(KEYS) <= set(metrics.columns) or metrics[KEYS].isna().any(axis=None):
            raise damaged(self.path / METRICS, ValueError("columns or cells are missing"))
        return metrics.astype(dict.fromkeys(KEYS, int))

    @cached_property
    def results(self) -> dict[str, Estimate]:
        return summarise(latest(self.metrics))

    @property
    def diverged(self) -> int:
        """How many repeats have diverged."""
        return int(latest(self.metrics)["diverged"].sum())

    def final(self, metric: str) -> pd.Series:
        """By repeat, at the end, without those that diverged; empty unless the run has finished."""
        if self.status != "finished" or metric not in self.metrics:
            return pd.Series(dtype=float)
        return healthy(latest(self.metrics)).set_index("repeat")[metric]


def find_runs(folder: Path) -> list[Run]:
    """The run in `folder`, or all runs below it. A sweep's jobs come in their planned order."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder of a run or a sweep.")
    if summary := Summary.read(folder):
        return [Run(folder, folder.resolve().name, summary)]
    manifest = Manifest.read(folder)
    planned = manifest.jobs if manifest else {}
    found = {name: Summary(**job.model_dump()) for name, job in planned.items()}
    for path in sorted(folder.rglob(SUMMARY)):
        name = path.parent.relative_to(folder).as_posix()
        if (summary := Summary.read(path.parent)) is None:
            continue
        if name in planned and planned[name].status == "failed" and summary.status != "finished":
            summary.status, summary.error = "failed", planned[name].error
        found[name] = summary
    if not found:
        raise InputError(f"{folder} holds no runs. Give the folder of a run or a sweep.")
    return [Run(folder / name, name, summary) for name, summary in found.items()]
