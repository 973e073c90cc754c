"""Curves of a metric's mean and interval, as figures and pages draw them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bistable.core.errors import InputError, did_you_mean
from bistable.report import names
from bistable.report.sweep import Sweep
from bistable.runs.files import COSTS
from bistable.runs.reading import IGNORED, Run
from bistable.statistics.intervals import estimates

#: The axes along the course of a run, with the place of each evaluation. Any other is a key.
COURSE: dict[str, Callable[[Run], np.ndarray]] = {
    "k": lambda run: run.steps,
    **{name: partial(lambda name, run: run.costs[name], name) for name in COSTS},
    "K·T": lambda run: run.steps * run.T,
    "k/K": lambda run: np.where(run.steps > 0, run.steps, np.nan) / run.settings["K"],
}
# The fields of a `Series` from `x` on.
Along = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, str]


@dataclass(frozen=True)
class Series:
    """One line of a chart: a metric's values in each repeat, against the steps, a cost or a key.

    Attributes:
        at: The values of the keys that tell this line from the others.
        name: The same as text.
        part: The jobs that it is drawn from.
        values: Shaped (x, repeats), with NaN where a repeat has diverged.
        lost: Whether a repeat has diverged, shaped (x, repeats).
        interval: Half the width of the mean's 95% interval, at each x.
        remark: Why it ends before K, if it does.
    """

    metric: str
    at: tuple[Any, ...]
    name: str
    part: Sweep
    x: np.ndarray
    values: np.ndarray
    lost: np.ndarray
    interval: np.ndarray
    remark: str = ""

    @property
    def label(self) -> str:
        """The line's entry in a legend."""
        lost = self.lost.any(axis=0)
        return names.noted(self.name, self.remark, _diverged(lost.sum(), lost.size))

    def band(self) -> dict[str, np.ndarray]:
        """Return the mean, its interval, and the interval's ends cut off at the metric's range.

        Repeats that have diverged are left out.
        """
        mean, interval = estimates(self.values)[0], self.interval
        low, high = mean - interval, mean + interval
        metric = self.part.metric(self.metric)
        # The loss and the error of a user's problem may have any range.
        if metric.non_negative and not (self.values < 0).any():
            low = np.maximum(low, 0)
        if metric.fraction and not (self.values > 1).any():
            high = np.minimum(high, 1)
        return {"mean": mean, "interval": interval, "low": low, "high": high}

    def trained(self) -> "Series":
        """Return the line without its point at x = 0, which has no place on a logarithmic axis."""
        later = self.x > 0
        along: dict[str, Any] = {
            name: getattr(self, name)[later] for name in ("x", "values", "lost", "interval")
        }
        return replace(self, **along)


def line_keys(sweep: Sweep, x: str) -> list[str]:
    """Return the keys that tell the lines against `x` apart.

    K is among them only where a schedule depends on it, since a short run is then not the start of
    a long one.
    """
    if x in COURSE and any(run.summary.schedule_depends_on_K for run in sweep.runs):
        return telling(sweep, sweep.others())
    return telling(sweep, sweep.others("K" if x in COURSE else x))


def telling(sweep: Sweep, keys: Sequence[str]) -> list[str]:
    """Return the keys without those that vary only because some of the solvers ignore them."""
    if "solver" not in keys:
        return list(keys)
    ignoring = [key for key in keys if sweep.values(key)[1:] == [IGNORED]]
    return [key for key in keys if key not in ignoring or sweep.varies(key, ["solver"])]


def series(sweep: Sweep, x: str, metric: str, keys: Sequence[str] = ()) -> Iterator[Series]:
    """Yield a line of `metric` against `x` for each combination of `keys`, by default all others.

    `x` is a config key, or one of the axes in `COURSE`. Along the course of training, the longest
    of the runs that differ in K stands for all, unless their schedules depend on K. Along a key,
    only runs that have ended count.
    """
    if sweep.runs and x not in COURSE and not any(x in run.settings for run in sweep.runs):
        known = [*COURSE, *sweep.runs[0].settings]
        raise InputError(f"{x} is neither k, a cost nor a key.{did_you_mean(x, known)}")
    keys, places = keys or line_keys(sweep, x), positions(sweep, x)
    measured = sweep.part(run for run in sweep.runs if metric in run.courses)
    for at, part in measured.split(keys).items():
        along = (
            _course(part.longest(), x, metric) if x in COURSE else _ends(part, x, metric, places)
        )
        if len(along[0]):
            yield Series(metric, at, sweep.name(keys, at), part, *along)


def positions(sweep: Sweep, key: str) -> dict[Any, float]:
    """Return the place of each value of a key on an axis: the number itself, or else 0, 1, 2 ..."""
    values = [value for value in sweep.values(key) if value != IGNORED]
    numbers = all(isinstance(value, int | float) for value in values)
    return {value: value if numbers else i for i, value in enumerate(values)}


def remark(run: Run) -> str:
    """Say why a run's values are not those at K. It is empty if they are."""
    if run.summary.stopped_early:
        return f"stopped at k = {run.k}"
    if run.status == "finished":
        return ""
    return f"{run.status} at k = {run.k}" if len(run.steps) else run.status


def state(run: Run) -> str:
    """Return the `remark`, followed by how many repeats have diverged."""
    lost = _diverged(run.diverged, run.repeats) if run.status != "diverged" else ""
    return ", ".join(filter(None, [remark(run), lost]))


def job_label(sweep: Sweep, run: Run) -> str:
    """Return a job's label with its `state`. If no key varies, its folder names it."""
    return names.noted(sweep.name_of(run) or run.name, state(run))


def label_by(sweep: Sweep, run: Run, keys: Sequence[str]) -> str:
    """Return a job's label from its values of these `keys`, with its `state`."""
    return names.noted(sweep.name(keys, map(run.settings.get, keys)), state(run))


def _diverged(lost: int, repeats: int) -> str:
    return f"{lost} of {repeats} diverged" if lost else ""


def _course(run: Run, x: str, metric: str) -> Along:
    """Return one run's values at each of its evaluations."""
    at, values = COURSE[x](run), run.courses[metric]
    known = ~np.isnan(at)
    note = "" if run.status == "diverged" else remark(run)  # the label counts diverged repeats
    _, interval, _ = estimates(values, run.row_error(metric, run.steps))
    if metric in run.results:  # only the last step has each row's score, for an exact interval
        interval[-1] = run.results[metric].interval
    return at[known], values[known], run.lost[known], interval[known], note


def _ends(line: Sweep, key: str, metric: str, places: dict[Any, float]) -> Along:
    """Return the last values of each job that has ended, at the place of its value of `key`."""
    ended = {
        run.k if key == "K" and run.summary.stopped_early else places[run.settings.get(key)]: run
        for run in line.runs
        if run.summary.ended and run.settings.get(key) in places
    }
    runs = [ended[x] for x in sorted(ended)]
    values = pd.DataFrame(dict(zip(r.draws, r.courses[metric][-1], strict=True)) for r in runs)
    lost = pd.DataFrame(dict(zip(r.draws, r.lost[-1], strict=True)) for r in runs).eq(True)
    early = sorted({run.k for run in runs if run.summary.stopped_early})
    note = f"stopped at k = {names.listed(list(map(str, early)), 2)}" if early else ""
    interval = np.array(
        [r.results[metric].interval if metric in r.results else np.nan for r in runs]
    )
    return np.array(sorted(ended)), values.to_numpy(), lost.to_numpy(), interval, note
