"""Which config keys tell a set of runs apart, and which merely follow from those."""

from collections.abc import Sequence
from functools import cached_property

from bistable.runs.identity import key_of
from bistable.runs.reading import IGNORED, Run


class Keys:
    """The config keys in which runs differ, sorted by the part that they play in a report.

    Args:
        runs: The runs to tell apart.
        tuned: The keys whose values `tune` has chosen.
    """

    def __init__(self, runs: Sequence[Run], tuned: Sequence[str]) -> None:
        self.runs, self.tuned = runs, tuned

    @cached_property
    def axes(self) -> list[str]:
        """The keys that tell the runs apart, which are the axes of figures and comparisons.

        What follows from the choices of config groups is left out, so `model=linear,mlp` counts as
        one key, though it changes several. So is what has been `tuned`. See `further`.
        """
        asked = [key for key in self._asked if key not in self.tuned]
        choices = self._refine([], [key for key in asked if key in self._groups])
        keys = [key for key in asked if self.varies(key, [] if key in ("T", "K") else choices)]
        return self._refine(choices + keys, self._differing)

    @cached_property
    def _asked(self) -> list[str]:
        """The keys in the jobs' overrides."""
        asked = (key_of(override) for run in self.runs for override in run.summary.overrides)
        return list(dict.fromkeys("solver" if key == "solver._target_" else key for key in asked))

    @cached_property
    def _groups(self) -> set[str]:
        """The config groups, such as `solver`, of which any job has chosen an option."""
        return {group for run in self.runs for group in run.summary.choices}

    @cached_property
    def _differing(self) -> list[str]:
        """Every key that has several values among the runs that do not ignore it."""
        keys = dict.fromkeys(key for run in self.runs for key in run.settings)
        return [k for k in keys if len({run.settings.get(k) for run in self.runs} - {IGNORED}) > 1]

    @cached_property
    def further(self) -> list[str]:
        """The keys that differ between the runs too, but are neither in `axes` nor `tuned`."""
        shown = [*self.axes, *self.tuned, "folder"]
        further: list[str] = []
        for key in self._differing:
            if key not in shown and not self._is_redundant(key, [*shown, *further]):
                further.append(key)
        return further

    def _is_redundant(self, key: str, shown: Sequence[str]) -> bool:
        """Return whether a key tells nothing beyond those that are `shown`."""
        section, _, name = key.rpartition(".")
        values = [run.settings.get(key) for run in self.runs]
        if section == "data.source":  # a reader is handed `seed` and the keys under `data`
            for other in (name, f"data.{name}"):
                other_values = [run.settings.get(other) for run in self.runs]
                if other in self._differing and values == other_values:
                    return True
        # A choice brings its class, and keys that the other choices do not have.
        group = key.partition(".")[0]
        choice = [each for each in (group, f"{group}._target_") if each in shown]
        if not section or not choice or self.varies(key, choice):
            return False
        present = {run.settings[key] for run in self.runs if key in run.settings} - {IGNORED}
        return name == "_target_" or (len(present) == 1 and key not in self._asked)

    @cached_property
    def in_tables(self) -> list[str]:
        """The keys that a table for reading has a column for.

        Of the `further`, it leaves out those that merely come with a choice, such as each
        solver's own step sizes. A sentence names them, and `results.csv` has them.
        """
        choices = [key for key in self.axes if key in self._groups]
        further = [k for k in self.further if k in self._asked or self.varies(k, choices)]
        return list(dict.fromkeys([*self.axes, *self.tuned, *further]))

    def varies(self, key: str, fixed: Sequence[str] = ()) -> bool:
        """Return whether `key` has several values where the `fixed` keys have one."""
        return self._count([*fixed, key]) > self._count(fixed)

    def _count(self, keys: Sequence[str]) -> int:
        """Return how many different combinations of these keys the runs have."""
        return len({tuple(map(run.settings.get, keys)) for run in self.runs})

    def _refine(self, keys: list[str], candidates: list[str]) -> list[str]:
        """Return `keys`, followed by each candidate that tells further runs apart.

        The key `folder` is tried last, since it tells any two sweeps apart and explains nothing.
        """
        count = self._count(keys)
        for key in sorted(dict.fromkeys(candidates), key=lambda key: key == "folder"):
            if count < len(self.runs) and (finer := self._count([*keys, key])) > count:
                keys, count = [*keys, key], finer
        return keys
