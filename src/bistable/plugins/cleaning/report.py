"""What the page, the figure and the terminal say about a cleaning run."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bistable.plugins.cleaning.entry import CleaningEntry, entry_of
from bistable.plugins.cleaning.verdict import METHODS, SAMPLES, Basis, Verdict, contests, judge
from bistable.report.sweep import Sweep
from bistable.runs.reading import Run
from bistable.statistics.intervals import estimate

# The most rows of the tables by class. suspects.csv and noise.csv have all.
MOST = 12


@dataclass(frozen=True)
class CleaningReport:
    run: Run
    summary: CleaningEntry

    @property
    def basis(self) -> Basis:
        """`clean.method=weights` tests on a reader's stand-in for trusted rows, if there is one."""
        source = self.run.summary.config["data"].get("source", {})
        checked = "holdout" not in source or any(map(source.get, ("val", "trusted", "test")))
        return self.summary.basis if checked else "given"

    @property
    def tested_on(self) -> str:
        return f"{self.results['tested'].iloc[0]:,} {SAMPLES[self.basis]}"

    @cached_property
    def results(self) -> pd.DataFrame:
        """The first release counted no samples. Its methods are taken to disagree all they can."""
        table = self.run.table("comparison.csv")
        if "tested" in table:
            return table
        n, theirs = self.run.summary.data.sizes["test"], table["accuracy"]
        ours = table.groupby("repeat")["accuracy"].transform("first")
        gained, lost = np.minimum(ours, 1 - theirs), np.minimum(theirs, 1 - ours)
        return table.assign(tested=n, gained=n * gained, lost=n * lost)

    @cached_property
    def verdict(self) -> Verdict:
        jobs = [entry for job in self.run.jobs if (entry := entry_of(job.summary))]
        warnings = [text for job in jobs for text in job.warnings]
        return judge(self.results, self.basis, sum(job.flagged for job in jobs), warnings)

    def comparison(self) -> pd.DataFrame:
        titles = {"accuracy": "accuracy", "auroc": "AUROC", "f1": "F1"}
        by_method = self.results.set_index("method").filter(titles).groupby("method", sort=False)
        text = by_method.agg(_text).rename(columns=titles)
        if self.basis != "given":
            signs = {
                name: "too close to tell" if not each.decided else
                "worse" if each.gained > each.lost else "better"
                for name, each in contests(self.results).items()
            }  # fmt: skip
            text.insert(1, "against the first", [signs.get(name, "") for name in text.index])
        return text.rename(index=METHODS).reset_index()

    def flags(self) -> pd.DataFrame:
        """The classes with the largest share of flags."""
        table = pd.DataFrame(self.summary.by_class, columns=["label", "samples", "flagged"])
        table["share"] = (table["flagged"] / table["samples"].clip(lower=1)).astype(float)
        table = table.nlargest(MOST, "share")
        return table.assign(share=table["share"].map("{:.1%}".format)).astype(str)

    @cached_property
    def noise(self) -> np.ndarray:
        """The estimated number of samples of each true class (row) with each label."""
        return Run.table(self.run, "noise.csv").iloc[:, 1:].to_numpy(dtype=float)

    def confusions(self) -> pd.DataFrame:
        """The commonest mistakes."""
        classes, counts = self.run.summary.data.classes, self.noise
        mistakes = counts * (1 - np.eye(len(counts)))
        commonest = np.argsort(-mistakes, axis=None, kind="stable")[:MOST]
        rows = [
            (classes[c], classes[j], f"{counts[c, j]:.0f}", f"{counts[c, j] / counts[c].sum():.1%}")
            for c, j in (divmod(at, len(counts)) for at in commonest)
            if mistakes[c, j] >= 1
        ]
        return pd.DataFrame(rows, columns=["true class", "labelled", "samples", "of that class"])


def cleanings(sweep: Sweep) -> list[CleaningReport]:
    return [CleaningReport(run, entry) for run in sweep.runs if (entry := entry_of(run.summary))]


def _text(values: pd.Series) -> str:
    value = estimate(values)
    return f"{value.mean:.3f}" if value.n and not value.has_interval else str(value)
