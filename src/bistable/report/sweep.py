"""A set of runs, and the keys that tell them apart."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from bistable.runs.reading import Run, find_runs


class Sweep:
    def __init__(self, runs: Iterable[Run]) -> None:
        self.runs = list(runs)

    @cached_property
    def keys(self) -> list[str]:
        """The keys that tell the runs apart.

        What follows from the choices of config groups is left out, so `model=linear,mlp` counts as
        one key, though it changes several.
        """
        overrides = (o for run in self.runs for o in run.summary["overrides"])
        asked = list(dict.fromkeys(o.lstrip("+~").split("=")[0] for o in overrides))
        groups = {group for run in self.runs for group in run.summary["choices"]}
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
    if sweep.runs[0].path == Path(folder):
        return sweep.runs[0].metrics
    tables = []
    for run in sweep.having("val_loss").runs:
        labels = {"job": run.name} | {key: run.settings.get(key) for key in sweep.keys}
        tables.append(pd.DataFrame(labels, index=run.metrics.index).join(run.metrics))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
