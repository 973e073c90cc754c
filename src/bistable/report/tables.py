"""The results of a sweep as tables."""

import pandas as pd

from bistable.intervals import Estimate
from bistable.report.sweep import Sweep

# In the order in which a short table takes them.
HEADLINE = (
    "val_loss",
    "test_loss",
    "test_error",
    "gap",
    "swap_gap",
    "replace_one_gap",
    "auroc",
    "beta_l2_sq",
    "excess_loss",
    "hypergradient_error",
)


def results(sweep: Sweep) -> pd.DataFrame:
    """A row for each job at its latest evaluation. Means are over `repeats_used` repeats."""
    rows = []
    for run in sweep.in_order():
        row = sweep.labels(run) | {
            "status": run.status,
            "k": run.metrics["k"].max() if len(run.metrics) else 0,
            "repeats_used": run.metrics["repeat"].nunique() - run.diverged,
            "repeats_diverged": run.diverged,
        }
        for name, value in run.results.items():
            row |= {name: value.mean, f"{name}_interval": value.interval}
        rows.append(row)
    return pd.DataFrame(rows)


def readable_results(sweep: Sweep) -> pd.DataFrame:
    """The headline metrics as text, with the status wherever there is one to mention."""
    metrics = [name for name in HEADLINE if any(name in run.results for run in sweep.runs)]
    metrics += sweep.added_metrics()
    rows = []
    for run in sweep.in_order():
        remarks = [run.status] if run.status != "finished" else []
        if run.status in ("running", "interrupted") and len(run.metrics):
            remarks[0] += f" at k = {run.metrics['k'].max()}"
        if run.summary.stopped_early:
            remarks.append(f"stopped at k = {run.summary.k}")
        if run.diverged and run.status != "diverged":
            remarks.append(f"{run.diverged} of {run.settings['repeats']} diverged")
        row = {key: str(run.settings.get(key, "–")) for key in sweep.keys}
        row |= {name: str(run.results.get(name, "–")) for name in metrics}
        rows.append(row | {"status": ", ".join(remarks)})
    table = pd.DataFrame(rows)
    return table if table["status"].any() else table.drop(columns="status")


def bounds(sweep: Sweep) -> pd.DataFrame:
    """Every job's `bounds.csv` as text, with how many times the bound exceeds the measurement."""
    rows = []
    for run in sweep.finished().in_order():
        for bound in run.table("bounds.csv").to_dict("records"):
            measured = Estimate(bound["measured"], bound["interval"], 0)
            visible = measured.mean > 0 and measured.excludes_zero
            rows.append(
                {key: str(run.settings.get(key, "–")) for key in sweep.keys}
                | {
                    "statement": bound["name"],
                    "measured": str(measured),
                    "bound": f"{bound['bound']:.3g}",
                    "looser by": f"{bound['bound'] / measured.mean:,.1f}×" if visible else "–",
                    "verdict": {True: "holds", False: "FAILS"}.get(bound["holds"], "inconclusive"),
                    "constants": bound["constants"],
                }
            )
    return pd.DataFrame(rows)


def refusals(sweep: Sweep) -> list[str]:
    """Why statements were not checked, once for each problem."""
    lines = (
        f"{name} does not apply to problem={run.settings['problem']}: {reason}."
        for run in sweep.runs
        for name, reason in run.summary.refused_bounds.items()
    )
    return list(dict.fromkeys(lines))
