"""A set of runs, and the keys that tell them apart."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from bistable.report.names import BUILT_IN
from bistable.runs.reading import Run, find_runs


class Sweep:
    """The jobs that a report or a figure is about. A run on its own is a sweep of one."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self.runs = list(runs)

    @cached_property
    def keys(self) -> list[str]:
        """The keys that tell the runs apart.

        What follows from the choices of config groups is left out, so `model=linear,mlp` counts as
        one key, though it changes several.
        """
        overrides = (o for run in self.runs for o in run.summary.overrides)
        asked = list(dict.fromkeys(o.lstrip("+~").split("=")[0] for o in overrides))
        asked = ["solver" if key == "solver._target_" else key for key in asked]
        groups = {group for run in self.runs for group in run.summary.choices}
        choices = self._refine([], [key for key in asked if key in groups])
        keys = [key for key in asked if self._splits([] if key in ("T", "K") else choices, key)]
        return self._refine(choices + keys, [key for run in self.runs for key in run.settings])

    def _splits(self, keys: list[str], key: str) -> bool:
        return len(self.split([*keys, key])) > len(self.split(keys))

    def _refine(self, keys: list[str], candidates: list[str]) -> list[str]:
        for key in dict.fromkeys(candidates):
            if len(self.split(keys)) < len(self.runs) and self._splits(keys, key):
                keys = [*keys, key]
        return keys

    def in_order(self) -> list[Run]:
        return [run for part in self.split(self.keys).values() for run in part.runs]

    def others(self, *excluded: str) -> list[str]:
        return [key for key in self.keys if key not in excluded]

    def values(self, key: str) -> list[Any]:
        """Numbers in rising order, and anything else in the order of the sweep."""
        values = list(dict.fromkeys(run.settings.get(key) for run in self.runs))
        return sorted(values) if all(isinstance(v, int | float) for v in values) else values

    def split(self, keys: Sequence[str]) -> dict[tuple[Any, ...], "Sweep"]:
        groups = defaultdict(list)
        for run in self.runs:
            groups[tuple(run.settings.get(key) for key in keys)].append(run)
        ranks = [self.values(key) for key in keys]
        order = sorted(groups, key=lambda values: list(map(list.index, ranks, values)))
        return {values: Sweep(groups[values]) for values in order}

    def where(self, key: str, value: Any) -> "Sweep":
        return Sweep(run for run in self.runs if run.settings.get(key) == value)

    def having(self, metric: str) -> "Sweep":
        return Sweep(run for run in self.runs if metric in run.metrics)

    def finished(self) -> "Sweep":
        return Sweep(run for run in self.runs if run.status == "finished")

    def added_metrics(self) -> list[str]:
        """The columns that come from users' own measurements and scores."""
        measured = (name for run in self.runs for name in run.results)
        return [name for name in dict.fromkeys(measured) if name not in BUILT_IN]

    def labels(self, run: Run) -> dict[str, Any]:
        """The name of a job, and its values of the keys that vary."""
        keys = self.keys + [key for key in self._own_solvers if key not in self.keys]
        return {"job": run.name} | {key: run.settings.get(key) for key in keys}

    @cached_property
    def _own_solvers(self) -> list[str]:
        """Solvers go by their names, and tables add the paths by which they were asked for."""
        asked = any("solver._target_=" in o for run in self.runs for o in run.summary.overrides)
        return ["solver._target_"] if asked and self._splits([], "solver._target_") else []

    def table(self) -> pd.DataFrame:
        """The `metrics.csv` of all jobs below each other, after `job` and the keys that vary."""
        tables = [
            pd.DataFrame(self.labels(run), index=run.metrics.index).join(run.metrics)
            for run in self.having("val_loss").runs
        ]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def longest(self) -> Run:
        return max(self.runs, key=lambda run: run.metrics["k"].max() if len(run.metrics) else -1)

    def setting(self, key: str) -> Any:
        """The value of a key that does not vary."""
        return self.runs[0].settings.get(key)


def load_run(folder: str | Path) -> pd.DataFrame:
    """The `metrics.csv` of a run, or those of a sweep's jobs below each other.

    For a sweep, `job` and the keys that vary come first. Rows of a repeat that has diverged are
    included, with 1 in `diverged`.
    """
    sweep = Sweep(find_runs(Path(folder)))
    return sweep.runs[0].metrics if sweep.runs[0].path == Path(folder) else sweep.table()
