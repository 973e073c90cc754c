"""What a sweep shows, in the few sentences with which the page opens and the terminal ends."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from bistable.plugins.language import report as sources
from bistable.report import answer_text, names, ranking, stops, winners
from bistable.report.answer_text import Finding
from bistable.report.comparisons import one_task
from bistable.report.series import state
from bistable.report.sweep import Sweep
from bistable.report.verdicts import CLAIMS, FAILS, MARGIN, OPEN, Verdicts, about_the_gap
from bistable.runs.overfitting import has_folds, least_at
from bistable.runs.reading import Run
from bistable.statistics.intervals import Estimate

# More findings of one kind than this are counted, and not told one by one.
MOST = 4


def findings(sweep: Sweep, verdicts: Verdicts) -> list[Finding]:
    found = [
        *_bounds(verdicts),
        *sources.findings(sweep),
        *(Finding(*said) for said in winners.sentences(sweep)),
        *(Finding(*said) for said in ranking.sentences(sweep, verdicts)),
        *_overfitting(sweep),
        *_claims(verdicts),
        *_contrasts(sweep, verdicts),
        *_further_keys(sweep),
    ]
    if "seed" in sweep.keys and all(type(run) is Run for run in sweep.runs):
        cure = "pool=seed, or bistable-report --pool seed, counts them as repeats of one job."
        found.append(Finding("Each seed is shown on its own.", cure))
    return found


def _overfitting(sweep: Sweep) -> Iterator[Finding]:
    """Tell the answer of the only job, or of the one with the least held-out loss at `best_k`."""
    folded = stops.with_folds(sweep)
    runs = folded.finished().runs or folded.runs
    if not runs:
        if len(sweep.runs) == 1:  # a control answers the third part without folds
            yield from _parts(sweep.runs[0])
        return
    if not one_task(runs):
        return
    run = min(runs, key=lambda run: stops.kept(run).mean)
    if len(sweep.runs) > 1:
        which = "The lowest held-out loss" if runs[1:] else "The held-out loss by folds"
        at = names.noted(sweep.name_of(run) or run.name, state(run))
        yield Finding(f"{which} is {stops.kept(run)}, at {at}. In that job:")
    yield from _parts(run)
    measured = [name for name in stops.SCORES if name in run.courses]
    scores = [f"{sweep.title(name)} is {stops.kept(run, name)}" for name in measured]
    keeps = f"keeps each repeat's variables at its best_k, which is {stops.span(least_at(run))}."
    yield Finding(f"The run {keeps}", f"There the {', and the '.join(scores)}.")


def _parts(run: Run) -> list[Finding]:
    """For sources, the third part has been told already, as the verdict on the shares."""
    parts = answer_text.findings(run)
    return parts[:-1] if sources.shares(run) else parts


def _further_keys(sweep: Sweep) -> Iterator[Finding]:
    """Name the keys that differ, but have no column in the table of results."""
    keys = [key for key in sweep.further_keys if key not in sweep.table_keys]
    if not keys:
        return
    text = f"With their choices, the jobs also differ in {names.joined(keys)}."
    yield Finding(text, "results.csv has each job's values.")


def outcomes(sweep: Sweep) -> list[Finding]:
    """Jobs with folds are ranked by those, among the `findings`."""
    folded = any(map(has_folds, sweep.runs))
    return [] if folded and one_task(stops.with_folds(sweep).runs) else [outcome(sweep)]


def outcome(sweep: Sweep) -> Finding:
    """The results of the only job, or of the one that is best by other data than the test set."""
    runs = sweep.finished().runs or sweep.runs
    loss = stops.chosen_by(sweep) if runs[1:] else stops.unseen(sweep)
    measured = [run for run in runs if loss in run.results]
    if not measured:
        return Finding("No job has results to show.")
    if not one_task(measured):
        return Finding("The jobs differ in their problem or data, so their losses are not ranked.")
    run = min(measured, key=lambda run: run.results[loss].mean)
    shown = [name for name in dict.fromkeys([loss, *_told(sweep)]) if name in run.results]
    first, *rest = (f"{sweep.title(name)} is {run.results[name]}" for name in shown)
    where = f"at {sweep.name_of(run)}" if sweep.keys else f"after {run.k} steps"
    details = [f"There the {', and the '.join(rest)}."] if rest else []
    if loss == "val_loss" and not run.summary.single_level:
        cause = "x was fitted to the validation loss, so it understates the loss on new data."
        details.append(f"{cause} Set folds=5.")
    return Finding(
        f"The {'lowest ' * (len(measured) > 1)}{first}, {names.noted(where, state(run))}.",
        " ".join(details),
    )


def _told(sweep: Sweep) -> list[str]:
    gap = [name for name in [stops.gap(sweep)] if name != "gap"]
    return [stops.unseen(sweep), "train_val_gap", *gap, *sweep.added_metrics()[:MOST]]


def _bounds(verdicts: Verdicts) -> Iterator[Finding]:
    counts, of = Counter(map(verdicts.of, verdicts.bounds)), f"of {len(verdicts.bounds)} bounds"
    if failed := counts[FAILS]:
        cases = [
            f"{row['statement']}{row['job'] and ' at ' + row['job']}: "
            f"the measured {row['measured']} is above {row['bound']}"
            + (", which rests on estimated constants" if row["constants"] != "exact" else "")
            for row in (each.cells for each in verdicts.bounds if verdicts.of(each) == FAILS)
        ]
        text = f"{failed} {of} {'FAILS' if failed == 1 else 'FAIL'}."
        yield Finding(text, f"{names.listed(cases)}.", "failed")
    elif counts[OPEN]:
        detail = f"Inconclusive at {counts[OPEN]}: the measurement cannot be told from the bound."
        yield Finding(f"{counts['holds']} {of} hold, and none fails.", detail)
    elif counts:
        yield Finding(f"{counts['holds']} {of} hold.", tone="supported")


def _claims(verdicts: Verdicts) -> Iterator[Finding]:
    for claim in dict.fromkeys(each.cells["claim"] for each in verdicts.headlines):
        own = [each for each in verdicts.headlines if each.cells["claim"] == claim]
        if len(own) > MOST:
            yield _counted(claim, list(map(verdicts.of, own)), "settings")
        for each in own if len(own) <= MOST else ():
            verdict = verdicts.of(each)
            change = f"{each.estimate} from {each.cells['from']}{_doubt(each.estimate, verdict)}"
            detail = f"The gap by twins changes by {change}."
            yield Finding(f"{verdict.capitalize()}: “{claim}.”", detail, verdict)
    known = (each.estimate for each in verdicts.matches if each.estimate.mean > 0)
    if ratios := sorted(known, key=lambda ratio: ratio.mean):
        claim = f"To within {MARGIN:.0%}, the gap depends on K and T only through K·T"
        finding = _counted(claim, list(map(verdicts.of, verdicts.matches)), "pairs of T")
        span = " to ".join(dict.fromkeys(map(str, (ratios[0], ratios[-1]))))
        detail = f"At equal K·T, the larger T has {span} times the gap. {finding.detail}"
        yield replace(finding, detail=detail)


def _counted(claim: str, found: list[str], cases: str) -> Finding:
    counts = Counter(found)
    decided = counts.keys() - {OPEN}
    verdict = "mixed" if len(decided) > 1 else min(decided, default=OPEN)
    verdict = f"partly {verdict}" if len(decided) == 1 and OPEN in counts else verdict
    detail = ", ".join(f"{name} at {count}" for name, count in counts.most_common())
    text = f"{verdict.capitalize()}: “{claim}.”"
    return Finding(text, f"{detail.capitalize()} of {len(found)} {cases}.", verdict)


def _doubt(change: Estimate, verdict: str) -> str:
    """Why a change decides nothing."""
    if verdict != OPEN:
        return ""
    if not change.has_interval:
        return ", in one repeat" if change.n == 1 else f", in each of {change.n} repeats"
    if change.lacks:
        return f", which leaves out the noise of the {change.lacks}"
    return ", maybe by chance among so many tests" if change.excludes_zero else ", within the noise"


def _contrasts(sweep: Sweep, verdicts: Verdicts) -> Iterator[Finding]:
    """For the keys that no claim has spoken about."""
    claimed = CLAIMS if any(map(about_the_gap, sweep.runs)) else ()
    own = [c for c in verdicts.comparisons if c.key not in claimed and one_task(c.jobs)]
    if len(own) > MOST:  # the ranking has told of the solvers
        own = [each for each in own if each.key != "solver"]
    if len(own) > MOST:  # of jobs that differ in K too, the longest ones tell most
        longest = max(each.run.settings["K"] for each in own)
        own = [each for each in own if each.run.settings["K"] == longest]
    for each in own if len(own) <= MOST else ():
        changes = []
        for metric in _told(sweep):
            if (change := each.differences.get(metric)) and change.n:
                title, verdict = sweep.title(metric), verdicts.of(change)
                if verdict == OPEN:
                    changes.append(f"the {title} changes by {change}{_doubt(change, verdict)}")
                else:
                    changes.append(f"the {title} is {verdict} by {str(change).lstrip('-')}")
        sentences = ("; ".join(changes), f"Note: {each.caveat}" if each.caveat else "")
        detail = " ".join(f"{names.capitalised(text)}." for text in sentences if text)
        yield Finding(f"{each.name}{', at their last steps' * has_folds(each.run)}:", detail)
