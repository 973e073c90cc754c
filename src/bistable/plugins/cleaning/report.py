"""What the page, the figure and the terminal say about a cleaning run."""

import base64
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bistable.migrations.tables import migrate_comparison
from bistable.plugins.cleaning.entry import CleaningEntry, entry_of
from bistable.plugins.cleaning.verdict import (
    METHODS,
    SAMPLES,
    Basis,
    Contest,
    Verdict,
    contests,
    judge,
)
from bistable.report import names
from bistable.report.section import Finding, Section
from bistable.report.sweep import Sweep
from bistable.runs.reading import Run
from bistable.statistics.intervals import estimate

# The most rows of the tables by class. suspects.csv and noise.csv have all.
MOST = 12
MOST_IN_TERMINAL = 5
# The most characters of a suspect's cell that the page shows.
LONGEST_CELL = 400
TOO_CLOSE = "too close to tell"
TONES = {"yes": "supported", "no": "contradicted", "cannot tell": "inconclusive"}
TERMS = {
    "trusted": "Samples whose labels someone has checked.",
    "flagged": "A label that is suspected to be wrong. The final model leaves its sample out.",
    "score": "The estimated chance that a label is right, by models that never saw its sample.",
    "weight": "How much a sample helps a model on the trusted samples, from 0 to 1.",
    "accuracy": "The fraction of tested samples that a method classifies as they are labelled.",
}
BASELINES = {
    "scores": "A model trained afresh on the trusted samples and on all that are not flagged.",
    "pooled": "The same model trained on all samples as they are labelled, the trusted ones too.",
    "reweighting": "The same model without the samples that their learned weights alone flag.",
    "cross_fit": "The same model without the samples that scores flag if no weights are learned.",
    "trusted_loss": "The same model without the labels that a model of the trusted set disputes.",
    "weighted_model": "The network that was trained while the weights were learned.",
    "unweighted": "The same model trained on the untrusted samples alone, without cleaning.",
    "trusted_only": "The same model trained on the trusted samples alone.",
    "oracle": "The same model without exactly the labels that were made wrong on purpose.",
}


@dataclass(frozen=True)
class CleaningReport:
    """One cleaning job's stored results, as the tables and the verdict of a report."""

    run: Run
    summary: CleaningEntry

    @property
    def basis(self) -> Basis:
        """Whose labels the methods were tested on.

        With `clean.method=weights` and no checked rows, those are held-out labels as they were
        given.
        """
        source = self.run.summary.config["data"].get("source", {})
        checked = "holdout" not in source or any(map(source.get, ("val", "trusted", "test")))
        return self.summary.basis if checked else "given"

    @property
    def tested_on(self) -> str:
        """The samples that the methods were tested on, as in "1,000 test samples"."""
        return f"{self.results['tested'].iloc[0]:,} {SAMPLES[self.basis]}"

    @cached_property
    def results(self) -> pd.DataFrame:
        """The rows of `comparison.csv`: each method's accuracy in each repeat."""
        test_samples = self.run.summary.data.sizes.get("test", 0)
        return migrate_comparison(self.run.table("comparison.csv"), test_samples)

    @cached_property
    def verdict(self) -> Verdict:
        """Whether cleaning helped, over all pooled jobs."""
        jobs = [entry for job in self.run.jobs if (entry := entry_of(job.summary))]
        warnings = [text for job in jobs for text in job.warnings]
        return judge(self.results, self.basis, sum(job.flagged for job in jobs), warnings)

    def comparison(self) -> pd.DataFrame:
        """Return each method's scores as text, and how it does against the first method."""
        titles = {"accuracy": "accuracy", "auroc": "AUROC", "f1": "F1"}
        by_method = self.results.set_index("method").filter(titles).groupby("method", sort=False)
        text = by_method.agg(_text).rename(columns=titles)
        if self.basis != "given":
            signs = {name: _outcome(each) for name, each in contests(self.results).items()}
            text.insert(1, "against the first row", [signs.get(name, "") for name in text.index])
        return text.rename(index=METHODS).reset_index()

    def flags(self) -> pd.DataFrame:
        """Return the classes with the largest fraction of flagged labels, as text."""
        table = pd.DataFrame(self.summary.by_class, columns=["label", "samples", "flagged"])
        table["fraction"] = (table["flagged"] / table["samples"].clip(lower=1)).astype(float)
        table = table.nlargest(MOST, "fraction")
        return table.assign(fraction=table["fraction"].map("{:.1%}".format)).astype(str)

    @cached_property
    def noise(self) -> np.ndarray:
        """The estimated number of samples of each true class (row) with each label."""
        return Run.table(self.run, "noise.csv").iloc[:, 1:].to_numpy(dtype=float)

    def confusions(self) -> pd.DataFrame:
        """Return the commonest pairs of a true class and a wrong label, as text."""
        classes, counts = self.run.summary.data.classes, self.noise
        mistakes = counts * (1 - np.eye(len(counts)))
        commonest = np.argsort(-mistakes, axis=None, kind="stable")[:MOST]
        rows = [
            (classes[c], classes[j], f"{counts[c, j]:.0f}", f"{counts[c, j] / counts[c].sum():.1%}")
            for c, j in (divmod(at, len(counts)) for at in commonest)
            if mistakes[c, j] >= 1
        ]
        return pd.DataFrame(
            rows, columns=["true class", "labelled as", "samples", "of the true class"]
        )


def cleanings(sweep: Sweep) -> list[CleaningReport]:
    """Return a report for each job that has cleaned labels."""
    return [CleaningReport(run, entry) for run in sweep.runs if (entry := entry_of(run.summary))]


def title(sweep: Sweep) -> str:
    """Return the page's title, which names the files that were cleaned."""
    paths = [run.settings.get("data.train") or run.settings.get("data") for run in sweep.runs]
    files = dict.fromkeys(Path(str(path)).name for path in paths)
    return f"Wrong labels in {names.listed(list(files), 2)}"


def sections(sweep: Sweep) -> list[Section]:
    """Return each cleaning job's verdict and tables. W&B gets no samples and no class names."""
    reports, is_alone = cleanings(sweep), len(sweep.runs) == 1
    methods = dict.fromkeys(method for report in reports for method in report.results["method"])
    terms = TERMS | {METHODS[name]: BASELINES[name] for name in methods}
    parts = [Section(terms=terms, above_figures=True, replaces_results=True)]
    for report in reports:
        if is_alone:
            parts.append(_in_terminal(report))
        parts += _verdict(report, "" if is_alone else f"{report.run.name}: ")
        parts += _on_page(report, f" of {report.run.name}" if len(reports) > 1 else "")
    return parts


def _verdict(report: CleaningReport, prefix: str) -> list[Section]:
    """Return whether cleaning helped, and the job's warnings. `prefix` names the job."""
    verdict, summary = report.verdict, report.summary
    text = f"{prefix}Did cleaning help? {verdict.answer.capitalize()}."
    numbers = {"answer": verdict.answer, "flagged": summary.flagged, "samples": summary.samples}
    finding = Finding("cleaning", text, verdict.reason, TONES[verdict.answer], numbers)
    warnings = [
        Finding("cleaning_warning", f"{prefix}Warning: {warning}", tone="warning")
        for warning in summary.warnings
    ]
    return [Section(findings=[finding]), Section(findings=warnings, shown_in=["terminal", "page"])]


def _in_terminal(report: CleaningReport) -> Section:
    run, summary = report.run, report.summary
    tables = {
        "flags": report.flags(),
        "confusions": report.confusions().head(MOST_IN_TERMINAL),
        "baselines": report.comparison(),
    }
    shown = ["the flagged labels by class"] if len(tables["flags"]) else []
    if len(tables["confusions"]):
        shown.append("the commonest mistakes as estimated")
    shown.append(f"each method's accuracy on {report.tested_on}")
    notes = [f"Shown above: {names.joined(shown)}."]
    if run.diverged:
        notes.append(f"{run.diverged} of {run.repeats} repeats diverged and are left out.")
    text = f"{summary.flagged} of {summary.samples} training labels are flagged."
    numbers = {"flagged": summary.flagged, "samples": summary.samples}
    return Section(
        findings=[Finding("flagged", text, numbers=numbers)],
        tables=tables,
        notes=notes,
        files=[run.path / "suspects.csv"],
        shown_in=["terminal"],
    )


def _on_page(report: CleaningReport, suffix: str) -> list[Section]:
    """Return the suspects and the tables of one job. `suffix` names it in the headings."""
    summary, flags, confusions = report.summary, report.flags(), report.confusions()

    def section(heading: str, table: pd.DataFrame, note: str) -> Section:
        return Section(
            heading + suffix,
            tables={heading: table},
            notes=[note],
            shown_in=["page"],
            above_figures=True,
        )

    parts = [_suspects(summary, f"Top suspects{suffix}")]
    if len(flags):
        note, classes = "", len(summary.by_class)
        if len(flags) < classes:
            note = (
                f"These {len(flags)} of the {classes} classes have the largest fraction of flags."
            )
        parts.append(section("Flags by class", flags, note))
    if len(confusions):
        note = "The commonest mistakes, as estimated. noise.csv has every pair of classes."
        parts.append(section("Estimated noise from class to class", confusions, note))
    comparison = report.comparison()
    return [*parts, section("Baselines", comparison, _about_baselines(report, comparison))]


def _suspects(summary: CleaningEntry, heading: str) -> Section:
    """Return the most suspect samples: as pictures if they have them, and otherwise as a table."""
    note = f"{summary.flagged} of {summary.samples} training labels are flagged as probably wrong."
    if 0 < len(summary.top) < summary.flagged:
        note += f" Shown here are the {len(summary.top)} most suspect of these {summary.flagged}."
        heading += f": {len(summary.top)} of {summary.flagged}"
    note += " suspects.csv ranks all samples."
    rank = "score" if summary.scores else "weight"
    if summary.scores:
        note += " A score is the estimated chance that the label is right: 1e-06 is 1 in a million."
    pictures, tables = [], {}
    if summary.top and summary.top[0].get("picture"):
        for suspect in summary.top:
            labels = f"labelled {suspect['label']}, looks like {suspect['suggested_label']}"
            caption = f"{labels}\n{rank} {suspect[rank]:.2g}\n{suspect['id']}"
            pictures.append((base64.b64decode(suspect["picture"]), caption))
    elif summary.top:
        rows = [
            [str(suspect[key]) for key in ("id", "label", "suggested_label")]
            + [f"{suspect[rank]:.2g}", *map(_shortened, suspect.get("cells", {}).values())]
            for suspect in summary.top
        ]
        columns = ["id", "label", "suggested label", rank, *summary.top[0].get("cells", {})]
        tables["suspects"] = pd.DataFrame(rows, columns=columns)
    return Section(
        heading,
        tables=tables,
        notes=[note],
        pictures=pictures,
        shown_in=["page"],
        above_figures=True,
    )


def _shortened(cell: str) -> str:
    return cell if len(cell) <= LONGEST_CELL else f"{cell[:LONGEST_CELL]}..."


def _about_baselines(report: CleaningReport, comparison: pd.DataFrame) -> str:
    """Say how the methods in the `comparison` were tested."""
    sentences = [
        f"Accuracy is on {report.tested_on}, which no method trained on. A method counts as better "
        "or worse than that of the first row if a sign test on these samples says so. The tests "
        "are corrected for their number, so that the chance of any false verdict is at most 5%."
    ]
    if (count := report.results["repeat"].nunique()) > 1:
        sentences.append(f"This table has means of {count} repeats, which may share their samples.")
    else:
        sentences.append("This table is from one repeat.")
    if TOO_CLOSE in comparison.to_numpy():
        sentences.append("Where it is too close to tell, it takes more such samples, not repeats.")
    sentences.append("Each method is defined below.")
    if "F1" in comparison:
        sentences.append(
            "AUROC says how well a method ranks the wrong labels first, and F1 how well it flags "
            "them; 1 is perfect."
        )
    return " ".join(sentences)


def _outcome(contest: Contest) -> str:
    """Say how a baseline does against the first method."""
    if not contest.decided:
        return TOO_CLOSE
    return "worse" if contest.gained > contest.lost else "better"


def _text(values: pd.Series) -> str:
    """Return the mean of the values with its interval, or with three decimals if it has none."""
    value = estimate(values)
    return f"{value.mean:.3f}" if value.n and not value.has_interval else str(value)
