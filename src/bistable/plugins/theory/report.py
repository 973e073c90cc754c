"""What a report says about the bounds that jobs have checked, from their `bounds.csv`."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

from bistable.migrations.tables import migrate_bounds
from bistable.report import names
from bistable.report.section import Finding, Marked, Outlet, Section
from bistable.report.sweep import Sweep
from bistable.report.verdicts import OPEN, Question, Verdicts, testable
from bistable.runs.reading import Run
from bistable.statistics.intervals import Estimate

HOLDS, FAILS = "holds", "FAILS"
STATEMENTS = {
    "theorem1_I": "The size of the gap is at most L·β₁, for an L-Lipschitz loss.",
    "theorem1_II": "The gap is bounded through β₂², for a smooth loss.",
    "theorem1_III": "The gap is bounded through β₂², for a loss with a Hölder gradient.",
    "tikhonov": "At the exact minimiser, replacing a sample changes its loss by at most 2ρ²/(λm).",
    "uniform_stability": "The gap is at most the uniform stability.",
    "sgd_stability": "The uniform stability of SGD is at most 2ρ²/m times the sum of its steps.",
    "convex_rate": "The excess loss is at most Bρ/√K, for a convex loss.",
    "strongly_convex_rate": "The excess loss falls like log K / K, for a strongly convex loss.",
}
HOW_TO_READ = (
    "A bound holds when the measurement lies clearly below it, and fails when it lies clearly "
    "above: by more than the noise of both. Its constants are exact, or estimated from the trained "
    "model. “Looser by” is the bound over the measurement."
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
    lacks = result.lacks if result else ""
    measured = Estimate(mean, row["interval"], row["repeats"], freedom, lacks)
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
        "looser by": f"{bound / mean:,.1f}×" if has_factor else "–",
        "constants": row["constants"],
    }
    tested = testable(replace(measured, interval=interval), run, row["metric"])
    return Question(tested, bound, (HOLDS, FAILS, OPEN), cells)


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
    counts, of_all = Counter(map(verdicts.of, bounds)), f"of {len(bounds)} bounds"
    numbers = {"hold": counts[HOLDS], "fail": counts[FAILS], "inconclusive": counts[OPEN]}
    if counts[FAILS]:
        cases = [_failure(each.cells) for each in bounds if verdicts.of(each) == FAILS]
        text = f"{counts[FAILS]} {of_all} {'FAILS' if counts[FAILS] == 1 else 'FAIL'}."
        return Finding("bounds", text, f"{names.listed(cases)}.", "failed", numbers)
    if counts[OPEN]:
        text = f"{counts[HOLDS]} {of_all} hold, and none fails."
        detail = f"Inconclusive at {counts[OPEN]}: the measurement cannot be told from the bound."
        return Finding("bounds", text, detail, numbers=numbers)
    return Finding("bounds", f"{counts[HOLDS]} {of_all} hold.", tone="supported", numbers=numbers)


def _failure(row: dict[str, Any]) -> str:
    where = f" at {row['job']}" if row["job"] else ""
    text = f"{row['statement']}{where}: the measured {row['measured']} is above {row['bound']}"
    return text if row["constants"] == "exact" else f"{text}, which rests on estimated constants"


def _refusals(sweep: Sweep) -> list[str]:
    """Say why statements were not checked, once for each problem."""
    lines = (
        f"{name} does not apply to problem={run.settings['problem']}: {reason}."
        for run in sweep.runs
        for name, reason in (run.summary.entry("refused_bounds", dict[str, str]) or {}).items()
    )
    return list(dict.fromkeys(lines))
