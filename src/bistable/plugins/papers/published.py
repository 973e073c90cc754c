"""Published numbers, and the rule for which of our jobs they may stand beside."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from bistable.report import names
from bistable.report.section import Finding, Section
from bistable.report.series import label_by
from bistable.report.sweep import Sweep
from bistable.runs.identity import key_of
from bistable.runs.reading import IGNORED, Run

#: The keys that a user may type without changing what a job's numbers estimate.
HARMLESS = (
    *("experiment", "seed", "repeats", "K", "epochs", "budget", "eval_every", "eval_epochs"),
    *("swap", "folds", "control", "stability", "bounds", "measurements", "dtype", "compile"),
)


@dataclass(frozen=True)
class Row:
    """The numbers that were published for one job at one step.

    Attributes:
        job: The values of the keys that tell this job from the source's others.
        values: The numbers, by the names and in the units of our metrics.
        k: The step. None is the end of the run, and `setting` should then give its K.
        setting: What this job has beyond the source's common `setting`, such as its step sizes.
    """

    job: Mapping[str, Any]
    values: Mapping[str, float]
    k: int | None = None
    setting: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Published:
    """The numbers of one source, and the setting in which they were measured.

    Keys and their values are written as in `Run.settings`.

    Attributes:
        source: A sentence or two on where the numbers come from, and how they differ from ours.
        setting: The value that each key must have for a job to compare, or a tuple of such values.
            Any other key must not have been typed, unless it is `HARMLESS`.
        rows: The numbers, with each job's in the order of their steps.
    """

    source: str
    setting: Mapping[str, Any]
    rows: Sequence[Row]

    def pairs(self, sweep: Sweep) -> list[tuple[Run, Row]]:
        """Return each row with each job that has its setting and was evaluated at its step."""
        return [
            (run, row)
            for run, row in self._candidates(sweep)
            if not self.changes(run, row) and _has_reached(run, row)
        ]

    def changes(self, run: Run, row: Row) -> list[str]:
        """Return each setting in which a job departs from the row's, as "KEY=VALUE"."""
        wanted, changed = {**self.setting, **row.setting, **row.job}, []
        for key, value in wanted.items():
            allowed = value if isinstance(value, tuple) else (value,)
            if key in run.settings and run.settings[key] not in (*allowed, IGNORED):
                changed.append(f"{key}={run.settings[key]}")
        for override in run.summary.overrides:
            key = key_of(override)
            if key not in wanted and key.partition(".")[0] not in HARMLESS and _counts(key, run):
                changed.append(override.lstrip("+"))
        return changed

    def section(self, sweep: Sweep, also: Sequence[str] = ()) -> Section:
        """Return the table of published numbers beside ours, and say which jobs do not compare.

        Args:
            sweep: The jobs of the experiment.
            also: Metrics of ours to show too, although the source does not have them.
        """
        table = self.table(sweep, also)
        return Section(
            "Beside the published numbers",
            findings=self._left_out(sweep),
            tables={"published": table},
            notes=[self.source] if len(table) else [],
        )

    def table(self, sweep: Sweep, also: Sequence[str] = ()) -> pd.DataFrame:
        """Return each job's published numbers at its last step that has any, with ours below them.

        The arguments are those of `section`.
        """
        rows: list[dict[str, Any]] = []
        for run, row in dict(self.pairs(sweep)).items():
            k = run.k if row.k is None else row.k
            keys = list(dict.fromkeys([*row.job, *sweep.others("K")]))
            job = {"job": label_by(sweep, run, keys), "k": k}
            measured = (metric for metric in [*row.values, *also] if metric in run.courses)
            rows.append(job | {"numbers": "published"} | dict(row.values))
            rows.append(job | {"numbers": "ours"} | {m: str(run.estimate(m, k)) for m in measured})
        return pd.DataFrame(rows, dtype=object).fillna("–")

    def _candidates(self, sweep: Sweep) -> list[tuple[Run, Row]]:
        """Return each row with the jobs that it is about. Of several K, the longest run counts."""
        longest = [part.longest() for part in sweep.split(sweep.others("K")).values()]
        return [
            (run, row)
            for run in longest
            for row in self.rows
            if all(run.settings.get(key) == value for key, value in row.job.items())
        ]

    def _left_out(self, sweep: Sweep) -> list[Finding]:
        """Return a finding if a user's changes, or too few steps, keep numbers from the table."""
        changed = {run: self.changes(run, row) for run, row in self._candidates(sweep)}
        changes = list(dict.fromkeys(change for each in changed.values() for change in each))
        if changes:
            count = sum(map(bool, changed.values()))
            jobs = "1 job" if count == 1 else f"{count} jobs"
            text = f"The published numbers are not shown beside {jobs} with another setting"
            text += f": {names.listed(changes, 6)}."
            return [Finding("not_comparable", text, tone="warning", numbers={"changes": changes})]
        if not self.pairs(sweep):
            text = "No job was evaluated at a setting and a step that has published numbers."
            return [Finding("not_comparable", text, numbers={"changes": []})]
        return []


def _has_reached(run: Run, row: Row) -> bool:
    return run.status == "finished" if row.k is None else row.k in run.steps


def _counts(key: str, run: Run) -> bool:
    """Return whether a key, or any key below it, can change the job's results."""
    below = (value for name, value in run.settings.items() if f"{name}.".startswith(f"{key}."))
    return any(value != IGNORED for value in below)
