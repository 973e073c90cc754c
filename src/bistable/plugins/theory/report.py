"""What a report says about the bounds that jobs have checked, from their `bounds.csv`."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

from bistable.migrations.tables import migrate_bounds
from bistable.report import names
from bistable.report.needs import counts, would_decide
from bistable.report.section import Finding, Marked, Outlet, Section
from bistable.report.sweep import Sweep
from bistable.report.verdicts import OPEN, Question, Verdicts, fewest_repeats
from bistable.runs.reading import Run
from bistable.statistics.intervals import Estimate

HOLDS, FAILS = "holds", "FAILS"
STATEMENTS = {
    "theorem1_I": (
        "Part I of the paper's Theorem 1. The size of the generalization gap is at most L·β₁, "
        "where L is the loss's Lipschitz constant and β₁ the measured stability."
    ),
    "theorem1_II": (
        "Part II of the paper's Theorem 1. For a smooth loss, the stability β₂² bounds the "
        "generalization gap."
    ),
    "theorem1_III": (
        "Part III of the paper's Theorem 1. For a loss whose gradient is Hölder continuous, the "
        "stability β₂² bounds the generalization gap."
    ),
    "tikhonov": (
        "At the exact minimiser, replacing a sample changes its loss by at most 2ρ²/(λm). Here ρ "
        "is the loss's Lipschitz constant, λ the regularization and m the number of samples."
    ),
    "uniform_stability": "The generalization gap is at most the uniform stability.",
    "sgd_stability": (
        "The uniform stability of SGD is at most 2ρ²/m times the sum of its step sizes. Here ρ is "
        "the loss's Lipschitz constant, and m the number of samples."
    ),
    "convex_rate": (
        "For a convex loss, the excess loss is at most Bρ/√K. Here ρ is the loss's Lipschitz "
        "constant, and B bounds the distance from the start to the minimiser."
    ),
    "strongly_convex_rate": "For a strongly convex loss, the excess loss falls like log K / K.",
}
HOW_TO_READ = (
    "Each statement bounds a measured quantity from above. It holds if the measurement lies below "
    "the bound by more than the noise of both, and fails if it lies as clearly above. The "
    "constants in a bound are exact, or estimated from the trained model. “Looser by” is the bound "
    "divided by the measurement."
)


def bounds_of(run: Run) -> list[dict[str, Any]]:
    """Return the rows of a finished job's `bounds.csv`.

    Pooled jobs keep their own rows, each with its `seed`, since a bound rests on the constants of
    that job's data.
    """
    rows = []
    for job in run.parts:
        if job.status == "finished" and len(table := job.table("bounds.csv")):
            table = migrate_bounds(table, job.repeats - job.diverged)
            if job is not run:
                table["seed"] = job.summary.config["seed"]
            rows += table.to_dict("records")
    return rows


def questions(sweep: Sweep) -> list[Question]:
    """Ask of each checked bound whether the measurement lies below it or above it."""
    return [_question(sweep, run, row) for run in sweep.in_order() for row in bounds_of(run)]


def _question(sweep: Sweep, run: Run, row: dict[str, Any]) -> Question:
    mean, bound, result = row["measured"], row["bound"], run.results.get(row["metric"])
    freedom = row["freedom"] if math.isfinite(row["freedom"]) else None
    lacks, of_rows = (result.lacks, result.row_fraction) if result else ("", 0.0)
    measured = Estimate(mean, row["interval"], row["repeats"], freedom, lacks, of_rows)
    interval = max(row["interval"], row["paired_interval"])
    if row["holds"]:  # True or NaN: the run saw no failure, so rounding must not make one here
        interval = max(interval, 2 * (mean - bound))
    seed = f"seed = {row['seed']}" if "seed" in row else ""
    has_factor = 0 < mean <= bound and measured.excludes_zero
    cells = {
        "job": ", ".join(filter(None, [sweep.name_of(run), seed])),
        "statement": row["name"],
        "verdict": "",
        "measured": measured,
        "bound": f"{bound:.3g}",
        "looser by": _factor(bound / mean) if has_factor else "–",
        "constants": row["constants"],
    }
    tested, fewest = replace(measured, interval=interval), fewest_repeats(run, row["metric"])
    return Question(tested, bound, (HOLDS, FAILS, OPEN), cells, fewest)


def _factor(value: float) -> str:
    """Return a factor of 1 or more with two significant digits, as in "4.3×" or "12,000×"."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.0f}×" if rounded >= 10 else f"{rounded:.1f}×"


def sections(sweep: Sweep, verdicts: Verdicts, bounds: list[Question]) -> list[Section]:
    """Return the verdict on the bounds, their table, and why other statements do not apply."""
    refusals = _refusals(sweep)
    if not bounds and not refusals:
        return []
    tables, findings = {}, []
    if bounds:
        table = verdicts.table(bounds)
        marked = [Marked(word, "failed") if word == FAILS else word for word in table["verdict"]]
        tables["verdicts_bounds"] = table.assign(verdict=marked)
        findings.append(_finding(verdicts, bounds))
    checked = {each.cells["statement"] for each in bounds}
    terms = {f"bound {name}": text for name, text in STATEMENTS.items() if name in checked}
    shown_in: list[Outlet] = ["page", "wandb"]
    if len(sweep.runs) == 1:  # a sweep's table is too long for the terminal
        shown_in.append("terminal")
    return [
        Section("Bounds", tables=tables, notes=refusals, terms=terms, shown_in=shown_in),
        Section(notes=[HOW_TO_READ], shown_in=["page"]),
        Section(findings=findings),
    ]


def _finding(verdicts: Verdicts, bounds: list[Question]) -> Finding:
    """Count the bounds that hold, and name those that fail."""
    tally, needs = Counter(map(verdicts.of, bounds)), verdicts.needs(bounds)
    of_all = f"of {len(bounds)} bounds"
    numbers: dict[str, Any] = {
        "hold": tally[HOLDS],
        "fail": tally[FAILS],
        "inconclusive": tally[OPEN],
    }
    advice = ""
    if needs:
        # Each seed keeps its own verdict on a bound, so further seeds would not decide one.
        numbers |= {"repeats_needed": counts(needs), "pooling_helps": False}
        advice = f"For {len(needs)}, the measurement is too close to the bound to tell."
        advice = f"{advice} {would_decide(needs)}".strip()
    if tally[FAILS]:
        failed = [each.cells for each in bounds if verdicts.of(each) == FAILS]
        numbers["failures"] = [(row["statement"], row["job"]) for row in failed]
        cases = list(map(_failure, failed))
        text = f"{tally[FAILS]} {of_all} {'FAILS' if tally[FAILS] == 1 else 'FAIL'}."
        return Finding(
            "bounds", text, f"{names.listed(cases)}. {advice}".strip(), "failed", numbers
        )
    text = f"{tally[HOLDS]} {of_all} {'holds' if tally[HOLDS] == 1 else 'hold'}"
    if needs:
        return Finding("bounds", f"{text}, and none fails.", advice, numbers=numbers)
    return Finding("bounds", f"{text}.", tone="supported", numbers=numbers)


def _failure(row: dict[str, Any]) -> str:
    where = f" at {row['job']}" if row["job"] else ""
    text = f"For {row['statement']}{where}, {row['measured']} is above its bound, {row['bound']}"
    return text if row["constants"] == "exact" else f"{text}, which rests on estimated constants"


def _refusals(sweep: Sweep) -> list[str]:
    """Say why statements were not checked, once for each problem."""
    lines = (
        f"{name} does not apply to problem={run.settings['problem']}: {reason}."
        for run in sweep.runs
        for name, reason in (run.summary.entry("refused_bounds", dict[str, str]) or {}).items()
    )
    return list(dict.fromkeys(lines))
