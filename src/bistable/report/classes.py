"""What a report says of a classifier's classes: their recalls, and which jobs only guess."""

import pandas as pd

from bistable.measurements.metrics import SETS
from bistable.report import names, tables
from bistable.report.section import Finding, Section
from bistable.report.sweep import Sweep
from bistable.runs.files import RECALLS, damaged
from bistable.runs.reading import Run

# The table shows at most this many classes.
MOST_CLASSES = 10
COLUMNS = {"set", "repeat", "class", "samples", "recall"}


def sections(sweep: Sweep) -> list[Section]:
    """Return a finding about the jobs that only guess, and the table of recalls."""
    jobs = dict(zip(sweep.in_order(), tables.job_names(sweep), strict=True))
    return [*_guessing(jobs), *_recalls(jobs)]


def _guessing(jobs: dict[Run, str]) -> list[Section]:
    """Name the jobs that only guess. A single job needs no such list, as it has its warning."""
    guessing = [name for run, name in jobs.items() if any(p.summary.guesses for p in run.parts)]
    if len(jobs) == 1 or not guessing:
        return []
    subject = "This job does" if len(guessing) == 1 else "These jobs do"
    text = f"{subject} about as well as always guessing one class: {names.listed(guessing, 8)}."
    return [
        Section(findings=[Finding("guessing", text, tone="warning", numbers={"jobs": guessing})])
    ]


def _recalls(jobs: dict[Run, str]) -> list[Section]:
    """Return a table of each job's recall of the rarest classes, on unseen samples if it can."""
    stored = {run: table for run in jobs if len(table := _read(run))}
    if not stored:
        return []
    sets = set.intersection(*(set(table["set"]) for table in stored.values()))
    on = next((name for name in ("test", "heldout") if name in sets), "val")
    every = pd.concat(stored.values())
    in_training = every["samples"].where(every["set"] == "train", 0)
    sizes = in_training.groupby(every["class"], sort=False).sum().sort_values(kind="stable")
    rarest = sizes.index[:MOST_CLASSES]

    rows = []
    for run, table in stored.items():
        means = table[table["set"] == on].groupby("class")["recall"].mean()
        rows.append([jobs[run], *(f"{means[c]:.3f}" if c in means else "–" for c in rarest)])
    which = "all classes"
    if len(rarest) < len(sizes):
        which = f"the {len(rarest)} rarest of {len(sizes)} classes"
    note = (
        f"The fraction of each class's {SETS[on][0]} samples that a job gets right at its latest "
        f"evaluation, as a mean over the repeats. The table has {which}, starting with the rarest "
        f"in training. Each job's {RECALLS} has all sets, and the number of samples behind each "
        "recall."
    )
    table = pd.DataFrame(rows, columns=["job", *(f"class {name}" for name in rarest)])
    title = "Recall of each class"
    return [Section(title, tables={"recalls": table}, notes=[note], shown_in=["page"])]


def _read(run: Run) -> pd.DataFrame:
    """Return the rows of a job's `recalls.csv`, without the repeats that have diverged."""
    table = run.table(RECALLS, converters={"class": str})
    if table.empty or not len(run.steps):
        return pd.DataFrame()
    if not COLUMNS.issubset(table):
        raise damaged(run.path / RECALLS, ValueError("columns are missing"))
    return table[~table["repeat"].isin(run.lost[-1].nonzero()[0])]
