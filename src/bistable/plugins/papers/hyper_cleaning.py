"""`experiment=hyper_cleaning`: the table of Shen and Chen (2023), with baselines and the gap."""

import math
from dataclasses import replace
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bistable.plugins.papers.drawing import POINT
from bistable.plugins.papers.published import Published, Row
from bistable.report import tables
from bistable.report.comparisons import differences
from bistable.report.figures.sheets import sheet
from bistable.report.section import Finding, Section
from bistable.report.series import label_by
from bistable.report.styles import COLOURS
from bistable.report.sweep import Sweep
from bistable.runs.reading import Run
from bistable.statistics.intervals import Estimate

PUBLISHED = Published(
    "The published numbers are those of MLS-Bench's rerun of the authors' code, with three seeds, "
    "from tasks/optimization-bilevel/leaderboard.csv in "
    "github.com/XinghanLi66/autoresearch_idea_harness at commit d34213c. They are taken at the "
    "step of the best test accuracy, and ours at the last step. The authors take 40,000 outer "
    "steps of PBGD, and 100 of UD.",
    {
        "problem": "reweighting",
        "optimizer": "sgd",
        "model": "linear",
        "model.hidden": "[]",
        "data": "mnist",
        "data.n_train": 5000,
        "data.n_val": 5000,
        "data.n_test": 10000,
        "data.noise": 0.5,
        "sampling": "epochs",
        "inner.lr": 0.1,
        "outer.batch_size": None,
    },
    [
        Row(
            {"solver": "pbgd"},
            {"test_error": 1 - 0.9010, "weight_f1": 0.9172},
            setting={"K": (40000, 3000), "T": 1, "inner.batch_size": None, "outer.lr": 0.1}
            | {"solver.auxiliary_lr": 0.01, "solver.penalty": 0.2, "solver.ramp": 30000},
        ),
        # The authors' steps, and the experiment's fewer and longer ones.
        *(
            Row(
                {"solver": "ud", "outer.lr": lr},
                {"test_error": 1 - 0.8463, "weight_f1": 0.8955},
                setting={"K": K, "T": 500, "inner.batch_size": (None, 250)},
            )
            for K, lr in [(100, 0.001), (5, 0.02)]
        ),
    ],
)
#: Each column's metric and title, and the a and b with which it shows a + b · metric.
COLUMNS = {
    "test_error": ("test accuracy, %", 100, -100),
    "weight_f1": ("F1 of the weights, %", 0, 100),
    "swap_gap": ("gap by twins", 0, 1),
}
UNKNOWN = Estimate(math.nan, math.nan, 0)


def sections(sweep: Sweep) -> list[Section]:
    """Return the field's table, and how training on the validation set alone compares with PBGD."""
    rows = []
    for run in _ranked(sweep):
        row = {"job": _label(sweep, run), "k": run.k}
        for metric, (title, *_) in COLUMNS.items():
            row[title] = str(_ours(run, metric))
            if (value := _published(sweep, run, metric)) is not None:
                row[f"{title}, published"] = f"{value:.2f}"
        rows.append(row)
    table = pd.DataFrame(rows).fillna("–")
    titles = [f"{title}{end}" for title, *_ in COLUMNS.values() for end in ("", ", published")]
    table = table.filter(["job", "k", *titles])
    section = PUBLISHED.section(sweep)
    findings = [*_against_validation_alone(sweep), *section.findings]
    return [replace(section, findings=findings, tables={"published": table})]


def hyper_cleaning(sweep: Sweep) -> Figure:
    """Draw each job's accuracy, F1 and gap, with the published numbers as hollow points."""
    cells = [partial(_column, sweep, metric) for metric in COLUMNS if metric in sweep.metrics]
    height = 1.6 + 0.28 * max(len(sweep.runs), 3)
    return sheet(f"Hyper-cleaning: {tables.basis(sweep)}", [cells], 10.5, height, share=True)


def _against_validation_alone(sweep: Sweep) -> list[Finding]:
    """Return the paired difference in accuracy between PBGD and the validation-only baseline."""
    pair = [sweep.finished().where("solver", name).runs for name in ("pbgd", "baseline (val_only)")]
    if any(len(runs) != 1 for runs in pair):
        return []
    [pbgd], [alone] = pair
    if (errors := differences(pbgd, alone).get("test_error")) is None:
        return []
    lead = replace(errors, mean=100 * errors.mean, interval=100 * errors.interval)
    if not lead.can_decide:
        verdict = "cannot be compared with PBGD on so few repeats"
    elif not lead.excludes_zero:
        verdict = "cannot be told from PBGD in test accuracy"
    else:
        verdict = f"is {'less' if lead.mean > 0 else 'more'} accurate than PBGD"
    return [
        Finding(
            "validation_alone",
            f"Training on the validation set alone {verdict}.",
            f"It reaches {_ours(alone, 'test_error')}%, and PBGD {_ours(pbgd, 'test_error')}%. "
            f"Paired by repeat, PBGD's lead is {lead} points. This one comparison was planned, so "
            "it is not corrected for the report's other tests.",
            numbers={"lead_of_pbgd": lead, "is_real": lead.excludes_zero},
        )
    ]


def _ranked(sweep: Sweep) -> list[Run]:
    """Return the jobs, those with learned weights before the baselines, each by test error."""

    def place(run: Run) -> tuple[bool, float]:
        error = run.results.get("test_error", UNKNOWN).mean
        return "weight_f1" not in run.results, math.inf if math.isnan(error) else error

    return sorted(sweep.runs, key=place)


def _label(sweep: Sweep, run: Run) -> str:
    """Return a job's solver, with its other keys if that solver has several jobs."""
    keys = ["solver"]
    if len(sweep.values("solver")) < len(sweep.runs):
        keys += sweep.others("solver")
    return label_by(sweep, run, keys)


def _ours(run: Run, metric: str) -> Estimate:
    """Return a job's final `metric` in the units of its column."""
    value, (_, offset, factor) = run.results.get(metric, UNKNOWN), COLUMNS[metric]
    return replace(value, mean=offset + factor * value.mean, interval=abs(factor) * value.interval)


def _published(sweep: Sweep, run: Run, metric: str) -> float | None:
    """Return the published `metric` in the units of its column, if the job has one beside it."""
    _, offset, factor = COLUMNS[metric]
    for job, row in PUBLISHED.pairs(sweep):
        if job is run and metric in row.values:
            return offset + factor * row.values[metric]
    return None


def _column(sweep: Sweep, metric: str, ax: Axes) -> None:
    """Draw one column of the table, with a row for each job."""
    runs = _ranked(sweep)
    for row, run in enumerate(runs):
        if math.isfinite((ours := _ours(run, metric)).mean):
            ax.errorbar(ours.mean, row, None, ours.interval, "o", color=COLOURS[0], label="ours")
        if (published := _published(sweep, run, metric)) is not None:
            ax.plot(published, row + 0.3, color=COLOURS[1], label="published", **POINT)
    ax.set_yticks(range(len(runs)), [_label(sweep, run) for run in runs])
    ax.set(xlabel=COLUMNS[metric][0], ylim=(len(runs) - 0.4, -0.6))
