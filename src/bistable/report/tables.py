"""The results of a sweep as tables."""

import math
import re
from collections.abc import Sequence

import pandas as pd

from bistable.report import columns, names
from bistable.report.columns import Kind
from bistable.report.series import state
from bistable.report.sweep import Sweep
from bistable.report.verdicts import Verdicts
from bistable.runs.reading import Run

# The metrics that only the CSV files and the curves have.
MINOR = r"train_(loss|error|mae)|val_(error|mae)|beta_l1|beta_l2_sq_[xy]|uniform_stability"
MINOR += "|(train|val)_perplexity|control_val_loss"
COMPARISONS = [
    *("key", "baseline", "value", "at", "metric", "difference", "interval", "repeats", "verdict"),
    *("baseline_job", "job", "caveat"),
]


def headline(sweep: Sweep) -> list[str]:
    """The metrics that a table for reading shows."""
    ours = [name for name in names.METRICS if name in sweep.metrics]
    minor = MINOR
    if "test_loss" in ours:
        minor += "|heldout_(error|mae|perplexity)" + "|heldout_loss" * ("fold_gap" not in ours)
    return [name for name in ours if not re.fullmatch(minor, name)] + sweep.added_metrics()


def readable_results(sweep: Sweep, metrics: Sequence[str]) -> pd.DataFrame:
    """Return the keys and these metrics as text, and the status if there is one to mention."""
    runs, rows = sweep.in_order(), []
    statuses, named = states(runs), needs_names(sweep)
    for run, status in zip(runs, statuses, strict=True):
        row = {(Kind.JOB, "job"): run.name} if named else {}
        row |= {(Kind.KEY, key): str(run.settings.get(key, "–")) for key in sweep.table_keys}
        row |= {(Kind.METRIC, name): str(run.results.get(name, "–")) for name in metrics}
        if any(statuses):
            row[Kind.JOB, "status"] = status
        rows.append(row)
    return columns.frame(rows, sweep.warn)


def needs_names(sweep: Sweep) -> bool:
    """Whether some jobs differ in no key that can change results, so only their names tell."""
    return len(sweep.split(sweep.keys)) < len(sweep.runs)


def job_names(sweep: Sweep) -> list[str]:
    """Return a label for each job in order, with its keys and what must be said of it."""
    runs, named = sweep.in_order(), needs_names(sweep)
    further = [key for key in sweep.table_keys if key not in sweep.keys]
    labels = [run.name if named else sweep.name_of(run, further) or run.name for run in runs]
    return list(map(names.noted, labels, states(runs)))


def states(runs: Sequence[Run]) -> list[str]:
    """Return what must be said of each run, such as that it has fewer repeats than the others."""
    most, found = max(run.repeats for run in runs), []
    for run in runs:
        said = [state(run)]
        if 0 < run.repeats < most and not run.diverged:
            said.append(repeats([run]))
        if run.known_faults:
            said.append("known fault")
        found.append(", ".join(filter(None, said)))
    return found


def repeats(runs: Sequence[Run]) -> str:
    """Those that the means are over, as in "5 repeats" or "5 to 20 repeats"."""
    counts = sorted({run.repeats - run.diverged for run in runs} - {0}) or [0]
    if counts == [1]:
        return "one repeat"
    return f"{counts[0]} to {counts[-1]} repeats" if counts[1:] else f"{counts[0]} repeats"


def basis(sweep: Sweep, intervals: bool = True) -> str:
    """What its numbers are."""
    count, lost = repeats(sweep.runs), sum(run.diverged for run in sweep.runs)
    errors = [e for run in sweep.runs if run.results and (e := run.row_error("val_loss", run.k))]
    unknown = sum(math.isnan(error.squares) for error in errors)
    if count == "one repeat":
        text = "one repeat, so no intervals"
        if unknown < len(errors):
            text = "one repeat" + " with 95% intervals over the rows alone" * intervals
    else:
        covered = " over seeds and rows" if errors else ""
        if unknown:
            some = f" in {unknown} of the jobs" * (unknown < len(sweep.runs))
            covered = f" over the seeds alone{some}, not the rows"
        text = f"means of {count}{f' with 95% intervals{covered}' * intervals}"
    return f"{text}, without {lost} that diverged" if lost else text


def comparisons(verdicts: Verdicts) -> pd.DataFrame:
    """`comparisons.csv`: a row for each pair of jobs and each metric."""
    rows = [
        (
            *(each.key, *each.values, each.at, metric, change.mean, change.interval, change.n),
            *(verdicts.of(change), each.baseline.name, each.run.name, each.caveat),
        )
        for each in verdicts.comparisons
        for metric, change in each.differences.items()
    ]
    return pd.DataFrame(rows, columns=COMPARISONS, dtype=object)


def refusals(sweep: Sweep) -> list[str]:
    """Why statements were not checked, once for each problem."""
    lines = (
        f"{name} does not apply to problem={run.settings['problem']}: {reason}."
        for run in sweep.runs
        for name, reason in (run.summary.entry("refused_bounds", dict[str, str]) or {}).items()
    )
    return list(dict.fromkeys(lines))
