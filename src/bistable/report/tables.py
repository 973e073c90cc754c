"""The results of a sweep as tables."""

import math
from collections.abc import Sequence

import pandas as pd

from bistable.measurements.metrics import MAIN_IF_IMBALANCED
from bistable.report import columns, names, stops
from bistable.report.columns import Kind
from bistable.report.comparisons import Comparison
from bistable.report.section import Marked
from bistable.report.series import state
from bistable.report.sweep import Sweep
from bistable.report.verdicts import OPEN, Verdicts
from bistable.runs.reading import Run

COMPARISONS = [
    *("key", "baseline", "value", "at", "metric", "difference", "interval", "repeats", "verdict"),
    *("baseline_job", "job", "caveat", "repeats_needed"),
]
#: Marks a paired difference that is tested in a smaller family than that of all differences.
MAIN = "†"


def headline(sweep: Sweep) -> list[str]:
    """Return the metrics that a table for reading shows: the known ones, and then users' own."""
    known = sweep.known_metrics
    main = {name for name, metric in known.items() if not metric.minor}
    if sweep.imbalanced:
        main.update(MAIN_IF_IMBALANCED)
    shown = [name for name in known if name in sweep.metrics and name in main]
    if "test_loss" in shown:  # held-out scores stand in for a test set, but folds also pick best_k
        needed = ["heldout_loss"] if "fold_gap" in shown else []
        shown = [name for name in shown if name in needed or not name.startswith("heldout_")]
    return shown + [name for name in sweep.metrics if name not in known]


def on_page(sweep: Sweep) -> list[str]:
    """Return the `headline`, with the loss by which the page singles out one of several jobs."""
    metrics, loss = headline(sweep), stops.chosen_by(sweep)
    if len(sweep.runs) > 1 and loss in sweep.metrics and loss not in metrics:
        return [loss, *metrics]
    return metrics


def titled_results(sweep: Sweep) -> pd.DataFrame:
    """Return a label for each job and its main results, under the metrics' titles."""
    metrics = on_page(sweep)
    rows = [
        [label, *(str(run.results.get(name, "–")) for name in metrics)]
        for label, run in zip(job_names(sweep), sweep.in_order(), strict=True)
    ]
    return pd.DataFrame(rows, columns=["job", *map(sweep.title, metrics)])


def paired_differences(
    sweep: Sweep, verdicts: Verdicts, pairs: Sequence[Comparison]
) -> pd.DataFrame:
    """Return a row of the main differences for each pair of jobs, with the clear ones marked."""
    metrics, rows = on_page(sweep), []
    for pair in pairs:
        row = [Marked(pair.name, remark=f"Note: {pair.caveat}" if pair.caveat else "")]
        for change in map(pair.differences.get, metrics):
            is_clear = change and verdicts.of(change) != OPEN
            mark = f" {MAIN}" if change and change.n and verdicts.is_main(change) else ""
            row.append(Marked(f"{change or '–'}{mark}", "clear" if is_clear else ""))
        paired_repeats = max((change.n for change in pair.differences.values()), default="")
        rows.append([*row, str(paired_repeats)])
    return pd.DataFrame(rows, columns=["jobs", *map(sweep.title, metrics), "paired repeats"])


def readable_results(sweep: Sweep, metrics: Sequence[str]) -> pd.DataFrame:
    """Return the keys and these metrics as text, and the status if there is one to mention."""
    runs, rows = sweep.in_order(), []
    statuses, named = states(runs), needs_names(sweep)
    for run, status in zip(runs, statuses, strict=True):
        row = {(Kind.JOB, "job"): run.name} if named else {}
        row |= {(Kind.KEY, key): _as_typed(run.settings.get(key, "–")) for key in sweep.table_keys}
        if (Kind.KEY, "solver") in row:
            row[Kind.KEY, "solver"] = names.solver(run.settings["solver"])
        row |= {(Kind.METRIC, name): str(run.results.get(name, "–")) for name in metrics}
        if any(statuses):
            row[Kind.JOB, "status"] = status
        rows.append(row)
    return columns.frame(rows, sweep.warn)


def _as_typed(value: object) -> str:
    return "null" if value is None else str(value)


def needs_names(sweep: Sweep) -> bool:
    """Return whether some jobs differ in no key that changes results, and so need their names."""
    return len(sweep.split(sweep.keys)) < len(sweep.runs)


def job_names(sweep: Sweep) -> list[str]:
    """Return a label for each job in order, with its keys and what must be said of it."""
    runs, named = sweep.in_order(), needs_names(sweep)
    further = [key for key in sweep.table_keys if key not in sweep.keys]
    labels = [run.name if named else sweep.name_of(run, further) or run.name for run in runs]
    return list(map(names.noted, labels, states(runs)))


def states(runs: Sequence[Run]) -> list[str]:
    """Return what must be said of each run, such as that it has fewer repeats than the others."""
    most, texts = max(run.repeats for run in runs), []
    for run in runs:
        remarks = [state(run)]
        if 0 < run.repeats < most and not run.diverged:
            remarks.append(repeats([run]))
        if run.known_faults:
            remarks.append("known fault")
        texts.append(", ".join(filter(None, remarks)))
    return texts


def repeats(runs: Sequence[Run]) -> str:
    """Say how many repeats the means are over, as in "5 repeats" or "5 to 20 repeats"."""
    counts = sorted({run.repeats - run.diverged for run in runs} - {0}) or [0]
    if counts == [1]:
        return "one repeat"
    return f"{counts[0]} to {counts[-1]} repeats" if len(counts) > 1 else f"{counts[0]} repeats"


def basis(sweep: Sweep, intervals: bool = True) -> str:
    """Say what the numbers rest on, as in "means of 5 repeats with 95% intervals".

    Without `intervals`, the text does not promise any.
    """
    count, diverged = repeats(sweep.runs), sum(run.diverged for run in sweep.runs)
    if count == "0 repeats":
        return "no results, since all repeats diverged" if diverged else "no results yet"
    errors = [e for run in sweep.runs if run.results and (e := run.row_error("val_loss", run.k))]
    unknown = sum(math.isnan(error.squares) for error in errors)
    if count != "one repeat":
        text, promise = f"means of {count}", " with 95% intervals"
        if 0 < unknown < len(sweep.runs):
            promise += f" over the seeds alone in {unknown} of the jobs, not the rows"
        elif unknown:
            promise += " over the seeds alone, not the rows"
        elif errors:
            promise += " over seeds and rows"
    elif unknown < len(errors):
        text, promise = "one repeat", " with 95% intervals over the rows alone"
    else:
        text, promise = "one repeat, so no intervals", ""
    if intervals:
        text += promise
    if not diverged:
        return text
    left_out = f"diverged and {'is' if diverged == 1 else 'are'} left out"
    if len(sweep.runs) == 1:
        return f"{text}; {diverged} more {left_out}"
    total = sum(run.repeats for run in sweep.runs)
    return f"{text}; of the {total} repeats of all jobs, {diverged} {left_out}"


def comparisons(verdicts: Verdicts) -> pd.DataFrame:
    """Return `comparisons.csv`: a row for each pair of jobs and each metric."""
    rows = [
        (
            *(each.key, *each.values, each.at, metric, change.mean, change.interval, change.n),
            *(verdicts.of(change), each.baseline.name, each.run.name, each.caveat),
            verdicts.need(change).repeats,
        )
        for each in verdicts.comparisons
        for metric, change in each.differences.items()
    ]
    return pd.DataFrame(rows, columns=COMPARISONS, dtype=object)
