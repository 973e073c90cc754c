"""`experiment=ud_overfitting`: the experiments of Bao et al. (2021), who publish only figures."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from bistable.report import tables
from bistable.report.comparisons import differences
from bistable.report.figures.panels import Panel
from bistable.report.figures.sheets import sheet
from bistable.report.overfitting import best_first
from bistable.report.section import Finding, Section
from bistable.report.series import label_by
from bistable.report.sweep import Sweep
from bistable.runs.reading import IGNORED, Run

DECAYS = ("outer.weight_decay", "inner.weight_decay")
NOTE = (
    "The stop is the step with the least held-out loss, on average over the repeats, so the test "
    "set does not choose it. The rise is the test loss at the end minus that at the stop. Bao et "
    "al. publish figures, and no numbers to set beside these."
)


def sections(sweep: Sweep) -> list[Section]:
    """Return how far each job's test loss rises after its best step, and what weight decay does."""
    needed = {"heldout_loss", "test_loss"}
    measured = sweep.part(run for run in sweep.finished().runs if needed <= run.results.keys())
    jobs = {run: _numbers(measured, run) for run in measured.in_order()}
    if not jobs:
        return []
    rows = [{"job": label_by(sweep, run, sweep.keys)} | numbers for run, numbers in jobs.items()]
    table = pd.DataFrame(rows, dtype=object)
    findings = []
    if plain := _without(measured, *DECAYS).runs:
        run = max(plain, key=lambda run: (run.T, run.k))
        numbers = jobs[run]
        keys = ["T", *_without(measured, *DECAYS).others("T", "K")]
        job = label_by(sweep, run, keys)
        text = (
            f"With {job} and no weight decay, the test loss changes by {numbers['rise']} from "
            f"k = {numbers['stop']} to {run.k}."
        )
        fall = run.difference(("val_loss", run.k), ("val_loss", numbers["stop"]))
        detail = f"The validation loss changes by {fall} in those steps."
        findings.append(Finding("rise_of_test_loss", text, detail, numbers=numbers))
    named = {"overfitting": table.fillna("–").map(str)}
    return [Section("After the best step", findings=findings, tables=named, notes=[NOTE])]


def _numbers(sweep: Sweep, run: Run) -> dict[str, Any]:
    """Return a job's row of the table."""
    stop = best_first(run, "heldout_loss")[0]
    numbers: dict[str, Any] = {
        "stop": stop,
        "test loss there": run.estimate("test_loss", stop),
        "rise": run.difference(("test_loss", run.k), ("test_loss", stop)),
    }
    alike = sweep.others(*DECAYS)
    for plain in _without(sweep, *DECAYS).runs:
        if plain is not run and all(plain.settings.get(k) == run.settings.get(k) for k in alike):
            numbers["change of the last test loss by decay"] = differences(plain, run)["test_loss"]
    return numbers


def _without(sweep: Sweep, *decays: str) -> Sweep:
    """Return the jobs that have none of these weight decays."""
    return sweep.part(
        run for run in sweep.runs if all(run.settings[key] in (0, IGNORED) for key in decays)
    )


def ud_overfitting(sweep: Sweep) -> Figure:
    """Draw the losses and the gap against K, in a column for T and one for each weight decay."""
    columns = {"No weight decay": _without(sweep, *DECAYS)}
    for key, other in DECAYS, DECAYS[::-1]:
        jobs = _without(sweep, other)
        if Ts := {run.T for run in jobs.runs if run not in _without(jobs, key).runs}:
            part = jobs.part(run for run in jobs.runs if run.T in Ts)
            level = key.partition(".")[0].capitalize()
            columns[f"{level} weight decay, {part.shared('T')}".rstrip(", ")] = part
    columns = {title: part for title, part in columns.items() if part.runs} or {"": sweep}
    metrics = [name for name in ("val_loss", "test_loss", "swap_gap") if name in sweep.metrics]
    rows = [
        [
            Panel(
                part,
                "k",
                metric,
                title if metric == metrics[0] else "",
                log="x",
                legend="below" if metric == metrics[-1] else "",
                xlabel="outer steps K",
            )
            for title, part in columns.items()
        ]
        for metric in metrics
    ]
    title = f"{sweep.shared('solver', 'data.n_val')}: {tables.basis(sweep)}".lstrip(": ")
    return sheet(title, rows, height=2.5 * len(rows) + 1.6, share=True)
