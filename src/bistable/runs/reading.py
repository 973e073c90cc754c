"""A run folder as it lies on disk, finished or not."""

import json
import os
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bistable.core.errors import InputError
from bistable.core.intervals import Estimate, estimate
from bistable.core.metrics import KEYS
from bistable.core.row_error import RowError, summed
from bistable.runs.files import (
    CHECKPOINT,
    COSTS,
    MANIFEST,
    METRICS,
    STEPS,
    SUMMARY,
    TIMING,
    damaged,
    in_use,
)
from bistable.runs.identity import identity
from bistable.runs.repair import read_row_scores, restore_metrics
from bistable.runs.row_scores import RowScores
from bistable.runs.summary import Manifest, Summary
from bistable.runs.tuning import Tuning

# What a run or a sweep keeps beside its own files. No runs lie there.
PRIVATE = ("checkpoints", "lightning", "wandb")
#: The value of a setting that a job's solver ignores.
IGNORED = "–"
#: The k of an evaluation, or one for each repeat. None is the latest.
Step = int | Sequence[int] | np.ndarray | None


@dataclass(eq=False)
class Run:
    """`status` is the summary's, or `pending` for a job of a sweep that has not started.

    `origin` names the sweep or the single run that it is from, where a report has several.
    """

    path: Path
    name: str
    summary: Summary
    origin: str = ""
    #: That of the sweep in which it is a winner.
    tuning: Tuning | None = None

    @cached_property
    def status(self) -> str:
        status = self.summary.status
        return "interrupted" if status == "running" and not in_use(self.path) else status

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The choice of each config group and the value of each key that affects the results."""
        summary = self.summary
        flat = {"trainer.precision": "32-true"} | summary.choices | identity(summary.config)
        flat = {key.removeprefix("settings."): value for key, value in flat.items()}
        flat["K"] = flat["K"] if summary.K is None else summary.K
        if summary.solver and not flat["solver._target_"].startswith("bistable."):
            flat["solver"] = summary.solver
        unused = tuple(f"{key}." for key in summary.ignored)
        flat |= {key: IGNORED for key in flat if f"{key}.".startswith(unused)}
        return {key: str(v) if isinstance(v, list) else v for key, v in flat.items()} | {
            "folder": flat.get("folder", self.origin)
        }

    @property
    def jobs(self) -> list["Run"]:
        """The folders that it stands for: more than its own once seeds are pooled."""
        return [self]

    @property
    def repeats(self) -> int:
        return len(self.draws)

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
        for key in KEYS:
            if key not in metrics or not np.isfinite(column := metrics[key].to_numpy()).all():
                raise damaged(self.path / METRICS, ValueError("columns or cells are missing"))
            metrics[key] = column.astype(int)
        return metrics

    @cached_property
    def bounds(self) -> list[dict[str, Any]]:
        """The rows of `bounds.csv`."""
        checked = self.status == "finished" and (self.path / "bounds.csv").exists()
        return list(self.table("bounds.csv").to_dict("records")) if checked else []

    @cached_property
    def steps(self) -> np.ndarray:
        """The k of each evaluation."""
        return np.unique(self.metrics["k"].to_numpy(dtype=int))

    @property
    def k(self) -> int:
        """That of the latest evaluation, and so of the `results`."""
        return int(self.steps[-1]) if len(self.steps) else 0

    @cached_property
    def costs(self) -> dict[str, np.ndarray]:
        """Those of training up to each of the `steps`, over the jobs that have recorded them."""
        timing = self.table(TIMING, dtype=float).reindex(columns=["k", *COSTS])
        means = timing.groupby("k").mean().reindex(self.steps)
        return {name: means[name].to_numpy(dtype=float) for name in COSTS}

    def progress(self, k: int) -> dict[str, float]:
        """The row of `timing.csv` and that of `steps.csv`."""
        return dict(self._progress.loc[k])

    @cached_property
    def _progress(self) -> pd.DataFrame:
        steps = self.table(STEPS, dtype=float)
        costs = pd.DataFrame(self.costs, index=self.steps)
        return costs.join(steps.groupby("k").last()) if "k" in steps else costs

    @property
    def seconds(self) -> np.ndarray:
        return self.costs["seconds"]

    @property
    def T(self) -> int:
        """A solver that has no T takes one inner step."""
        return 1 if self.settings["T"] == IGNORED else int(self.settings["T"])

    @cached_property
    def draws(self) -> list[tuple[int, int]]:
        """The seed and number of each repeat. Repeats of two runs are a pair if these are equal."""
        repeats = np.unique(self.metrics["repeat"].to_numpy(dtype=int))
        return [(self.summary.config["seed"], int(repeat)) for repeat in repeats]

    @cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        names, rows = list(self.metrics.columns), self.metrics.to_numpy(dtype=float)
        step, repeat = (
            np.unique(rows[:, names.index(key)], return_inverse=True)[1] for key in ("k", "repeat")
        )
        cube = np.full((len(names), len(self.steps), len(self.draws)), np.nan)
        cube[:, step, repeat] = rows.T
        return dict(zip(names, cube, strict=True))

    @cached_property
    def lost(self) -> np.ndarray:
        """Whether a repeat has diverged, (steps, draws)."""
        return np.asarray(self._columns["diverged"] == 1)

    @cached_property
    def courses(self) -> dict[str, np.ndarray]:
        """Each metric that has values, (steps, draws), with NaN once a repeat has diverged."""
        sound = {n: np.where(self.lost, np.nan, v) for n, v in self._columns.items()}
        return {n: v for n, v in sound.items() if n not in KEYS and not np.isnan(v).all()}

    @cached_property
    def results(self) -> dict[str, Estimate]:
        estimates = {name: self.estimate(name) for name in self.courses}
        return {name: value for name, value in estimates.items() if value.n}

    def estimate(self, metric: str, k: Step = None) -> Estimate:
        return estimate(*self._at(metric, k))

    def difference(self, first: tuple[str, Step], second: tuple[str, Step]) -> Estimate:
        """One metric at a step minus another, paired by repeat and by row."""
        (values, error), (subtracted, its_error) = self._at(*first), self._at(*second)
        rows = error - its_error if error and its_error else error or its_error
        return estimate(values - subtracted, rows)

    def _at(self, metric: str, k: Step) -> tuple[np.ndarray, RowError | None]:
        steps = np.broadcast_to(self.k if k is None else k, self.repeats)
        places = pd.Index(self.steps).get_indexer(steps)
        values = np.where(places < 0, np.nan, self.courses[metric][places, range(self.repeats)])
        distinct, counts = np.unique(steps[~np.isnan(values)], return_counts=True)
        errors = [error for step in distinct if (error := self.row_error(metric, int(step)))]
        return values, summed(errors, list(counts / counts.sum())) if errors else None

    def row_error(self, metric: str, k: int | np.ndarray) -> RowError | None:
        """What the rows that its repeats share add to the noise of a metric, at these steps."""
        return self._row_scores.error(metric, k)

    @cached_property
    def _row_scores(self) -> RowScores:
        return read_row_scores(self.path, self.summary, warnings.warn)

    @property
    def diverged(self) -> int:
        """How many repeats have diverged."""
        return int(self.lost[-1:].sum())


def find_runs(*folders: Path) -> list[Run]:
    """The run in each folder, or all runs below it. A sweep's jobs come in their planned order.

    A run that several folders or links lead to counts once. Of a tuned sweep, the winners count.
    """
    whole = [Path(os.path.abspath(folder)) for folder in folders]  # noqa: PTH100, to keep links
    runs: dict[Path, Run] = {}
    tuned = cache(_tuned_sweep)
    for folder, path in zip(folders, whole, strict=True):
        prefix = path.relative_to(os.path.commonpath(whole)) if len(set(whole)) > 1 else Path()
        for name, summary in _summaries(folder).items():
            above = (folder / parent for parent in Path(name).parents)
            owner, sweep = next(((p, m) for p in above if (m := tuned(p))), (folder, None))
            if sweep and (folder / name).relative_to(owner).as_posix() not in sweep.jobs:
                continue
            full, in_sweep = prefix / name, name and (folder / name).parent.joinpath(MANIFEST)
            origin = full.parent if in_sweep and in_sweep.exists() else full
            title = full.as_posix() if full.parts else folder.resolve().name
            run = Run(
                folder / name, title, summary, origin.as_posix(), sweep.tuning if sweep else None
            )
            runs.setdefault(run.path.resolve(), run)
    if not runs:
        raise InputError(f"{folders[0]} has no winners yet. Launch its sweep again to go on.")
    return list(runs.values())


def _tuned_sweep(folder: Path) -> Manifest | None:
    with suppress(InputError):  # another program's sweep.json
        if (manifest := Manifest.read(folder)) and manifest.tuning:
            return manifest
    return None


def _summaries(folder: Path) -> dict[str, Summary]:
    """By their paths from `folder`."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder of a run or a sweep.")
    if summary := _own_summary(folder):
        return {"": summary}
    manifest = Manifest.read(folder)
    planned = manifest.jobs if manifest else {}
    found = {
        name: Summary(**job.model_dump(), status="failed" if job.error else "pending")
        for name, job in planned.items()
    }
    for path in sorted(_holding_a_summary(folder)):
        name = path.relative_to(folder).as_posix()
        if (summary := Summary.read(path) if name in planned else _own_summary(path)) is None:
            continue
        if name in planned and planned[name].error and summary.status != "finished":
            summary.status, summary.error = "failed", planned[name].error
        found[name] = summary
    if not found:
        raise InputError(f"{folder} holds no runs. Give the folder of a run or a sweep.")
    return found


def _holding_a_summary(top: Path) -> Iterator[Path]:
    """Links are followed last, so that a folder goes by its own name, and never upwards."""
    seen, waiting = set(top.resolve().parents), deque([top])
    while waiting:
        folder = waiting.popleft()
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        _, names, files = next(os.walk(folder), ("", [], []))
        if SUMMARY in files:
            yield folder
        for name in sorted(names):
            if name not in PRIVATE or not {SUMMARY, MANIFEST} & set(files):
                (waiting.append if (folder / name).is_symlink() else waiting.appendleft)(
                    folder / name
                )


def _own_summary(folder: Path) -> Summary | None:
    """None also for another program's `summary.json`. A damaged one of ours is an error."""
    try:
        return Summary.read(folder)
    except InputError:
        try:
            content = json.loads((folder / SUMMARY).read_bytes())
            ours = isinstance(content, dict) and {"format", "status", "config"} <= content.keys()
        except (OSError, ValueError):
            ours = (folder / METRICS).exists()
        if ours or (folder / CHECKPOINT).exists():
            raise
        return None
