"""What a sweep's report says: the one list of sections that every renderer shows."""

from collections.abc import Sequence
from functools import cached_property

import pandas as pd

from bistable.report import (
    classes,
    findings,
    glossary,
    introduction,
    more_repeats,
    names,
    stops,
    tables,
)
from bistable.report.needs import counts
from bistable.report.overfitting import has_folds
from bistable.report.section import Finding, Outlet, Section
from bistable.report.sweep import Sweep
from bistable.report.verdicts import CLAIMS, ENOUGH_NEIGHBOURS, MARGIN, Verdicts

# The most pairs of jobs that the page shows for one key.
MOST_PAIRS = 200


class Report:
    """A sweep with its verdicts and sections, each of which is worked out once."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep

    @cached_property
    def verdicts(self) -> Verdicts:
        return Verdicts(self.sweep)

    @cached_property
    def _from_plugins(self) -> list[Section]:
        plugins = self.sweep.plugins
        return [each for plugin in plugins for each in plugin.sections(self.sweep, self.verdicts)]

    @property
    def results_replaced(self) -> bool:
        """Whether a plugin's section holds the main result."""
        return any(section.replaces_results for section in self._from_plugins)

    @property
    def shows_training(self) -> bool:
        """False if a plugin got the main result without any step, so that no metric has moved."""
        return not self.results_replaced or self.sweep.longest().k > 0

    @cached_property
    def sections(self) -> list[Section]:
        """All sections, in the order of their findings and of their tables."""
        sweep, verdicts = self.sweep, self.verdicts
        taken = {finding.kind for section in self._from_plugins for finding in section.findings}
        answer = [each for each in findings.findings(sweep, verdicts) if each.kind not in taken]
        best_job = [] if self.results_replaced else findings.outcomes(sweep, verdicts)
        faults = [Finding("known_fault", text, tone="failed") for text in sweep.known_faults()]
        told = [*answer, *(each for section in self._from_plugins for each in section.findings)]
        names_the_gap = any(each.kind in ("claim", "K_times_T", "contrast") for each in answer)
        return [
            # The terminal has warned of the faults, and its table shows the best job's results.
            Section(findings=faults, shown_in=["page", "wandb"]),
            *self._results_in_terminal(),
            Section(
                notes=[introduction.gap(sweep)] if names_the_gap else [], shown_in=["terminal"]
            ),
            *self._results_on_page(),
            Section(tables=_full_tables(sweep, verdicts), shown_in=["wandb"]),
            *self._from_plugins,
            Section(findings=answer),
            Section(findings=best_job, shown_in=["page", "wandb"]),
            *(classes.sections(sweep) if self.shows_training else []),
            *_paired_differences(sweep, verdicts),
            *_tests_of_the_gap(verdicts),
            *more_repeats.sections(sweep, told, counts(verdicts.needs())),
            Section(terms=glossary.terms(sweep) if self.shows_training else {}),
        ]

    @property
    def opening(self) -> list[str]:
        """The paragraphs that explain the terms of the findings, above which the page has them."""
        return [] if self.results_replaced else introduction.opening(self.sweep)

    def shown_in(self, outlet: Outlet) -> list[Section]:
        """Return the sections that one renderer shows."""
        return [section for section in self.sections if outlet in section.shown_in]

    def findings(self, outlet: Outlet) -> list[Finding]:
        """Return the findings that one renderer shows."""
        return [finding for section in self.shown_in(outlet) for finding in section.findings]

    def _results_in_terminal(self) -> list[Section]:
        """Return the results under the names of keys and columns, which a user may type next."""
        sweep = self.sweep
        if len(sweep.runs) == 1 and self.results_replaced:
            return []
        table, basis = tables.readable_results(sweep, tables.headline(sweep)), tables.basis(sweep)
        notes, answers = [f"{names.capitalised(basis)}."], stops.table(sweep)
        if len(sweep.runs) == 1:
            heading = "mean ± 95% interval" if "95%" in basis else "one repeat"
            if has_folds(run := sweep.runs[0]):
                heading += f" at k = {run.k}"
            table = pd.DataFrame({"metric": table.columns, heading: table.iloc[0].to_numpy()})
        sections = [Section(tables={"results": table}, notes=notes, shown_in=["terminal"])]
        if len(sweep.runs) > 1 and len(answers):
            note = f"The first table is at the last step. {stops.table_note(sweep)}".strip()
            sections += [Section(tables={"answers": answers}, notes=[note], shown_in=["terminal"])]
        return sections

    def _results_on_page(self) -> list[Section]:
        """Return the results under the titles of jobs and metrics, and what they rest on."""
        sweep, answers, sections = self.sweep, stops.table(self.sweep, titled=True), []
        about = introduction.about(sweep)
        notes = ["Each job is shown at its latest evaluation."]
        notes.append(introduction.gaps_in_table(sweep, tables.on_page(sweep)))
        title = "Results at the last step" if len(answers) else "Results"
        if self.results_replaced:
            title, notes = "Results of training", [*about, *notes]
        else:
            sections.append(Section(notes=about, shown_in=["page"], above_figures=True))
        if len(answers):
            sections.append(
                Section(
                    "The answer for each job",
                    tables={"answers": answers},
                    notes=[stops.table_note(sweep)],
                    shown_in=["page", "wandb"],
                )
            )
        if self.shows_training:
            table = {"results": tables.titled_results(sweep)}
            sections.append(Section(title, tables=table, notes=notes, shown_in=["page"]))
        return sections


def _full_tables(sweep: Sweep, verdicts: Verdicts) -> dict[str, pd.DataFrame]:
    """Return the tables of numbers for W&B, where they can be sorted, and what each metric is."""
    facts = [sweep.metric(name) for name in sweep.metrics]
    rows = [(each.name, each.title, each.direction or "", each.definition) for each in facts]
    return {
        "results": sweep.results(),
        "comparisons": tables.comparisons(verdicts),
        "definitions": pd.DataFrame(rows, columns=["metric", "title", "direction", "definition"]),
    }


def _paired_differences(sweep: Sweep, verdicts: Verdicts) -> list[Section]:
    """Return a table of differences for each swept key, with the keys of the claims last."""
    by_key, captions = {}, {}
    for key in sorted(sweep.keys, key=lambda key: key in CLAIMS):
        if pairs := [each for each in verdicts.comparisons if each.key == key]:
            by_key[key] = tables.paired_differences(sweep, verdicts, pairs[:MOST_PAIRS])
            captions[key] = f"Jobs that differ in {key}"
            if len(pairs) > MOST_PAIRS:
                captions[key] += f": the first {MOST_PAIRS} of {len(pairs)}"
    if not by_key:
        return []
    notes = [
        "Each number is the first job's minus the second's. The two differ in one swept key, and "
        "whatever else sets them apart stands below their names. A bold difference is too large to "
        "be chance, even among this many tests. The others are inconclusive, also where the "
        "interval excludes zero. comparisons.csv has all metrics and all pairs, and the repeats "
        "that each inconclusive difference needs."
    ]
    if any(verdicts.is_main(d) for each in verdicts.comparisons for d in each.differences.values()):
        notes.append(
            f"{tables.MAIN} marks a difference that tests one of the paper's claims or a solver's "
            "lead. These few are chosen in advance and corrected only for their own number. So one "
            "of them can be bold where an unmarked difference that looks clearer is not."
        )
    title = "Paired differences"
    return [Section(title, tables=by_key, notes=notes, folded=captions, shown_in=["page"])]


def _tests_of_the_gap(verdicts: Verdicts) -> list[Section]:
    """Return a section for each family of tests about the generalization gap that has any."""
    families = [
        (
            "The paper's claims",
            "verdicts_claims",
            verdicts.claims,
            "At all settings",
            "Each row compares the smallest value of a key with the largest, paired by repeat. The "
            "verdict at the top of the page is that of the row where the theory predicts the "
            "largest gap: at the largest K and T, and with the fewest validation samples.",
        ),
        (
            "Does the gap depend on K·T alone?",
            "verdicts_K_times_T",
            verdicts.matches,
            "For each pair of T",
            "If so, jobs with different T have the same gap by twins at equal K·T, and the ratio "
            "is 1. The gaps are summed over the values of K·T that both jobs were evaluated at, "
            "and paired by repeat. The claim is supported if the ratio lies clearly within "
            f"1 ± {MARGIN}, and contradicted if clearly outside.",
        ),
        (
            "Do the estimates of the gap differ?",
            "verdicts_gap_estimates",
            verdicts.agreements,
            "For each job",
            "They should not, since all estimate the generalization gap. Each is compared with the "
            "gap by twins, paired by repeat. The gap by replacing one sample is tested only once "
            f"all repeats together have replaced {ENOUGH_NEIGHBOURS} samples.",
        ),
    ]
    shown_in: Sequence[Outlet] = ["page", "wandb"]
    return [
        Section(
            title,
            tables={name: verdicts.table(questions)},
            notes=[note],
            folded={name: caption},
            shown_in=shown_in,
        )
        for title, name, questions, caption, note in families
        if questions
    ]
