"""A run folder as it lies on disk, finished or not."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bistable.measurements.table import KEYS
from bistable.runs.files import (
    COSTS,
    METRICS,
    STEPS,
    TIMING,
    damaged,
    in_use,
)
from bistable.runs.identity import INCIDENTAL, identity
from bistable.runs.repair import metrics_if_cut, read_row_scores
from bistable.runs.row_scores import RowScores
from bistable.runs.summary import Summary
from bistable.runs.tuning import Tuning
from bistable.statistics.intervals import Estimate, estimate
from bistable.statistics.row_error import RowError, held_out_widening, summed

#: The value of a setting that a job's solver ignores.
IGNORED = "–"
#: The k of an evaluation, or one for each repeat. None is the latest.
Step = int | Sequence[int] | np.ndarray | None


def option_of(target: str) -> str:
    """Return the option of a config group that has this `_target_`, or else the class's name."""
    *modules, name = target.split(".")
    if modules[:2] == ["torch", "optim"]:
        return name.lower()
    if modules[:1] != ["bistable"]:
        return name
    # The package's options are named as the modules that define them. A few modules have several.
    named_by_module = [each for each in modules[2:] if each not in ("regimes", "estimator")]
    if named_by_module:
        return named_by_module[-1]
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


@dataclass(eq=False)
class Run:
    """A run's folder, whose files are read when they are first needed.

    Attributes:
        path: The folder.
        name: Its name in reports.
        summary: The content of its `summary.json`.
        origin: The name of the sweep or the single run that it is from, where a report has several.
        tuning: The tuning of the sweep in which it is a winner, if any.
    """

    path: Path
    name: str
    summary: Summary
    origin: str = ""
    tuning: Tuning | None = None

    @cached_property
    def status(self) -> str:
        """The summary's status, but "interrupted" if it says "running" and no process runs it.

        A job of a sweep that has not started is "pending".
        """
        status = self.summary.status
        return "interrupted" if status == "running" and not in_use(self.path) else status

    @property
    def from_python(self) -> bool:
        """Whether `bistable.run` began it. Only the command line has the key `checkpoint_every`."""
        return "checkpoint_every" not in self.summary.config

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The choice of each config group and the value of each key that can change the results."""
        summary = self.summary
        flat = {"trainer.precision": "32-true"} | self._choices() | identity(summary.config)
        flat = {key.removeprefix("settings."): value for key, value in flat.items()}
        flat["K"] = flat["K"] if summary.K is None else summary.K
        if not (target := flat["solver._target_"]).startswith("bistable."):
            flat["solver"] = summary.solver or target.rpartition(".")[2]  # before its start
        if flat.get("solver") == "baseline" and "solver.kind" in flat:
            # Each kind counts as a solver of its own, so that it is ranked with the other solvers.
            flat["solver"] = f"baseline ({flat.pop('solver.kind')})"
        unused = tuple(f"{key}." for key in summary.ignored)
        flat |= {key: IGNORED for key in flat if f"{key}.".startswith(unused)}
        return {key: str(v) if isinstance(v, list) else v for key, v in flat.items()} | {
            "folder": flat.get("folder", self.origin)
        }

    def _choices(self) -> dict[str, str]:
        """Return the choice of each group that can change the results, by the command line's name.

        Python records classes, such as `TSGD`, where the command line has options, such as `tsgd`.
        """
        summary = self.summary
        choices = {
            group: name for group, name in summary.choices.items() if group not in INCIDENTAL
        }
        for group in ("solver", "problem", "hypergradient", "optimizer"):
            target = (summary.config.get(group) or {}).get("_target_", "")
            by_class = self.from_python or choices.get(group) == target.rpartition(".")[2]
            if target and by_class:
                choices[group] = option_of(target)
        return choices

    @property
    def known_faults(self) -> list[str]:
        """The faults that make its results wrong, if an earlier release with any has begun it."""
        return list(dict.fromkeys(text for job in self.jobs for text in job.summary.known_faults))

    @property
    def jobs(self) -> list["Run"]:
        """The folders that it stands for: itself, or several once seeds are pooled."""
        return [self]

    @property
    def parts(self) -> list["Run"]:
        """The `jobs` whose repeats count in its results."""
        return [self]

    @property
    def repeats(self) -> int:
        return len(self.draws)

    def table(self, name: str, **options: Any) -> pd.DataFrame:
        """Return one of the folder's CSV files, or an empty table. `options` go to `read_csv`."""
        try:
            return pd.read_csv(self.path / name, **options)
        except FileNotFoundError:
            return pd.DataFrame()
        except (OSError, ValueError) as error:
            raise damaged(self.path / name, error) from None

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """The rows of `metrics.csv`, or of the checkpoint's copy if the file has been cut short."""
        if (restored := metrics_if_cut(self.path, self.summary)) is None:
            metrics = self.table(METRICS, dtype=float)
        else:
            cure = "They are read from the checkpoint, and a launch restores the file."
            warnings.warn(f"{self.path / METRICS} lacks rows. {cure}", stacklevel=2)
            metrics = pd.read_csv(StringIO(restored), dtype=float)
        if metrics.empty:
            return pd.DataFrame(columns=KEYS)
        for key in KEYS:
            if key not in metrics or not np.isfinite(column := metrics[key].to_numpy()).all():
                raise damaged(self.path / METRICS, ValueError("columns or cells are missing"))
            metrics[key] = column.astype(int)
        return metrics

    @cached_property
    def steps(self) -> np.ndarray:
        """The k of each evaluation."""
        return np.unique(self.metrics["k"].to_numpy(dtype=int))

    @property
    def k(self) -> int:
        """The step of the latest evaluation, which the `results` are from."""
        return int(self.steps[-1]) if len(self.steps) else 0

    @cached_property
    def costs(self) -> dict[str, np.ndarray]:
        """Each cost of training up to each of the `steps`, as a mean over the jobs that have it."""
        timing = self.table(TIMING, dtype=float).reindex(columns=["k", *COSTS])
        means = timing.groupby("k").mean().reindex(self.steps)
        return {name: means[name].to_numpy(dtype=float) for name in COSTS}

    def progress(self, k: int) -> dict[str, float]:
        """Return the values of `timing.csv` and `steps.csv` at step `k`."""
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
        """The number of inner steps. A solver that has no T takes one."""
        return 1 if self.settings["T"] == IGNORED else int(self.settings["T"])

    @cached_property
    def draws(self) -> list[tuple[int, int]]:
        """The seed and number of each repeat. Repeats of two runs are a pair if these are equal."""
        repeats = np.unique(self.metrics["repeat"].to_numpy(dtype=int))
        return [(self.summary.config["seed"], int(repeat)) for repeat in repeats]

    @cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        """Each column of the metrics, shaped (steps, repeats)."""
        names, rows = list(self.metrics.columns), self.metrics.to_numpy(dtype=float)
        step, repeat = (
            np.unique(rows[:, names.index(key)], return_inverse=True)[1] for key in ("k", "repeat")
        )
        cube = np.full((len(names), len(self.steps), len(self.draws)), np.nan)
        cube[:, step, repeat] = rows.T
        return dict(zip(names, cube, strict=True))

    @cached_property
    def lost(self) -> np.ndarray:
        """Whether a repeat has diverged, shaped (steps, repeats)."""
        return np.asarray(self._columns["diverged"] == 1)

    @cached_property
    def courses(self) -> dict[str, np.ndarray]:
        """Each metric that has values, shaped (steps, repeats), with NaN once a repeat diverged."""
        masked = {n: np.where(self.lost, np.nan, v) for n, v in self._columns.items()}
        return {n: v for n, v in masked.items() if n not in KEYS and not np.isnan(v).all()}

    @cached_property
    def results(self) -> dict[str, Estimate]:
        """Each metric's mean and interval at the latest evaluation."""
        estimates = {name: self.estimate(name) for name in self.courses}
        return {name: value for name, value in estimates.items() if value.n}

    def estimate(self, metric: str, k: Step = None) -> Estimate:
        """Return a metric's mean and interval at step `k`, without repeats that have diverged."""
        return estimate(*self._at(metric, k))

    def difference(self, first: tuple[str, Step], second: tuple[str, Step]) -> Estimate:
        """Return one metric at a step minus another, paired by repeat and by row."""
        (values, error), (subtracted, its_error) = self._at(*first), self._at(*second)
        if error and its_error:
            # A held-out mean's error is stored widened. The other one is widened alike, or the
            # rows' noise would not cancel in their difference.
            held_out, it_is_held_out = (name.startswith("heldout_") for name, _ in (first, second))
            if held_out and not it_is_held_out:
                its_error *= held_out_widening(error.rows)
            elif it_is_held_out and not held_out:
                error *= held_out_widening(its_error.rows)
        rows = (error - its_error) if error and its_error else (error or its_error)
        return estimate(values - subtracted, rows)

    def _at(self, metric: str, k: Step) -> tuple[np.ndarray, RowError | None]:
        """Return each repeat's value at its step `k`, and the rows' error of their mean."""
        steps = np.broadcast_to(self.k if k is None else k, self.repeats)
        places = pd.Index(self.steps).get_indexer(steps)
        values = np.where(places < 0, np.nan, self.courses[metric][places, range(self.repeats)])
        distinct, counts = np.unique(steps[~np.isnan(values)], return_counts=True)
        errors = [error for step in distinct if (error := self.row_error(metric, int(step)))]
        return values, summed(errors, list(counts / counts.sum())) if errors else None

    def row_error(self, metric: str, k: int | np.ndarray) -> RowError | None:
        """Return the noise that shared rows add to a metric at the steps `k`, or None."""
        return self._row_scores.error(metric, k)

    @cached_property
    def _row_scores(self) -> RowScores:
        return read_row_scores(self.path, self.summary, warnings.warn)

    @property
    def diverged(self) -> int:
        """How many repeats have diverged."""
        return int(self.lost[-1:].sum())
