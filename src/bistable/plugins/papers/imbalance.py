"""`experiment=imbalance`: the task of Ren et al. (2018), who publish only a figure."""

import pandas as pd
from matplotlib.figure import Figure

from bistable.report import names, tables
from bistable.report.figures.panels import Panel
from bistable.report.figures.sheets import sheet
from bistable.report.section import Finding, Section
from bistable.report.series import label_by
from bistable.report.sweep import Sweep

IMBALANCE = "data.imbalance"
METRICS = ("val_error", "test_error", "swap_gap")
NOTE = "Ren et al. publish a figure of the test error, and no numbers to set beside these."


def sections(sweep: Sweep) -> list[Section]:
    """Return each job's errors and gap, and tell the gaps at the largest imbalance."""
    finished = sweep.finished()
    rows = [
        {"job": label_by(sweep, run, sweep.keys)}
        | {name: str(run.results.get(name, "–")) for name in METRICS}
        for run in finished.in_order()
    ]
    if not rows:
        return []
    hardest = finished.where(IMBALANCE, finished.values(IMBALANCE)[-1])
    keys = ["solver", *hardest.others("solver")]
    gaps = {
        label_by(hardest, run, keys): run.results["swap_gap"]
        for run in hardest.in_order()
        if "swap_gap" in run.results
    }
    findings = []
    if gaps:
        told = names.joined([f"{gap} for {job}" for job, gap in gaps.items()])
        text = f"At {hardest.shared(IMBALANCE, 'data.n_val')}, the gap by twins is {told}."
        findings.append(Finding("gaps_under_imbalance", text, numbers=gaps))
    named = {"errors": pd.DataFrame(rows)}
    return [Section("Errors under imbalance", findings=findings, tables=named, notes=[NOTE])]


def imbalance(sweep: Sweep) -> Figure:
    """Draw the errors and the gap along the steps, in a row for each imbalance."""
    metrics = [name for name in METRICS if name in sweep.metrics] or ["val_loss"]
    rows = [
        [Panel(part, "k", metric, part.shared(IMBALANCE), by="solver") for metric in metrics]
        for part in sweep.split([IMBALANCE]).values()
    ]
    title = f"{sweep.shared('data', 'data.n_val')}: {tables.basis(sweep)}".lstrip(": ")
    return sheet(title, rows)
